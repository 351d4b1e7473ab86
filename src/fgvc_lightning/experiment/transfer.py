"""Starts a run from another's checkpoint: `--init_from`."""

from pathlib import Path
from typing import Any

import torch

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.errors import require
from fgvc_lightning.experiment.first_release import recover_seen
from fgvc_lightning.training.checkpoint import RECORD, read_checkpoint
from fgvc_lightning.training.classifier import Classifier


def leave_out_seen(data: FGVCDataModule, source: Path) -> Seen:
    """Keep what the earlier run trained on out of this one's scores, and return it."""
    record = read_checkpoint(source)[RECORD]
    seen = Seen.from_stored(record.get("seen", {}))
    if isinstance(data, FGVCDataModule):
        if "photos" in record and "seen" not in record:
            seen = recover_seen(record, data, source)
        data.keep_unseen("val", seen, record.get("kind"))
        data.keep_unseen("test", seen | data.seen(), data.kind)
    return seen


def load_weights(model: Classifier, data: FGVCDataModule, source: Path) -> str:
    """Copy what fits, matching classes by name. Returns a line for the protocol."""
    checkpoint, state = read_checkpoint(source), model.state_dict()
    record, stored = checkpoint[RECORD], checkpoint["state_dict"]
    names = {name: row for row, name in enumerate(record.get("class_names", []))}
    shared = [
        (row, names[name]) for row, name in enumerate(data.class_names) if name in names
    ]
    same_classes = list(names) == list(data.class_names)
    numbered = set() if same_classes else _numbered_by_class(model)
    fresh = []
    for key, tensor in state.items():
        old = stored.get(key)
        by_class = key in numbered
        if (
            by_class
            and old is not None
            and old.shape == (len(names), *tensor.shape[1:])
            and len(tensor) == model.num_classes
        ):
            for row, old_row in shared:
                tensor[row] = old[old_row]
        elif old is None or by_class or old.shape != tensor.shape:
            fresh.append(key)
        elif key != "calibration":
            tensor.copy_(old)
    require(
        not any(
            key.startswith("backbone.model.") and "norm" not in key for key in fresh
        ),
        f"--init_from: the backbone in {source} is "
        f"{checkpoint['hyper_parameters']['backbone']} at "
        f"{checkpoint['hyper_parameters']['image_size']} px, and does not fit this "
        "run's",
    )
    # A probe would replace the head, which helps only if it has something new to see.
    same_photos = (
        record.get("data", {}).get("train_fingerprint")
        == model.record["data"]["train_fingerprint"]
    )
    if same_classes and not fresh and (same_photos or not model.backbone.frozen):
        model.record["probed"] = True
    return (
        f"{source}: {len(state) - len(fresh)} of {len(state)} tensors, and "
        f"{len(shared)} of {model.num_classes} classes"
    )


def _numbered_by_class(model: Classifier) -> set[str]:
    """The tensors whose shape changes with one more class."""
    more: dict[str, Any] = {**model.hparams, "num_classes": model.num_classes + 1}
    more |= {"class_weights": None, "weights": None, "pretrained": False}
    with torch.device("meta"):
        wider = type(model)(**more).state_dict()
    return {k for k, v in model.state_dict().items() if wider[k].shape != v.shape}
