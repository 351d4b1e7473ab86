"""The callbacks that every run from the command line has."""

import signal
import threading
import time
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from fgvc_lightning import ownership
from fgvc_lightning.files import write_csv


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


class DieOnSigterm(Callback):
    """Lightning's own handler exits with code 0, and often hangs under DDP."""

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.on_train_start(trainer, module)
