"""A frozen backbone's stages on disk, so that epochs and runs share one pass.

An entry is named by the weights, the code, the arithmetic and the crop's own pixels,
so it can only ever stand in for the same computation.
"""

import hashlib
import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import timm
import torch
from torch import Tensor, nn

from fgvc_lightning.cache_entries import CHECKSUM_BYTES, read_entry, write_entry

MAX_BYTES = 20_000_000_000


class StageStore:
    """Remembers `compute(images)` for each image. A full or failing disk costs time.

    Args:
        cache: The cache folder.
        backbone: Holds the weights, which must not change once the store is read.
        description: Whatever else decides the stages.
        shapes: Each stage's tokens and channels.
    """

    def __init__(
        self,
        cache: Path,
        backbone: nn.Module,
        description: str,
        shapes: list[tuple[int, int]],
    ) -> None:
        self.folder = cache / "stages-v2"
        self.backbone, self.description, self.shapes = backbone, description, shapes

    def recall(
        self,
        images: Tensor,
        compute: Callable[[Tensor], list[Tensor]],
        dtype: torch.dtype,
        variant: str = "",
    ) -> list[Tensor]:
        """Return `(B, S, C)` stages of `dtype`, computing those that are not stored."""
        prefix = (
            f"{self._identity} {dtype} {images.device.type} {images.dtype}{variant}"
        )
        crops = images.permute(0, 2, 3, 1).cpu()
        entries = [self.folder / _digest(prefix, crop) for crop in crops]
        stages = [torch.empty(len(crops), *s, dtype=dtype) for s in self.shapes]
        rows = [[_bytes(stage[i]) for stage in stages] for i in range(len(crops))]
        missing = [i for i, entry in enumerate(entries) if not _read(entry, rows[i])]
        if missing:
            for stage, fresh in zip(stages, compute(images[missing]), strict=True):
                stage[missing] = fresh.cpu()
            for i in missing:
                with suppress(OSError):
                    self._write(entries[i], rows[i])
        return [stage.to(images.device) for stage in stages]

    @cached_property
    def _identity(self) -> str:
        versions = f"{self.description} {torch.__version__} {timm.__version__}"
        return _digest(versions, *self.backbone.state_dict().values())

    @cached_property
    def _room(self) -> int:
        """Bytes that this run may add, after dropping the least lately used."""
        self.folder.mkdir(parents=True, exist_ok=True)
        entries = []
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                entries.append(
                    (entry.stat().st_mtime, entry.stat().st_size, entry.path)
                )
        used = sum(size for _, size, _ in entries)
        limit = min(MAX_BYTES, (used + shutil.disk_usage(self.folder).free) // 2)
        for _, size, path in sorted(entries):
            if used <= limit // 2:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return limit - used

    def _write(self, entry: Path, parts: list[memoryview]) -> None:
        self._room -= sum(map(len, parts)) + CHECKSUM_BYTES
        if self._room >= 0:
            write_entry(entry, parts)


def _read(entry: Path, parts: list[memoryview]) -> bool:
    sound = read_entry(entry, parts)
    if sound:
        with suppress(OSError):
            os.utime(entry)
    return sound


def _digest(text: str, *tensors: Tensor) -> str:
    digest = hashlib.sha256(text.encode())
    for tensor in tensors:
        digest.update(_bytes(tensor.cpu().contiguous()))
    return digest.hexdigest()[:32]


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
