"""Which photos go in which batch, and the loader that assembles them."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler, Subset

from fgvc_lightning.data.samples import Batch
from fgvc_lightning.data.transforms import Augmentation, centre_crop

# An epoch, and the positions of one batch's photos.
BatchKey = tuple[int, Sequence[int]]


@dataclass
class EvaluationOrder(DistributedSampler[BatchKey]):
    """One process's batches. Together they hold every photo exactly once.

    It is a DistributedSampler so that Lightning does not shard it a second time.
    """

    count: int
    batch_size: int
    rank: int
    world_size: int

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __iter__(self) -> Iterator[BatchKey]:
        shard = range(self.rank, self.count, self.world_size)
        share = self.batch_size // self.world_size
        return ((0, shard[i : i + share]) for i in range(0, len(shard), share))


@dataclass
class TrainingOrder(EvaluationOrder):
    """One process's part of each full batch, shuffled by the seed and epoch alone."""

    seed: int
    epoch: int

    def __len__(self) -> int:
        return self.count // self.batch_size

    def __iter__(self) -> Iterator[BatchKey]:
        epoch, order = self.epoch, list(range(self.count))
        Random(f"order {self.seed} {epoch}").shuffle(order)
        share = self.batch_size // self.world_size
        for step in range(len(self)):
            start = step * self.batch_size + self.rank * share
            yield epoch, order[start : start + share]


@dataclass
class Batches(Dataset[Batch]):
    """Builds a whole batch at a time, copying each crop straight into it."""

    resized: Callable[[int], Tensor]
    labels: Sequence[int]
    image_size: int
    augmentation: Augmentation | None
    seed: int

    def __getitem__(self, key: BatchKey) -> Batch:
        epoch, indices = key
        size = self.image_size
        shape = (len(indices), size, size, 3)
        images = torch.empty(shape, dtype=torch.uint8).permute(0, 3, 1, 2)
        for row, index in enumerate(indices):
            pixels = self.resized(index)
            if self.augmentation is None:
                images[row] = centre_crop(pixels, size)
            else:
                random = Random(f"augment {self.seed} {epoch} {index}")
                images[row] = self.augmentation(pixels, size, random)
        labels = [self.labels[index] for index in indices]
        return Batch(images, torch.tensor(labels), torch.tensor(indices))


def make_loader(
    batches: Batches,
    order: EvaluationOrder,
    *,
    workers: int,
    pin_memory: bool,
    fixed: bool,
) -> DataLoader[Batch]:
    """A `fixed` one repeats its first epoch, as Lightning's `overfit_batches` wants."""
    keys: Any = list(order) if fixed else None
    return DataLoader(
        Subset(batches, keys) if fixed else batches,
        batch_size=None,
        sampler=None if fixed else order,
        num_workers=workers,
        pin_memory=pin_memory,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=partial(_die_with_parent, os.getpid()),
        # Otherwise each epoch would draw from torch's global generator.
        generator=torch.Generator(),
    )


def _die_with_parent(parent: int, _worker: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
