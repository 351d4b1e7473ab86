"""Cache files that end in a checksum, so that a damaged one counts as absent."""

import json
import os
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

CHECKSUM_BYTES = 8


def write_entry(path: Path, parts: list[memoryview], partial: str = "") -> None:
    """Replace an entry in one step. A lone writer may name the `partial` suffix."""
    unfinished = path.with_name(f"{path.name}.{partial or uuid.uuid4().hex}")
    try:
        with unfinished.open("wb") as file:
            file.writelines([*parts, _checksum(path.name, parts)])
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


def read_entry(path: str | Path, parts: list[memoryview]) -> bool:
    """Fill `parts` from an entry, and say whether it was there and sound."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            whole = all(file.readinto(part) == len(part) for part in parts)
            stored = file.read(CHECKSUM_BYTES + 1)
    except OSError:
        return False
    return whole and stored == _checksum(os.path.basename(path), parts)  # noqa: PTH119


def remember(path: Path, value: Any) -> None:
    """Store plain data, if the disk allows. Forgetting only costs time."""
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_entry(path, [memoryview(json.dumps(value).encode())])


def recall(path: Path, default: Any = None) -> Any:
    """What `remember` stored, or else `default`."""
    with suppress(OSError, ValueError):
        content = bytearray(path.stat().st_size - CHECKSUM_BYTES)
        if read_entry(path, [memoryview(content)]):
            return json.loads(content)
    return default


def _checksum(name: str, parts: Iterable[memoryview]) -> bytes:
    # The checksum covers the name, so one entry cannot pass for another.
    digest = xxhash.xxh3_64(name.encode())
    for part in parts:
        digest.update(part)
    return digest.digest()
