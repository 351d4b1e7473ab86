"""Turns any number of photos into batches, decoding a little ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from fgvc_lightning.data.images import find_images
from fgvc_lightning.errors import UserError
from fgvc_lightning.machine import usable_cores

# A photo, a folder of them, or several of either.
Photos = str | Path | Iterable[str | Path]
OnError = Callable[[UserError], object] | None


class PhotoBatch(NamedTuple):
    paths: list[Path]
    images: Tensor  # (B, 3, H, W) uint8, channels last in memory as the loaders give.


def each_photo(photos: Photos) -> Iterator[Path]:
    for source in [photos] if isinstance(photos, str | os.PathLike) else photos:
        yield from find_images(source)


def decoded_batches(
    paths: Iterable[Path],
    decode: Callable[[Path], Tensor],
    batch_size: int,
    on_error: OnError = None,
) -> Iterator[PhotoBatch]:
    """Yield the photos in order. An unreadable one raises, or goes to `on_error`."""
    decoded = _decoded(paths, decode, 2 * batch_size, on_error)
    while batch := list(islice(decoded, batch_size)):
        rows = torch.stack([pixels.permute(1, 2, 0) for _, pixels in batch])
        yield PhotoBatch([path for path, _ in batch], rows.permute(0, 3, 1, 2))


def _decoded(
    paths: Iterable[Path],
    decode: Callable[[Path], Tensor],
    ahead: int,
    on_error: OnError,
) -> Iterator[tuple[Path, Tensor]]:
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    jobs = ((path, pool.submit(decode, path)) for path in paths)
    pending: deque[tuple[Path, Future[Tensor]]] = deque()
    try:
        pending.extend(islice(jobs, ahead))
        while pending:
            pending.extend(islice(jobs, 1))
            path, job = pending.popleft()
            try:
                yield path, job.result()
            except UserError as error:
                if on_error is None:
                    raise
                on_error(error)
    finally:
        pool.shutdown(cancel_futures=True)
