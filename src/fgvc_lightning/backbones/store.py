"""A frozen backbone's stages on disk, so that epochs and runs share one pass.

An entry is named by the weights, the code, the arithmetic and the crop's own pixels,
so it can only ever stand in for the same computation.
"""

import os
import shutil
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path

import timm
import torch
import xxhash
from torch import Tensor, nn

from fgvc_lightning.cache_entries import CHECKSUM_BYTES, read_entry, write_entry
from fgvc_lightning.locks import locked
from fgvc_lightning.machine import usable_cores

MAX_BYTES = 20_000_000_000
_MOST_PARTS, _LONGEST_WAIT = 4, 60


class StageStore:
    """Remembers `compute(images)` for each image. A full or failing disk costs time.

    Args:
        cache: The cache folder.
        backbone: Holds the weights, which must not change once the store is read.
        description: Whatever else decides the stages.
        shapes: Each stage's tokens and channels.
        memory: Bytes that may be kept in memory once the disk has no room.
    """

    def __init__(
        self,
        cache: Path,
        backbone: nn.Module,
        description: str,
        shapes: list[tuple[int, int]],
        memory: int = 0,
    ) -> None:
        self.folder = cache / "stages-v2"
        self.backbone, self.description, self.shapes = backbone, description, shapes
        self._memory_room = memory
        self._overflow: dict[Path, list[bytes]] = {}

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

        def missing(photos: Iterable[int]) -> list[int]:
            return [i for i in photos if not self._read(entries[i], rows[i])]

        for part in self._claims(missing(range(len(crops))), entries, images.is_cpu):
            if part := missing(part):  # Another run may have stored them meanwhile.
                for stage, fresh in zip(stages, compute(images[part]), strict=True):
                    stage[part] = fresh.cpu()
                for i in part:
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

    def _claims(
        self, photos: list[int], entries: list[Path], on_cpu: bool
    ) -> Iterator[list[int]]:
        """Runs side by side meet the same batch, so each takes the free parts first."""
        runs = min(usable_cores() // torch.get_num_threads(), _MOST_PARTS)
        if not (photos and on_cpu and runs > 1) or self._overflow:
            yield photos
            return
        taken = []
        for part in range(runs):
            own = [i for i in photos if i % runs == part]
            lock = (
                self.folder.parent
                / "stage-locks"
                / entries[part % len(entries)].name[:2]
            )
            if own and not (yield from _holding(lock, own, 0)):
                taken.append((lock, own))
        for lock, own in taken:
            if not (yield from _holding(lock, own, _LONGEST_WAIT)):
                yield own

    def _read(self, entry: Path, parts: list[memoryview]) -> bool:
        if kept := self._overflow.get(entry):
            for part, content in zip(parts, kept, strict=True):
                part[:] = content
            return True
        sound = read_entry(entry, parts)
        if sound:
            with suppress(OSError):
                os.utime(entry)
        return sound

    def _write(self, entry: Path, parts: list[memoryview]) -> None:
        size = sum(map(len, parts)) + CHECKSUM_BYTES
        with suppress(OSError):
            self._room -= size
            if self._room >= 0:
                return write_entry(entry, parts)
        if self._memory_room >= size:
            self._memory_room -= size
            self._overflow[entry] = list(map(bytes, parts))


def _holding(
    lock: Path, photos: list[int], seconds: float
) -> Generator[list[int], None, bool]:
    """Yield the photos while holding the lock, and say whether it could be had."""
    with ExitStack() as held:
        try:
            lock.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(locked(lock, seconds))
        except OSError:  # A timeout is one.
            return False
        yield photos
    return True


def _digest(text: str, *tensors: Tensor) -> str:
    digest = xxhash.xxh3_128(text.encode())
    for tensor in tensors:
        digest.update(_bytes(tensor.cpu().contiguous()))
    return digest.hexdigest()


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.view(-1).view(torch.uint8).numpy().data
