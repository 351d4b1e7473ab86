"""Resized photos on disk: one file of raw pixels each, named by the photo's content."""

import mmap
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import torch
from filelock import FileLock
from torch import Tensor

from fgvc_lightning.data.memory import in_threads
from fgvc_lightning.data.transforms import resized_pixels
from fgvc_lightning.errors import require

SPARE_BYTES = 200_000_000


class PixelCache:
    """Gives `resized_pixels` of a photo without decoding it again."""

    def __init__(self, cache: Path, resize_size: int, crop_bottom: int) -> None:
        self.folder = cache / "resized-v1" / f"{resize_size}-{crop_bottom}"
        self.resize_size = resize_size
        self.crop_bottom = crop_bottom
        self.entry_bytes = 3 * resize_size**2

    def fill(self, files: Sequence[str], digests: Sequence[str]) -> None:
        """Store the photos that are not stored yet. Writers take turns."""
        missing = self._missing(dict(zip(digests, files, strict=True)))
        if not missing:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            missing = self._missing(missing)
            needed = len(missing) * self.entry_bytes + SPARE_BYTES
            free = shutil.disk_usage(self.folder).free
            require(
                needed <= free,
                f"the image cache needs {needed / 1e9:.1f} GB and {self.folder} has "
                f"{free / 1e9:.1f} GB free; set --data.cache_dir, or "
                "--data.cache false",
            )
            for _ in in_threads(self._write, list(missing.items()), "caching"):
                pass

    def read(self, file: str, digest: str) -> Tensor:
        """Return the stored pixels, or decode `file` if the cache has been cleared."""
        try:
            with open(self._entry(digest), "rb", buffering=0) as entry:  # noqa: PTH123
                raw = mmap.mmap(entry.fileno(), self.entry_bytes, mmap.MAP_PRIVATE)
        except (OSError, ValueError):
            return resized_pixels(file, self.resize_size, self.crop_bottom)
        pixels = torch.frombuffer(raw, dtype=torch.uint8)
        return pixels.view(self.resize_size, self.resize_size, 3).permute(2, 0, 1)

    def _entry(self, digest: str) -> str:
        return f"{self.folder}/{digest}"

    def _missing(self, files: dict[str, str]) -> dict[str, str]:
        return {key: file for key, file in files.items() if not self._holds(key)}

    def _holds(self, digest: str) -> bool:
        try:
            return os.stat(self._entry(digest)).st_size == self.entry_bytes  # noqa: PTH116
        except OSError:
            return False

    def _write(self, job: tuple[str, str]) -> None:
        digest, file = job
        pixels = resized_pixels(file, self.resize_size, self.crop_bottom)
        # The name is fixed, so the next writer reuses what a killed one left.
        partial = self.folder / f"{digest}.partial"
        partial.write_bytes(pixels.permute(1, 2, 0).contiguous().numpy().data)
        partial.replace(self._entry(digest))
