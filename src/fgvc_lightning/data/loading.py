"""Which photos go in which batch, and the loader that assembles them."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from random import Random

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, Sampler

from fgvc_lightning.data.samples import Batch
from fgvc_lightning.data.transforms import Augmentation, centre_crop

# An epoch, and the positions of one batch's photos.
BatchKey = tuple[int, Sequence[int]]


@dataclass
class TrainingOrder(Sampler[BatchKey]):
    """One process's part of each full batch, shuffled by the seed and epoch alone."""

    count: int
    batch_size: int
    rank: int
    world_size: int
    seed: int
    epoch: int

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.count // self.batch_size

    def __iter__(self) -> Iterator[BatchKey]:
        epoch, order = self.epoch, list(range(self.count))
        Random(f"order {self.seed} {epoch}").shuffle(order)
        share = self.batch_size // self.world_size
        for step in range(len(self)):
            start = step * self.batch_size + self.rank * share
            yield epoch, order[start : start + share]


def evaluation_order(
    count: int, batch_size: int, rank: int, world_size: int
) -> list[BatchKey]:
    """One process's batches. Together they hold every photo exactly once."""
    shard, share = range(rank, count, world_size), batch_size // world_size
    return [(0, shard[start : start + share]) for start in range(0, len(shard), share)]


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
    order: TrainingOrder | list[BatchKey],
    *,
    workers: int,
    pin_memory: bool,
) -> DataLoader[Batch]:
    return DataLoader(
        batches,
        batch_size=None,
        sampler=order,
        num_workers=workers,
        pin_memory=pin_memory,
        persistent_workers=workers > 0,
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=partial(_die_with_parent, os.getpid()),
        generator=torch.Generator(),  # Or each epoch would draw from the global one.
    )


def _die_with_parent(parent: int, _worker: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
