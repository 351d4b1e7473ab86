from typing import Any

from pytorch_lightning import Callback

from fgvc_lightning.training.answers import answers
from fgvc_lightning.training.scores import OUTPUT, Scorer, log_agreed


class Scoring(Callback):
    """Scores each pass over the first validation or test loader into `model.scores`."""

    def on_validation_start(self, trainer: Any, model: Any) -> None:
        temperature = None if trainer.state.fn == "fit" else float(model.calibration)
        self._scorer = Scorer(temperature, model.configure_metrics())

    def on_validation_batch_end(
        self,
        trainer: Any,
        model: Any,
        heads: Any,
        batch: Any,
        index: int,
        dataloader_idx: int = 0,
    ) -> None:
        if not dataloader_idx:
            if not (
                isinstance(heads, dict) and OUTPUT in heads
            ):  # A method's own step.
                heads = answers(model, batch[0]).heads
            self._scorer.update(heads, batch[1], getattr(batch, "indices", None))

    def on_validation_epoch_end(self, trainer: Any, model: Any) -> None:
        split = "test" if trainer.testing else "val"
        loader = getattr(trainer, f"{split}_dataloaders")
        model.scores = scores = self._scorer.finish(getattr(loader, "dataset", None))
        scores.metrics.update(model.own_metrics(scores.correct))
        log_agreed(model, split, scores.metrics, shown="top1")

    on_test_start: Any = on_validation_start
    on_test_batch_end: Any = on_validation_batch_end
    on_test_epoch_end: Any = on_validation_epoch_end
