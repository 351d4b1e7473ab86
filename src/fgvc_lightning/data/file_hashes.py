"""Facts about files, worked out once and remembered until a file changes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import xxhash
from platformdirs import user_cache_path
from tqdm import tqdm

from fgvc_lightning import cache_entries
from fgvc_lightning.data.samples import preview_list
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

# A file this new could change again within one tick of its file system's clock.
SETTLED_NS = 2_000_000_000


def cache_folder(chosen: str | None = None) -> Path:
    """Return `chosen`, else $FGVC_CACHE_DIR, else the user's cache folder."""
    folder = chosen or os.environ.get("FGVC_CACHE_DIR")
    return Path(folder or user_cache_path("fgvc-lightning")).expanduser().absolute()


def in_threads(
    work: Callable[[Item], Result], items: Sequence[Item], doing: str
) -> Iterator[Result]:
    """Yield `work(item)` in order, with a progress bar if that takes a while."""
    chunks = [items[start : start + 16] for start in range(0, len(items), 16)]
    pool = ThreadPoolExecutor(min(8, usable_cores()))
    try:
        bar = tqdm(desc=doing, total=len(items), unit="photo", delay=2, mininterval=1)
        with bar:
            for results in pool.map(lambda chunk: list(map(work, chunk)), chunks):
                bar.update(len(results))
                yield from results
    finally:
        pool.shutdown(cancel_futures=True)


class FileHashes:
    """What is known about one dataset's files, kept in the cache folder."""

    def __init__(self, cache: Path, root: Path) -> None:
        require(
            not cache.resolve().is_relative_to(root.resolve()),
            f"the cache {cache} lies inside the dataset; set FGVC_CACHE_DIR or "
            "--data.cache_dir",
        )
        self.folder = cache / "known-v2" / text_digest(str(root))

    def digests(self, files: Sequence[str]) -> list[str]:
        """Return a hash of each file's content."""
        return self.recall("hashing", _file_digest, files)

    def once(self, facts: Iterable[Any], work: Callable[[], Result]) -> Result:
        """Return `work()`, plain data that these buffers decide, working only once."""
        digest = xxhash.xxh3_128()
        for fact in facts:
            digest.update(fact)
            digest.update(b"|")
        store = self.folder / f"once-{digest.hexdigest()}"
        if (result := cache_entries.recall(store)) is None:
            cache_entries.remember(store, result := work())
        return result

    def recall(
        self, doing: str, work: Callable[[str], Result], files: Sequence[str]
    ) -> list[Result]:
        """Return each `work(file)`, calling it only for new or changed files."""
        if not files:
            return []
        store = self.folder / doing
        known = cache_entries.recall(store, {})
        settled = time.time_ns() - SETTLED_NS
        stamps = dict(zip(files, _stamps(files), strict=True))
        new = [f for f in stamps if f not in known or known[f][:3] != stamps[f]]
        for file, fact in zip(new, in_threads(work, new, doing), strict=True):
            known[file] = [*stamps[file], fact]
        facts = [known[file][3] for file in files]
        unsettled = [file for file in new if stamps[file][2] > settled]
        if len(new) > len(unsettled):
            for file in unsettled:
                del known[file]
            cache_entries.remember(store, known)
        return facts


def _stamps(files: Sequence[str]) -> list[list[int]]:
    stamps, missing = [], []
    for file in files:
        try:
            status = os.stat(file)  # noqa: PTH116
            stamps.append([status.st_size, status.st_mtime_ns, status.st_ctime_ns])
        except (OSError, ValueError):
            missing.append(file)
    require(not missing, f"missing photos ({len(missing)}): {preview_list(missing, 3)}")
    return stamps


def _file_digest(file: str) -> str:
    try:
        with open(file, "rb", buffering=0) as content:  # noqa: PTH123
            digest = hashlib.sha256()
            while block := content.read(1 << 18):
                digest.update(block)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from error
    return digest.hexdigest()[:32]


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]
