"""What makes two runs the same run."""

import hashlib
import json
import re
from functools import cache, lru_cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from fgvc_lightning import code_version
from fgvc_lightning.config.parser import build_data
from fgvc_lightning.data.columns import Columns
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.errors import require
from fgvc_lightning.records import RunConfig, Settings, flatten
from fgvc_lightning.training.loading import method_modules

# Where and how a run executes. The data's contents stand in for its location, and
# for the way it is read.
_INCIDENTAL = {
    *("preset", "preset_edition", "recipe", "sized_for_minutes"),
    *(
        f"data.{key}"
        for key in ("root", "dataset", "num_workers", "cache", "cache_dir")
    ),
    *(f"data.{key}_column" for key in ("path", "label", "split", "group")),
    "data.decoder",
    *(f"trainer.{key}" for key in ("accelerator", "devices", "num_nodes", "strategy")),
    *(f"trainer.{key}" for key in ("logger", "log_every_n_steps", "profiler")),
    *(f"trainer.{key}" for key in ("enable_progress_bar", "enable_model_summary")),
    "trainer.default_root_dir",
    "model.recompute",
    "model.compile",
}
# Options that format 1's first runs lack. At these values they leave an id as it was.
_UNSTATED = {
    "model.finest_stride": 8,
    "model.zoom": 0,
    "model.probe": False,
    "data.augment": True,
    **{f"data.{key}": 0 for key in ("generated_test_photos", "rand_augment")},
    **{
        f"model.{key}": 0
        for key in ("weight_averaging", "label_smoothing", "mixup", "cutmix")
    },
    **dict.fromkeys(("model.as_printed", "model.normalized"), False),
    **dict.fromkeys(("model.class_weights", "data.transforms"), None),
    "model.layer_decay": 1,
    "model.boosted": "head",
    "model.sum_stages": True,
}
_LIBRARIES = ("pytorch_lightning.", "torch.", "torchvision.", "timm.")
_VALIDATION_TIMES = ("check_val_every_n_epoch", "val_check_interval", "max_steps")


def defining_settings(config: RunConfig) -> Settings:
    """The settings that can change a result, by their command-line names."""
    settings = flatten(config)
    for key in ("model.weights", "init_from"):
        if settings.get(key):
            settings[key] = _weights_digest(Path(settings[key]))
    if settings.get("model.use_sir"):  # The option then has no effect.
        settings.pop("model.sum_stages", None)
    # What a user's own data module makes of its options is not known.
    own = {
        key for key in settings if key.startswith("data.") and "data" in settings
    } - {"data.num_workers"}
    return {
        key: value
        for key, value in settings.items()
        if (key in own or key not in _INCIDENTAL)
        and not key.startswith("tracking.")
        and (key, value) not in _UNSTATED.items()
    }


def code_of(config: RunConfig) -> dict[str, str]:
    """The versions of the code that computes this run, where they are not the first."""
    code = code_version.versions(
        method_modules(resolve_name(config["model"]["class_path"]))
    )
    trainer = config["trainer"]
    named = re.findall(
        r'"class_path": "([\w.]+)\.\w+"',
        json.dumps(
            [
                trainer.get("callbacks"),
                config["data"],
                config.get("optimizer"),
                config.get("lr_scheduler"),
            ]
        ),
    )
    if own := [name for name in named if not name.startswith(_LIBRARIES)]:
        code["callbacks"] = json.dumps(code_version.versions(own, []))
    # Release 0.1.0 could end these runs with a stale validation and calibration.
    if not trainer.keys().isdisjoint(_VALIDATION_TIMES):
        code["final_validation"] = "2"
    # It also gave these cells other random numbers than their table's default cell.
    model = config["model"]["init_args"]
    controls = (model.get("noise_score"), model.get("selector"))
    if "random" in controls or model.get("gcn_depth", 1) != 1:
        code["shared_draws"] = "2"
    return code


def run_id(config: RunConfig) -> str:
    """A hash of the settings, the seed, the contents of every split, and the code."""
    parts = [
        defining_settings(config),
        _contents(json.dumps(config["data"], sort_keys=True))[0],
    ]
    parts += filter(None, [code_of(config)])
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def photo_counts(config: RunConfig) -> dict[str, int]:
    return _contents(json.dumps(config["data"], sort_keys=True))[1]


def planned_data(config: RunConfig) -> FGVCDataModule:
    """The config's data as first seen by this process, shared by a sweep's cells."""
    return _data(json.dumps(config["data"], sort_keys=True))


def class_count(data: dict[str, Any]) -> int:
    if "class_path" in data:
        return _data(json.dumps(data, sort_keys=True)).num_classes
    if data["root"] is None:
        return data["generated_classes"]
    return _listed_classes(data["root"], data["dataset"], Columns.of(data))


@lru_cache(maxsize=8)
def _listed_classes(root: str, dataset: str | None, columns: Columns) -> int:
    return len(read_dataset(root, dataset, columns).class_names)


def forget_data() -> None:
    """Look at the datasets afresh; call it before planning a sweep."""
    _listed_classes.cache_clear()
    _data.cache_clear()
    _contents.cache_clear()


@lru_cache(maxsize=8)
def _data(settings: str) -> FGVCDataModule:
    return build_data(json.loads(settings))


@cache
def _contents(settings: str) -> tuple[str, dict[str, int]]:
    data = _data(settings)
    if isinstance(data, FGVCDataModule):
        data.keep_unseen("test", data.seen(), data.kind)
    return data.fingerprint(SPLITS), {s: len(data.samples(s)) for s in SPLITS}


def _weights_digest(path: Path) -> str:
    require(path.is_file(), f"there is no weights file {path}")
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
