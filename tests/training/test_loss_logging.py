import math

import pytest
import torch
from pytorch_lightning import LightningModule, Trainer

from fgvc_lightning.errors import DivergedError
from fgvc_lightning.training.callbacks.loss_logging import LossLogging
from tests.models import QUIET_TRAINER


class Scripted(LightningModule):
    """Each batch is the terms of its loss."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch, _):
        terms = {name: torch.tensor(value) for name, value in batch.items()}
        return {"loss": 0 * self.weight + sum(terms.values()), "terms": terms}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def logged(*steps):
    trainer = Trainer(max_epochs=1, callbacks=LossLogging(), **QUIET_TRAINER)
    trainer.fit(Scripted(), torch.utils.data.DataLoader(steps, batch_size=None))
    return {name: float(value) for name, value in trainer.callback_metrics.items()}


def test_a_term_is_averaged_over_the_steps_that_have_it():
    found = logged({"a": 1.0}, {"a": 2.0, "b": 6.0}, {"a": 3.0})

    assert found == {"train/loss": 4, "train/a": 2, "train/b": 6}


def test_one_step_without_a_number_stops_the_run():
    with pytest.raises(DivergedError, match="epoch 1"):
        logged({"a": 1.0}, {"a": math.inf}, {"a": 3.0})
