"""Refuses, before any training, a run that could not finish."""

import json

import torch

from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.errors import require
from fgvc_lightning.experiment.build import build_model, build_trainer
from fgvc_lightning.experiment.hardware import process_count
from fgvc_lightning.experiment.identity import defining_settings, planned_data
from fgvc_lightning.records import RunConfig

_passed: set[str] = set()


def check(config: RunConfig) -> None:
    """Check one of a sweep's runs, skipping the parts that earlier ones shared."""
    check_length(config)
    data, settings = planned_data(config), defining_settings(config)
    data.check_processes(process_count(config))
    source = [settings[f"model.{key}"] for key in ("backbone", "pretrained", "weights")]
    for work, key in (
        (lambda: build_trainer(config, own_ranks=True), config["trainer"]),
        (lambda: build_model(config, data), [source, data.image_size]),
        (lambda: _build_without_memory(config), [config["model"], config["data"]]),
    ):
        if (text := json.dumps(key, sort_keys=True)) not in _passed:
            work()
            _passed.add(text)
    data.prepare(SPLITS)


def check_length(config: RunConfig) -> None:
    """The schedule needs to know where the run ends."""
    for key, default in (("max_epochs", None), ("accumulate_grad_batches", 1)):
        value = config["trainer"].get(key, default)
        require(value and value > 0, f"--trainer.{key} must be at least 1, got {value}")


def _build_without_memory(config: RunConfig) -> None:
    data = planned_data(config)
    with torch.device("meta"):
        build_model(config, data, load_weights=False)
