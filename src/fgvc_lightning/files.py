"""Whole-or-nothing writes, and the CSV and YAML dialects that the package uses."""

import csv
import os
import re
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fgvc_lightning import ownership
from fgvc_lightning.errors import UserError, require

# Text that a spreadsheet would run. Leading quotes count, so the escape reverses.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


@contextmanager
def replacing(path: Path, owner: str | None = None) -> Iterator[Path]:
    """Yield a sibling of `path` to write; it replaces `path` only if all went well.

    Any file whose name a user might also give to one of theirs needs an `owner`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        if owner:
            ownership.claim(owner, [path])
            ownership.enter(owner, path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path) -> None:
    """Remove what `replacing` left when its process was killed."""
    for path in folder.glob(f".partial-{'[0-9a-f]' * 12}.*"):
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str, owner: str | None = None) -> None:
    """Replace `path` with UTF-8 `text`."""
    with replacing(path, owner) as partial:
        partial.write_text(text, encoding="utf-8")


def write_csv(
    path: Path,
    header: Sequence[str],
    rows: Iterable[Sequence[Any]],
    owner: str | None = None,
) -> None:
    """Stream `rows` to `path`, with a quote before text that looks like a formula."""
    with (
        replacing(path, owner) as partial,
        partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as f,
    ):
        writer = csv.writer(f)
        writer.writerow(map(_escape, header))
        writer.writerows(map(_escape, row) for row in rows)


def read_csv(path: Path) -> list[dict[str, str]]:
    """Read back what `write_csv` wrote, every value as text."""
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as f:
        header, *rows = ([unescape(cell) for cell in row] for row in csv.reader(f))
    return [dict(zip(header, row, strict=True)) for row in rows]


def _escape(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape(cell: str) -> str:
    """Undo the quote that `write_csv` puts before a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def require_sound_zip(path: Path) -> None:
    """Check the CRCs of a torch file, as torch does not. Other formats have none."""
    status = path.stat()
    require(
        _is_sound(path.absolute(), status.st_size, status.st_ctime_ns),
        f"{path} is damaged: it fails its own checksums. Restore it, or train again",
    )


@lru_cache(maxsize=8)
def _is_sound(path: Path, *_version: int) -> bool:
    if not zipfile.is_zipfile(path):
        return True
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except Exception:  # A damaged header fails in many ways.
        return False


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML 1.2 mapping, in which `5e-4` is a number and `no` is text."""
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return content
