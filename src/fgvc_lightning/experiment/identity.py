"""What makes two runs the same run."""

import hashlib
import json
from functools import cache, lru_cache
from pathlib import Path

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.errors import require
from fgvc_lightning.experiment.recipes import Settings, flatten
from fgvc_lightning.runs import Config

# Where and how a run executes. The data's contents stand in for its location.
_INCIDENTAL = {
    *(
        f"data.{key}"
        for key in ("root", "dataset", "num_workers", "cache", "cache_dir")
    ),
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
}


def defining_settings(config: Config) -> Settings:
    """The settings that can change a result, by their command-line names."""
    model = config["model"]
    settings = {
        "model": model["class_path"],
        "seed_everything": config["seed_everything"],
        **flatten({**config, "model": model["init_args"], "tracking": {}}),
    }
    if settings["model.weights"] is not None:
        settings["model.weights"] = _weights_digest(Path(settings["model.weights"]))
    return {
        key: value
        for key, value in settings.items()
        if key not in _INCIDENTAL and (key, value) not in _UNSTATED.items()
    }


def run_id(config: Config) -> str:
    """A hash of the settings, the seed and the contents of every split."""
    fingerprint = _fingerprint(json.dumps(config["data"], sort_keys=True))
    text = json.dumps([defining_settings(config), fingerprint], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def planned_data(config: Config) -> FGVCDataModule:
    """The config's data as first seen by this process, shared by a sweep's cells."""
    return _data(json.dumps(config["data"], sort_keys=True))


def forget_data() -> None:
    """Look at the datasets afresh; call it before planning a sweep."""
    _data.cache_clear()
    _fingerprint.cache_clear()


@lru_cache(maxsize=8)
def _data(settings: str) -> FGVCDataModule:
    return FGVCDataModule(**json.loads(settings))


@cache
def _fingerprint(settings: str) -> str:
    return _data(settings).fingerprint(SPLITS)


def _weights_digest(path: Path) -> str:
    require(path.is_file(), f"model.weights: there is no file {path}")
    status = path.stat()
    return _file_digest(path, status.st_size, status.st_ctime_ns)


@cache
def _file_digest(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
