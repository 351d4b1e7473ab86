"""Turns a checkpoint into a model, and says whether its code has changed since."""

from pathlib import Path

from fgvc_lightning import code_version
from fgvc_lightning.training.classifier import Classifier


def load_model(path: str | Path) -> Classifier:
    """Return the model in a checkpoint, on the CPU and ready to evaluate."""
    return Classifier.load_from_checkpoint(path).eval()


def method_modules(method: type) -> list[str]:
    """The modules that define a method and its base classes, down to `Classifier`."""
    return [cls.__module__ for cls in method.__mro__ if issubclass(cls, Classifier)]


def changed_code(model: Classifier) -> str:
    """A sentence, if the code that predicts is not the code that trained."""
    now = code_version.versions(method_modules(type(model)), ["pixels", "backbones"])
    then = model.record.get("code", {} if "config" in model.record else now)
    parts = {*code_version.RELEASED, "own"} - {"training"}
    changed = ", ".join(
        sorted(part for part in parts if now.get(part) != then.get(part))
    )
    return changed and f"This model was trained by other code ({changed})"
