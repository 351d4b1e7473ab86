"""Scores a pass over one split, counting each photo once on any number of processes."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassAccuracy
from torchmetrics.functional.classification import binary_calibration_error

from fgvc_lightning.data.samples import Batch
from fgvc_lightning.errors import DivergedError
from fgvc_lightning.training.calibration import Temperatures

OUTPUT = "output"


@dataclass(frozen=True)
class Scores:
    """One pass's outcome. Tensors have one entry a photo, in the split's order."""

    metrics: dict[str, float]
    indices: Tensor
    labels: Tensor
    predicted: Tensor
    confidence: Tensor
    correct: dict[str, Tensor]  # By head.
    temperature: float
    ranks: Tensor  # Of the label among the classes, from 1.
    temperatures: Temperatures


class Scorer:
    """Collects the batches of one pass.

    Args:
        num_classes: Number of classes.
        temperature: Divides the logits to give confidences. None fits it to this pass.
    """

    def __init__(self, num_classes: int, temperature: float | None) -> None:
        self.temperature = temperature
        self.rows: list[dict[str, Tensor]] = []
        self.top_k = MetricCollection(
            {
                f"top{k}": MulticlassAccuracy(
                    num_classes, min(k, num_classes), "micro", validate_args=False
                )
                for k in (1, 3, 5)
            },
            compute_groups=False,
        )

    def update(self, heads: dict[str, Tensor], batch: Batch) -> None:
        logits = heads[OUTPUT]
        self.top_k.to(logits.device).update(logits, batch.labels)
        row = {f"head/{name}": scores.argmax(-1) for name, scores in heads.items()}
        row["index"], row["label"] = batch.indices, batch.labels
        row["loss"] = F.cross_entropy(logits, batch.labels, reduction="none")
        row["summary"] = Temperatures.summarise(logits, batch.labels)
        own = logits.gather(1, batch.labels[:, None])
        earlier = (
            torch.arange(logits.shape[1], device=own.device) < batch.labels[:, None]
        )
        # A tie goes to the first class, as in `argmax`.
        row["rank"] = 1 + ((logits > own) | (logits == own) & earlier).sum(1)
        self.rows.append(row)

    def finish(self) -> Scores:
        photos = gather_photos(self.rows)
        labels, temperature = photos["label"], self.temperature
        if photos["loss"].isnan().any():
            raise DivergedError(
                "the model's scores are not numbers; try a lower model.lr"
            )
        temperatures = Temperatures(photos["summary"])
        temperature = temperature or temperatures.fit()
        confidence, raw = (
            torch.from_numpy(temperatures.confidence(t)).float()
            for t in (temperature, 1)
        )
        correct = {
            key.removeprefix("head/"): predicted == labels
            for key, predicted in photos.items()
            if key.startswith("head/")
        }
        right = correct[OUTPUT]
        support = labels.bincount()
        recall = labels.bincount(right.double()) / support
        metrics = {
            **self.top_k.compute(),
            "balanced": recall[support > 0].mean(),
            "loss": photos["loss"].mean(),
            "ece": binary_calibration_error(confidence, right),
            "ece_uncalibrated": binary_calibration_error(raw, right),
        }
        for name in sorted(correct.keys() - {OUTPUT}):
            metrics[f"head/{name}"] = correct[name].double().mean()
        return Scores(
            {name: float(value) for name, value in metrics.items()},
            photos["index"],
            labels,
            photos[f"head/{OUTPUT}"],
            confidence,
            correct,
            temperature,
            photos["rank"],
            temperatures,
        )


def gather_photos(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Join every process's batches of values, in the order of their "index"."""
    shards = [_join(rows)]
    if dist.is_available() and dist.is_initialized():
        own, shards = shards[0], shards * dist.get_world_size()
        dist.all_gather_object(shards, own)
    photos = _join(shards)
    order = photos["index"].argsort()
    return {key: values[order] for key, values in photos.items()}


def _join(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([row[key] for row in rows]).cpu() for key in rows[0]}
