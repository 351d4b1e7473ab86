"""Training under a real gradient scaler, which a CPU has too."""

import math

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.plugins import MixedPrecision

from fgvc_lightning import Baseline, FGVCDataModule
from fgvc_lightning.errors import DivergedError


class Overflowing(Baseline):
    bad_batches = ()

    def training_step(self, batch, batch_idx):
        scale = math.inf if batch_idx in self.bad_batches else 1
        return super().training_step(
            (scale * batch.images / 255, batch.labels), batch_idx
        )


def train(bad_batches=(), scale=1024.0):
    torch.manual_seed(0)
    data = FGVCDataModule(
        image_size=32, batch_size=8, generated_per_class=6, val_fraction=0.2
    )
    model = Overflowing(8, backbone="tiny_resnet", image_size=32)
    model.bad_batches = bad_batches
    scaler = torch.amp.GradScaler("cpu", scale, backoff_factor=0.001)
    trainer = Trainer(
        max_epochs=1,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        plugins=MixedPrecision("16-mixed", "cpu", scaler),
    )
    trainer.fit(model, data)
    assert all(value.isfinite().all() for value in model.state_dict().values())
    return trainer


def test_a_skipped_first_step_leaves_sgd_sound(monkeypatch):
    # Uninitialised memory may hold anything.
    monkeypatch.setattr(
        torch, "empty_like", lambda x, **_: torch.full_like(x, math.nan)
    )

    assert train(scale=1e9).scaler.get_scale() < 1e9


def test_one_batch_that_overflows_does_not_end_the_run():
    metrics = train(bad_batches=[2]).callback_metrics

    assert metrics["train/loss"].isfinite() and metrics["val/loss"].isfinite()


def test_a_run_whose_batches_mostly_overflow_has_diverged():
    with pytest.raises(DivergedError):
        train(bad_batches=[1, 2, 3, 4])
