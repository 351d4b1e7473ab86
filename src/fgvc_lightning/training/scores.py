"""Scores a pass over one split, counting each photo once on any number of processes."""

from collections.abc import Sized
from dataclasses import dataclass

import torch
import torch.distributed as dist
import torch.nn.functional as F
from pytorch_lightning import LightningModule
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_calibration_error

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
    ranks: Tensor  # The label's rank among the classes, from 1.
    temperatures: Temperatures


class Scorer:
    """Collects the batches of one pass.

    Args:
        temperature: Divides the logits to give confidences. None fits it to this pass.
        metrics: A method's own, which are given the logits and labels.
    """

    def __init__(self, temperature: float | None, metrics: dict[str, Metric]) -> None:
        self.temperature, self.metrics = temperature, metrics
        self.rows: list[dict[str, Tensor]] = []
        self.joined: list[dict[str, Tensor]] = []

    def update(
        self, heads: dict[str, Tensor], labels: Tensor, indices: Tensor | None
    ) -> None:
        logits = heads[OUTPUT]
        for metric in self.metrics.values():
            metric.to(logits.device).update(logits, labels)
        row = {f"head/{name}": scores.argmax(-1) for name, scores in heads.items()}
        row |= (
            {"label": labels}
            if indices is None
            else {"label": labels, "index": indices}
        )
        row["loss"] = F.cross_entropy(logits, labels, reduction="none")
        row["summary"] = Temperatures.summarise(logits, labels)
        own = logits.gather(1, labels[:, None])
        earlier = torch.arange(logits.shape[1], device=own.device) < labels[:, None]
        # A tie goes to the first class, as in `argmax`.
        row["rank"] = 1 + ((logits > own) | (logits == own) & earlier).sum(1)
        self.rows.append(row)
        if len(self.rows) == 16:  # Many small tensors would pin freed memory.
            self.joined.append(_join(self.rows))
            self.rows = []

    def finish(self, dataset: object = None) -> Scores:
        photos = gather_photos(self.joined + self.rows, dataset)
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
            **{f"top{k}": (photos["rank"] <= k).float().mean() for k in (1, 3, 5)},
            **{name: metric.compute() for name, metric in self.metrics.items()},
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


def gather_photos(
    rows: list[dict[str, Tensor]], dataset: object = None
) -> dict[str, Tensor]:
    """Join every process's batches of values, in the order of their "index".

    Batches without one are taken to be a DistributedSampler's shares of `dataset`,
    whose padding is dropped.
    """
    shards = [_join(rows)]
    if dist.is_available() and dist.is_initialized():
        own, shards = shards[0], shards * dist.get_world_size()
        dist.all_gather_object(shards, own)
    plain = "index" not in shards[0]
    for rank, shard in enumerate(shards if plain else ()):
        shard["index"] = rank + len(shards) * torch.arange(len(shard["label"]))
    photos = _join(shards)
    order = photos["index"].argsort()[
        : len(dataset) if plain and isinstance(dataset, Sized) else None
    ]
    return {key: values[order] for key, values in photos.items()}


def _join(rows: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {key: torch.cat([row[key].cpu() for row in rows]) for key in rows[0]}


def log_agreed(
    model: LightningModule, split: str, values: dict[str, float], shown: str
) -> None:
    """Log values on which all processes already agree, one of them on the bar."""
    for name, value in values.items():
        model.log(
            f"{split}/{name}",
            value,
            prog_bar=name == shown,
            reduce_fx="max",
            sync_dist=True,
        )
