"""Builds a run's model and Trainer from its settings."""

import logging
import warnings
from collections.abc import Sequence
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import TQDMProgressBar

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment.config import method_of
from fgvc_lightning.experiment.hardware import (
    device_type,
    hardware_options,
)
from fgvc_lightning.experiment.lightning_cli import cli_for
from fgvc_lightning.machine import reuse_freed_memory
from fgvc_lightning.runs import Config
from fgvc_lightning.training.checkpoint import AtomicCheckpointIO
from fgvc_lightning.training.classifier import Classifier


def build_model(
    config: Config, data: FGVCDataModule, *, load_weights: bool = True
) -> Classifier:
    """Build the model. Without `load_weights` the backbone is left random."""
    settings = config["model"]["init_args"]
    skipped = {} if load_weights else {"pretrained": False, "weights": None}
    model = method_of(config)(
        data.num_classes, image_size=data.image_size, **{**settings, **skipped}
    )
    model.hparams.update(settings)
    return model


def build_trainer(
    config: Config,
    callbacks: Sequence[Callback] = (),
    *,
    own_ranks: bool = False,
    **extra: Any,
) -> Trainer:
    _quieten_lightning()
    if device_type(config) == "cpu":
        reuse_freed_memory()
    options = hardware_options(config, own_ranks=own_ranks)
    options["plugins"].append(AtomicCheckpointIO())
    if config["trainer"].get("enable_progress_bar", True):
        callbacks = [*callbacks, TQDMProgressBar()]
    try:
        return cli_for(method_of(config)).build_trainer(
            config["trainer"], callbacks=callbacks, logger=[], **options, **extra
        )
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"--trainer: {error}") from error


def _quieten_lightning() -> None:
    """Hide advice that does not apply here, such as to add loader workers on a CPU."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", "Total length of `list` across ranks is zero")
    warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")
    warnings.filterwarnings(
        "ignore", category=FutureWarning, module="pytorch_lightning"
    )
