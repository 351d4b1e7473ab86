"""Turns any number of photos into batches, decoding a little ahead of the model."""

import io
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from fgvc_lightning.data.decoding import upright_rgb
from fgvc_lightning.data.images import find_images
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.machine import usable_cores

Picture = Image.Image | np.ndarray | Tensor
# A photo, a folder of them, or several of either.
Photos = str | Path | Picture | Iterable[str | Path | Picture]
OnError = Callable[[UserError], object] | None


class PhotoBatch(NamedTuple):
    paths: list[Any]  # Each a Path, or None for a picture in memory.
    images: Tensor  # (B, 3, H, W) uint8, channels last in memory as the loaders give.


def each_photo(photos: Photos) -> Iterator[Any]:
    """Yield paths and pictures. A picture is copied, as its owner may reuse it."""
    if isinstance(photos, str | os.PathLike):
        yield from find_images(photos)
    elif isinstance(photos, Image.Image):
        yield photos.copy()
    elif isinstance(photos, np.ndarray | Tensor) and photos.ndim in (2, 3):
        yield np.array(photos.detach().cpu() if isinstance(photos, Tensor) else photos)
    else:
        require(
            isinstance(photos, Iterable)
            and not isinstance(photos, bytes | io.IOBase)
            and getattr(photos, "ndim", 1),
            f"a photo is a path, a PIL image or an array, not {type(photos).__name__}",
        )
        for source in photos:
            yield from each_photo(source)


def as_photo(picture: Picture, decoder: int) -> np.ndarray:
    """The uint8 `(H, W, 3)` pixels that the picture's file would give."""
    if not isinstance(picture, Image.Image):
        pixels = np.asarray(picture)
        shape, channels = pixels.shape, (1, 3, 4)
        if pixels.ndim == 3 and shape[-1] not in channels:
            pixels = pixels.transpose(1, 2, 0)
        require(
            pixels.size and (pixels.ndim == 2 or pixels.shape[-1] in channels),
            f"a photo's array is (H, W), (H, W, 3) or (3, H, W), got {shape}",
        )
        if pixels.dtype != np.uint8:
            low, high = pixels.min(), pixels.max()
            require(
                pixels.dtype.kind == "f" and low >= 0 and high <= 1,
                "a photo's array holds uint8, or floats from 0 to 1; got "
                f"{pixels.dtype} from {low:.3g} to {high:.3g}",
            )
            pixels = (255 * pixels).round().astype(np.uint8)
        grey = pixels.ndim == 3 and pixels.shape[-1] == 1
        picture = Image.fromarray(pixels[..., 0] if grey else pixels)
    return np.array(upright_rgb(picture.copy(), decoder))


def decoded_batches(
    paths: Iterable[Any],
    decode: Callable[[Any], Tensor],
    batch_size: int,
    on_error: OnError = None,
) -> Iterator[PhotoBatch]:
    """Yield the photos in order. An unreadable one raises, or goes to `on_error`."""
    decoded = _decoded(paths, decode, 2 * batch_size, on_error)
    while batch := list(islice(decoded, batch_size)):
        rows = torch.stack([pixels.permute(1, 2, 0) for _, pixels in batch])
        yield PhotoBatch([path for path, _ in batch], rows.permute(0, 3, 1, 2))


def _decoded(
    paths: Iterable[Any],
    decode: Callable[[Any], Tensor],
    ahead: int,
    on_error: OnError,
) -> Iterator[tuple[Path | None, Tensor]]:
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    jobs = ((path, pool.submit(decode, path)) for path in paths)
    pending: deque[tuple[Any, Future[Tensor]]] = deque()
    try:
        pending.extend(islice(jobs, ahead))
        while pending:
            pending.extend(islice(jobs, 1))
            path, job = pending.popleft()
            try:
                yield path if isinstance(path, Path) else None, job.result()
            except UserError as error:
                if on_error is None:
                    raise
                on_error(error)
    finally:
        pool.shutdown(cancel_futures=True)
