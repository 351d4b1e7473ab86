"""Mirrors a training run to W&B, offline unless the user asks otherwise."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.transforms import evaluation_pixels
from fgvc_lightning.files import write_text
from fgvc_lightning.inference.overlays import sample_overlays
from fgvc_lightning.records import RunConfig, flatten
from fgvc_lightning.runs import RunFolder, as_number
from fgvc_lightning.tracking.wandb_client import Tracking, WandbClient, new_id, warn

HEAT_MAP_PHOTOS = 4
_X_AXES = {"train": "epoch", "val": "epoch", "gradient_share": "epoch", "step": "step"}


@contextmanager
def tracked(trainer: Trainer, config: RunConfig, run: RunFolder) -> Iterator[None]:
    """Log what `trainer` does inside the block to the W&B run of the folder `run`."""
    if config["tracking"]["mode"] == "disabled":
        yield
        return
    tracker = _Tracker(config, run)
    trainer.loggers = [*trainer.loggers, tracker]
    trainer.callbacks.append(tracker)  # type: ignore[attr-defined]
    exit_code = 1
    try:
        yield
        exit_code = 0
    finally:
        if tracker.client:
            tracker.client.close(exit_code)


def flat_config(config: RunConfig) -> dict[str, Any]:
    """Settings under keys without dots, which W&B would read as nesting."""
    sections = ("model.", "data.", "trainer.")
    return {
        **{
            k.replace(".", "_"): v
            for k, v in flatten(config).items()
            if k.startswith(sections) or k in ("data", "optimizer", "lr_scheduler")
        },
        "model": config["model"]["class_path"].rpartition(".")[2],
        "preset": config.get("preset"),
        "seed": config["seed_everything"],
        **{name: as_number(text) for name, text in config["tracking"]["axes"].items()},
    }


class _Tracker(Logger, Callback):
    """A logger on every process, so that all log alike; only the first has a client."""

    name = "wandb"
    version = ""

    def __init__(self, config: RunConfig, run: RunFolder) -> None:
        super().__init__()
        self.config, self.run = config, run
        self.client: WandbClient | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self.trainer = trainer
        if self.client or not trainer.is_global_zero or trainer.fast_dev_run:
            return
        # A test knows its own data; the checkpoint knows how it was trained.
        trained = pl_module.record.get("config") or self.config
        config = flat_config({**trained, "data": self.config["data"]})
        settings = Tracking(**self.config["tracking"])
        settings.name = settings.name or self.run.path.resolve().name
        if stage == "fit":
            self._take_id(pl_module.record)
        is_training = stage == "fit" or self.run.config.exists()
        job_type = "train" if is_training else "evaluate"
        if is_training:  # Under another entity, the same id is another run.
            settings.entity = settings.entity or trained["tracking"]["entity"]
        self.client = WandbClient(
            self.run.path, settings, config=config, job_type=job_type
        )
        self.client.send(_define_axes)

    def _take_id(self, record: Mapping[str, Any]) -> None:
        """Until its first checkpoint, a folder may pass to another run."""
        owner = self.run.path / "wandb" / "owner.json"
        identity = json.dumps([record["settings"], record["data"]], sort_keys=True)
        if not (owner.exists() and owner.read_text("ascii") == identity):
            new_id(self.run.path)
            write_text(owner, identity)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """The config that the run starts with has them all."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        row = {key: value for key, value in metrics.items() if key != "epoch"}
        if not (self.client and row):
            return
        if any(key.startswith("step/") for key in row):
            row["step"] = self.trainer.global_step
        elif self.trainer.state.fn == "fit":
            row["epoch"] = self.trainer.current_epoch + 1  # As in history.csv.
        self.client.send(lambda run: run.log(row))

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        if self.client and isinstance(trainer.datamodule, FGVCDataModule):
            try:
                self.client.send(_heat_maps(pl_module, trainer.datamodule))
            except Exception as error:  # The result is not written yet.
                warn(f"{type(error).__name__}: {error}", "going on without heat maps")


def _heat_maps(model: Any, data: Any) -> Callable[[Any], None]:
    """Draw each map on a few held-out photos, or else training photos, side by side."""
    samples = data.samples("val") or data.samples("train")
    chosen = samples[:: max(len(samples) // HEAT_MAP_PHOTOS, 1)][:HEAT_MAP_PHOTOS]
    photos = [evaluation_pixels(s.file, **data.preprocessing) for s in chosen]
    caption = ", ".join(model.class_names[sample.label] for sample in chosen)
    strips = {
        f"maps/{name}": torch.cat([*pictures], -1).permute(1, 2, 0).numpy()
        for name, pictures in sample_overlays(model, torch.stack(photos)).items()
    }

    def log(run: Any) -> None:
        from wandb import Image

        options: Any = {"caption": caption, "file_type": "jpg"}
        run.log({key: Image(strip, **options) for key, strip in strips.items()})

    return log


def _define_axes(run: Any) -> None:
    for prefix, axis in _X_AXES.items():
        run.define_metric(f"{prefix}/*", step_metric=axis)
