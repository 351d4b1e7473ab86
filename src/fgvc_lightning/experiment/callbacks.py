"""The callbacks that every run from the command line has."""

import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint

from fgvc_lightning import ownership
from fgvc_lightning.files import write_csv

# Up to the first size every epoch is saved. Beyond it, saving keeps to this rate.
_FREE_BYTES, _BYTES_A_SECOND, _LONGEST_WAIT = 20e6, 2e6, 20 * 60


def is_last_epoch(trainer: Trainer) -> bool:
    stops = trainer.should_stop or trainer.global_step == trainer.max_steps
    return stops or trainer.current_epoch + 1 == trainer.max_epochs


# A Checkpoint only because Lightning calls those after the module has logged its epoch.
class History(Checkpoint):
    """Keeps each epoch's metrics. They are saved in the checkpoint, so they resume."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[dict[str, float]] = []

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.started, self.validated = time.perf_counter(), False

    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.validated = True

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        metrics = trainer.callback_metrics
        skipped = ("step/",) if self.validated else ("step/", "val/")
        row = {
            "epoch": trainer.current_epoch + 1,
            "seconds": time.perf_counter() - self.started,
        }
        row |= {
            k: float(v) for k, v in sorted(metrics.items()) if not k.startswith(skipped)
        }
        self.rows.append(row)
        if trainer.is_global_zero:
            header = list({key: None for row in self.rows for key in row})
            write_csv(
                self.path,
                header,
                ([row.get(k, "") for k in header] for row in self.rows),
                ownership.RUN,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = list(state["rows"])


class LastCheckpoint(ModelCheckpoint):
    """Saves after the last epoch, and after others as often as its size allows."""

    def __init__(self, folder: Path) -> None:
        super().__init__(
            folder, "last", enable_version_counter=False, save_on_train_epoch_end=True
        )
        self._saved_at = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        size: float = sum(
            p.nbytes * (3 if p.requires_grad else 1) for p in module.parameters()
        )
        if module.backbone.frozen and size > _FREE_BYTES:  # type: ignore[union-attr]
            size = math.inf  # Most of a frozen model would only be written again.
        wait = min((size - _FREE_BYTES) / _BYTES_A_SECOND, _LONGEST_WAIT)
        due = time.monotonic() - self._saved_at > wait
        if is_last_epoch(trainer) or trainer.strategy.broadcast(due):
            super().on_train_epoch_end(trainer, module)
            self._saved_at = time.monotonic()


class EpochSeed(Callback):
    """Seeds each epoch, so that dropout repeats exactly when a run resumes."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        torch.manual_seed(hash((self.seed, trainer.current_epoch, trainer.global_rank)))


class DieOnSigterm(Callback):
    """Lightning's own handler exits with code 0, and often hangs under DDP."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_start(trainer, module)
