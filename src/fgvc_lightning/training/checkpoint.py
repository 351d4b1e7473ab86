"""Writes checkpoints whole, and turns one back into a model with no download."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytorch_lightning
import torch
from pytorch_lightning.plugins import TorchCheckpointIO

from fgvc_lightning import code_version
from fgvc_lightning.backbones.names import Source, hub_sources
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import replacing, require_sound_zip
from fgvc_lightning.runs import require_known_format

if TYPE_CHECKING:
    from fgvc_lightning.training.classifier import Classifier

# The checkpoint's entry for what Lightning does not store: `Classifier.record`.
RECORD = "fgvc"


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes are atomic only if TMPDIR shares their file system."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        # An open file, because torch reports a full disk clearly only through one.
        with replacing(Path(path)) as partial, partial.open("wb") as stream:
            try:
                torch.save(checkpoint, stream)
            except RuntimeError as error:
                # Closing a half-written archive fails too, and would hide the cause.
                if isinstance(error.__context__, OSError | KeyboardInterrupt):
                    raise error.__context__ from None
                raise


def save_model(model: "Classifier", path: Path) -> None:
    """Write a checkpoint that can be scored and used, but not resumed."""
    checkpoint = {
        "state_dict": model.state_dict(),
        "hyper_parameters": dict(model.hparams),
        "pytorch-lightning_version": pytorch_lightning.__version__,
        RECORD: model.record,
    }
    AtomicCheckpointIO().save_checkpoint(checkpoint, path)


def read_tensors(path: str | Path) -> Any:
    """Load a torch file without running any code that it holds."""
    require(Path(path).is_file(), f"there is no checkpoint file {path}")
    require_sound_zip(Path(path))
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except Exception as error:  # A damaged archive or pickle fails in many ways.
        raise UserError(
            f"cannot read {path}: it is cut off, damaged, or holds more than tensors "
            "and plain values"
        ) from error


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    checkpoint = read_tensors(path)
    require(
        isinstance(checkpoint, dict) and RECORD in checkpoint,
        f"{path} is not an fgvc-lightning checkpoint "
        "(`fgvc import-herbs` converts those of the HERBS authors)",
    )
    require_known_format(checkpoint[RECORD].get("format"), Path(path))
    upgrade_record(checkpoint[RECORD])
    return checkpoint


def upgrade_record(record: dict[str, Any]) -> None:
    """State what release 0.1.0 left unsaid, so that its models keep their pixels."""
    for settings in (record.get("preprocessing"), record.get("config", {}).get("data")):
        if settings:
            settings.setdefault("decoder", 1)


def load_model(path: str | Path) -> "Classifier":
    """Return the model in a checkpoint, on the CPU and ready to evaluate."""
    checkpoint = read_checkpoint(path)
    method = _method(checkpoint[RECORD]["method"], path)
    settings = checkpoint["hyper_parameters"]
    if source := checkpoint[RECORD].get("hub_source"):
        hub_sources[settings["backbone"]] = Source(*source)
    model = method(**{**settings, "pretrained": False, "weights": None})
    try:
        model.load_state_dict(checkpoint["state_dict"])
    except RuntimeError as error:
        raise UserError(f"{path} holds weights that do not fit its settings") from error
    model.hparams.update(settings)
    model.record = checkpoint[RECORD]
    return model.eval()


def method_modules(method: type) -> list[str]:
    """The modules that define a method and its base classes, down to `Classifier`."""
    return [cls.__module__ for cls in method.__mro__ if hasattr(cls, "head_logits")]


def changed_code(model: "Classifier") -> str:
    """A sentence, if the code that predicts is not the code that trained."""
    if "config" not in model.record:
        return ""
    now = code_version.versions(method_modules(type(model)), ["pixels", "backbones"])
    then = model.record.get("code", {})
    parts = {*now, *then} & {*code_version.RELEASED, "own"} - {"training"}
    changed = sorted(part for part in parts if now.get(part) != then.get(part))
    return (
        f"This model was trained by other code ({', '.join(changed)})"
        if changed
        else ""
    )


def _method(class_path: str, path: str | Path) -> Callable[..., "Classifier"]:
    from fgvc_lightning.training.classifier import Classifier

    module, _, name = class_path.rpartition(".")
    # A file must not be able to import, or call, whatever it names.
    trusted = module.startswith("fgvc_lightning.methods.") or module in sys.modules
    unknown = f"{path} holds a {class_path}; import that method before loading it"
    try:
        method = getattr(import_module(module), name) if trusted else None
    except (ImportError, AttributeError) as error:
        raise UserError(unknown) from error
    if not (isinstance(method, type) and issubclass(method, Classifier)):
        raise UserError(unknown)
    return method
