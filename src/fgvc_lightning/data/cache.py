"""Resized photos on disk: one file of raw pixels each, named by the photo's content."""

import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fgvc_lightning.cache_entries import CHECKSUM_BYTES, read_entry, write_entry
from fgvc_lightning.code_version import version
from fgvc_lightning.data.file_hashes import in_threads
from fgvc_lightning.data.transforms import Resizing
from fgvc_lightning.errors import require
from fgvc_lightning.locks import locked

SPARE_BYTES = 200_000_000


class PixelCache:
    """Gives what `resizing` makes of a photo without decoding it again."""

    def __init__(self, cache: Path, resizing: Resizing) -> None:
        name = f"{resizing.resize_size}-{resizing.decoder}-{version('pixels')}"
        self.folder, self.resizing = cache / "resized-v2" / name, resizing
        self.entry_bytes = 3 * resizing.resize_size**2 + CHECKSUM_BYTES

    def fill(self, files: Sequence[str], digests: Sequence[str]) -> None:
        """Store the photos that are not stored yet. Writers take turns."""
        entries = map(self._entry, files, digests)
        missing = self._missing(dict(zip(entries, files, strict=True)))
        if not missing:
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with locked(self.folder / "lock"):
            missing = self._missing(missing)
            needed = len(missing) * self.entry_bytes + SPARE_BYTES
            free = shutil.disk_usage(self.folder).free
            require(
                needed <= free,
                f"the image cache needs {needed / 1e9:.1f} GB and {self.folder} has "
                f"{free / 1e9:.1f} GB free; set --data.cache_dir, or "
                "--data.cache false",
            )

            def write(entry: str) -> None:
                # The suffix is fixed, so the next writer reuses what a killed one left.
                _write(entry, self.resizing(missing[entry]), "partial")

            for _ in in_threads(write, list(missing), "caching"):
                pass

    def read(self, file: str, digest: str) -> Tensor:
        """Return the stored pixels. An entry that is gone or damaged is made again."""
        entry, side = self._entry(file, digest), self.resizing.resize_size
        stored = np.empty(3 * side**2, np.uint8)
        if read_entry(entry, [stored.data]):
            return torch.from_numpy(stored).view(side, side, 3).permute(2, 0, 1)
        pixels = self.resizing(file)
        with suppress(OSError):
            _write(entry, pixels)
        return pixels

    def _entry(self, file: str, digest: str) -> str:
        return f"{self.folder}/{digest}-{self.resizing.banner(file)}"

    def _missing(self, files: dict[str, str]) -> dict[str, str]:
        return {entry: file for entry, file in files.items() if not self._holds(entry)}

    def _holds(self, entry: str) -> bool:
        try:
            return os.stat(entry).st_size == self.entry_bytes  # noqa: PTH116
        except OSError:
            return False


def _write(entry: str, pixels: Tensor, partial: str = "") -> None:
    write_entry(Path(entry), [pixels.permute(1, 2, 0).numpy().ravel().data], partial)
