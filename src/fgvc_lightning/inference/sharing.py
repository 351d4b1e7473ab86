"""Writes a checkpoint to give away: the model, and nothing about its owner.

Everything is copied from a list of what may be shared, so a new entry stays private
until it is added here.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from fgvc_lightning import ownership
from fgvc_lightning.errors import require
from fgvc_lightning.files import replacing
from fgvc_lightning.training.checkpoint import (
    RECORD,
    AtomicCheckpointIO,
    read_checkpoint,
)

OWNER = "export"
_RECORD = (
    *("format", "method", "code", "class_names", "preprocessing", "kind"),
    *("probed", "probe", "familiarity", "drafts", "layout"),
)
_PARTS = {
    "data": ("kind", "counts", "train_fingerprint"),
    "protocol": ("model", "data", "images", "training", "scoring"),
}
# The other traits are thumbnails, times, and hashes of names, which can be guessed.
_TRAITS = ("content", "pixels")
_TIMM_SETTINGS = (
    *("input_size", "fixed_input_size", "min_input_size", "pool_size", "mean", "std"),
    *("interpolation", "crop_pct", "crop_mode", "first_conv", "classifier"),
)


def export_checkpoint(checkpoint: str | Path, out: str | Path) -> None:
    """Write a checkpoint that predicts the same, and names no path, photo or account.

    It can be used, tested and trained on from, but its run cannot be resumed.
    """
    require(Path(out).suffix.lower() == ".ckpt", f"{out} must end in .ckpt")
    ownership.claim(OWNER, [Path(out)], [Path(checkpoint)])
    stored = read_checkpoint(checkpoint)
    with Path(checkpoint).open("rb") as file:
        origin = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    record = _shared_record(stored[RECORD])
    # So that its scores cannot replace another model's.
    record["settings"] = {"exported_from": origin}
    settings = {k: v for k, v in stored["hyper_parameters"].items() if k[0] != "_"}
    settings["weights"] = None
    if source := stored[RECORD].get("hub_source"):  # Its name is a path or an account.
        architecture, timm, arguments = source
        record["hub_source"] = architecture, _only(timm, _TIMM_SETTINGS), arguments
        settings["backbone"] = f"local-dir:{architecture}-{origin}"
    for key, value in settings.items():
        require(
            not _holds_path(value),
            f"{checkpoint} cannot be shared without a path: its model is built from "
            f"model.{key} = {value}. Export it as ONNX instead",
        )
    shared = _only(stored, ("state_dict", "pytorch-lightning_version"))
    shared |= {"hyper_parameters": settings, RECORD: record}
    with replacing(Path(out), OWNER) as partial:
        AtomicCheckpointIO().save_checkpoint(shared, partial)


def _shared_record(record: Mapping[str, Any]) -> dict[str, Any]:
    shared = _only(record, _RECORD)
    shared |= {k: _only(record[k], keys) for k, keys in _PARTS.items() if k in record}
    if "config" in record:  # What release 0.1.0 left to be read from these.
        shared = {"code": {}, "kind": record["data"]["kind"], **shared}
    by_bytes = {s: {"content": rows} for s, rows in record.get("photos", {}).items()}
    if seen := record.get("seen", by_bytes):
        shared["seen"] = {split: _only(rows, _TRAITS) for split, rows in seen.items()}
    return shared


def _only(entries: Mapping[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: entries[key] for key in keys if key in entries}


def _holds_path(value: Any) -> bool:
    """A user's own method may take any setting."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, list | tuple):
        return any(map(_holds_path, value))
    return isinstance(value, str) and (Path(value).is_absolute() or value[:2] == "~/")
