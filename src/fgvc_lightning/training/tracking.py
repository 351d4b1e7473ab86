"""Mirrors a run to W&B, offline unless the user asks otherwise."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal

from pytorch_lightning import Trainer
from pytorch_lightning.loggers import WandbLogger

from fgvc_lightning.runs import Config, RunFolder


@dataclass
class Tracking:
    """Weights & Biases.

    Args:
        mode: Nothing leaves this machine unless this is `online`.
        project: The W&B project.
        entity: The W&B user or team.
        group: The W&B group; a sweep sets its own name.
        name: The run's name.
        axes: A sweep cell's place on each axis.
    """

    mode: Literal["offline", "online", "disabled"] = "offline"
    project: str = "fgvc-lightning"
    entity: str | None = None
    group: str | None = None
    name: str | None = None
    axes: dict[str, Any] = field(default_factory=dict)


@contextmanager
def tracked(trainer: Trainer, config: Config, run: RunFolder) -> Iterator[None]:
    """Log what `trainer` does inside the block as one W&B run."""
    settings = Tracking(**config["tracking"])
    if settings.mode == "disabled":
        yield
        return
    logger = WandbLogger(
        settings.name,
        run.path,
        project=settings.project,
        entity=settings.entity,
        group=settings.group,
        mode=settings.mode,
        config=config,
    )
    trainer.loggers = [*trainer.loggers, logger]
    try:
        yield
    finally:
        if trainer.is_global_zero:
            logger.experiment.finish()
