"""Builds a run's model and Trainer from its settings."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from lightning_fabric.utilities.exceptions import MisconfigurationException
from lightning_fabric.utilities.warnings import PossibleUserWarning
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import ModelCheckpoint
from pytorch_lightning.cli import LightningCLI, instantiate_class

from fgvc_lightning.config.parser import RunCLI, cli_for, data_class, import_class
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.errors import UserError, first_line
from fgvc_lightning.experiment.hardware import device_type, hardware_options
from fgvc_lightning.machine import reuse_freed_memory
from fgvc_lightning.records import RunConfig
from fgvc_lightning.training.checkpoint import AtomicCheckpointIO
from fgvc_lightning.training.classifier import Classifier


def cli_of(config: RunConfig) -> RunCLI:
    method = import_class("--model", config["model"]["class_path"], Classifier)
    return cli_for(method, data_class(config["data"].get("class_path")))


def build_model(
    config: RunConfig, data: FGVCDataModule, *, load_weights: bool = True
) -> Classifier:
    """Build the model. Without `load_weights` the backbone is left random."""
    settings = config["model"]["init_args"]
    skipped = {} if load_weights else {"pretrained": False, "weights": None}
    model = cli_of(config).method(
        data.num_classes, image_size=data.image_size, **{**settings, **skipped}
    )
    model.hparams.update(settings)
    if "optimizer" in config or "lr_scheduler" in config:
        model.configure_optimizers = partial(_optimizers, model, config)  # type: ignore[method-assign]
    return model


def build_trainer(
    config: RunConfig,
    callbacks: Sequence[Callback] = (),
    *,
    out: Path | None = None,
    own_ranks: bool = False,
    **extra: Any,
) -> Trainer:
    """A user's ModelCheckpoint writes under `out`, unless it has a folder."""
    _quieten_lightning()
    if device_type(config) == "cpu":
        reuse_freed_memory()
    options = hardware_options(config, own_ranks=own_ranks)
    options["plugins"].append(AtomicCheckpointIO())
    if out and "default_root_dir" not in config["trainer"]:
        options["default_root_dir"] = out
    try:
        trainer = cli_of(config).build_trainer(
            config["trainer"], callbacks=callbacks, logger=[], **options, **extra
        )
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"--trainer: {error}") from error
    for saver in trainer.checkpoint_callbacks if out else []:
        if isinstance(saver, ModelCheckpoint) and not saver.dirpath:
            saver.dirpath = str(
                Path(trainer.default_root_dir, "checkpoints").absolute()
            )
    return trainer


@contextmanager
def brief_errors() -> Iterator[None]:
    """Give Lightning's complaints, such as of a missing metric, in one line."""
    try:
        yield
    except (MisconfigurationException, RuntimeError) as error:
        missing = str(error).startswith("Early stopping conditioned on")
        if not (missing or isinstance(error, MisconfigurationException)):
            raise
        raise UserError(" ".join(str(error).partition("HINT")[0].split())) from error


def _optimizers(model: Classifier, config: RunConfig) -> Any:
    """As in LightningCLI, but without --lr_scheduler the recipe's schedule stays."""
    try:
        if "optimizer" in config:
            trained = [p for p in model.parameters() if p.requires_grad]
            optimizer = instantiate_class(trained, dict(config["optimizer"]))
        else:
            optimizer = model.build_optimizer()
        if "lr_scheduler" in config:
            scheduler = instantiate_class(optimizer, dict(config["lr_scheduler"]))
            return LightningCLI.configure_optimizers(model, optimizer, scheduler)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"--optimizer or --lr_scheduler: {first_line(error)}"
        ) from error
    return model.with_schedule(optimizer)


def _quieten_lightning() -> None:
    """Hide advice that does not apply here, such as to add loader workers on a CPU."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings(
        "ignore", category=FutureWarning, module="pytorch_lightning"
    )
    for text in (
        "Total length of `list` across ranks is zero",
        "Checkpoint directory .* is not empty",
        "Be aware that when using `ckpt_path`",
    ):
        warnings.filterwarnings("ignore", text)
