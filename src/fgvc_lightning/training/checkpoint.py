"""Writes checkpoints whole, and reads them without running their code."""

import sys
from contextlib import nullcontext, suppress
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pytorch_lightning
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.plugins import TorchCheckpointIO
from torch.overrides import TorchFunctionMode

from fgvc_lightning.backbones.names import Source, hub_sources
from fgvc_lightning.backbones.tracing import Layout, layouts
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import replacing, require_sound_zip
from fgvc_lightning.records import ENTRY_POINTS, RunRecord
from fgvc_lightning.runs import require_known_format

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


class _WithoutRandomWeights(TorchFunctionMode):
    """Spares the seconds of drawing weights that a file is about to replace."""

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if isinstance(tensor, torch.nn.Parameter) and getattr(
            function, "__name__", ""
        ).endswith(("uniform_", "normal_", "erfinv_")):
            return tensor
        return function(*args, **kwargs)


def class_path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def save_model(model: LightningModule, path: Path) -> None:
    """Write a checkpoint that can be scored and used, but not resumed."""
    checkpoint = {
        "state_dict": model.state_dict(),
        "hyper_parameters": dict(model.hparams),
        "pytorch-lightning_version": pytorch_lightning.__version__,
    }
    model.on_save_checkpoint(checkpoint)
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
    stored_record(checkpoint)
    return checkpoint


def stored_record(checkpoint: dict[str, Any], source: Any = None) -> RunRecord:
    """A checkpoint's record. If Lightning read it from a `source`, check that file."""
    if source and Path(source).is_file():
        require_sound_zip(Path(source))
    record = checkpoint[RECORD]
    # State what release 0.1.0 left unsaid, so that its models keep their pixels.
    for settings in (record.get("preprocessing"), record.get("config", {}).get("data")):
        if settings and "class_path" not in settings:
            settings.setdefault("decoder", 1)
    return record


def restore(
    path: str | Path, base: type, changes: dict[str, Any], *, strict: bool
) -> Any:
    """Build a checkpoint's model, a kind of `base`, with these changes of settings."""
    checkpoint = read_checkpoint(path)
    record, stored = checkpoint[RECORD], checkpoint["hyper_parameters"]
    # LightningCLI adds entries of its own.
    settings = {key: value for key, value in stored.items() if key[0] != "_"} | changes
    if source := record.get("hub_source"):
        hub_sources[stored["backbone"]] = Source(*source)
    same = settings["backbone"] == stored["backbone"]
    unloaded = {"pretrained": False, "weights": None} if same else {}
    if layout := record.get("layout"):
        key, *found = layout
        layouts.setdefault((stored["backbone"], *key), Layout.from_stored(found))
    method = _method(record, base, path)
    with _WithoutRandomWeights() if strict else nullcontext():
        model = method(**settings | unloaded)
    model.hparams.update(settings)
    model.on_load_checkpoint(checkpoint)
    try:
        model.load_state_dict(checkpoint["state_dict"], strict)
    except RuntimeError as error:
        raise UserError(f"{path} holds weights that do not fit its settings") from error
    return model


def _method(record: RunRecord, base: type, path: str | Path) -> Any:
    module, _, name = record["method"].rpartition(".")
    # A file must not be able to import, or call, whatever it names.
    if module.startswith("fgvc_lightning.methods."):
        with suppress(ImportError):
            import_module(module)
    for entry in entry_points(group=ENTRY_POINTS) if module not in sys.modules else ():
        if entry.module.partition(".")[0] == module.partition(".")[0]:
            entry.load()
    method = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if not isinstance(method, type):
        raise UserError(
            f"{path} holds a {record['method']}, and a checkpoint imports nothing by "
            f"itself. Add --model {record['method']}, or in Python import that module "
            "first"
        )
    related = hasattr(method, "head_logits") and (
        issubclass(method, base) or issubclass(base, method)
    )
    require(related, f"{path} holds a {name}, which is no {base.__name__}")
    return method if issubclass(method, base) else base
