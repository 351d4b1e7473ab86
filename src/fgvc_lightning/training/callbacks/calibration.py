from typing import Any

from pytorch_lightning import Callback


class Calibration(Callback):
    """Gives the model the temperature of its latest validation while it trains.

    Whatever the Trainer's interval, the final weights are validated.
    """

    def on_train_start(self, trainer: Any, model: Any) -> None:
        self._interval = trainer.check_val_every_n_epoch, trainer.val_check_batch
        self._temperature = float(model.calibration)

    def on_train_batch_end(
        self, trainer: Any, model: Any, outputs: Any, batch: Any, index: int
    ) -> None:
        last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        ends = last_epoch and index + 1 == trainer.num_training_batches
        if ends or trainer.should_stop or trainer.global_step == trainer.max_steps:
            trainer.check_val_every_n_epoch = 1
            if not trainer.should_stop:  # Then Lightning validates once it may stop.
                trainer.val_check_batch = 1

    def on_validation_end(self, trainer: Any, model: Any) -> None:
        if not trainer.sanity_checking:
            model.calibration.fill_(model.scores.temperature)

    def on_train_epoch_end(self, trainer: Any, model: Any) -> None:
        self._temperature = float(model.calibration)

    def on_train_end(self, trainer: Any, model: Any) -> None:
        trainer.check_val_every_n_epoch, trainer.val_check_batch = self._interval
        model.calibration.fill_(self._temperature)  # Weight averaging overwrites it.
