"""Whole-or-nothing writes, and the CSV and YAML dialects that the package uses."""

import csv
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from fgvc_lightning.errors import UserError

# Text that a spreadsheet would run. Leading quotes count, so the escape reverses.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)[=+\-@\t\r]")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a sibling of `path` to write; it replaces `path` only if all went well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Replace `path` with UTF-8 `text`."""
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Stream `rows` to `path`, with a quote before text that looks like a formula."""
    with (
        replacing(path) as partial,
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


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML 1.2 mapping, in which `5e-4` is a number and `no` is text."""
    try:
        content = YAML(typ="safe", pure=True).load(path.read_bytes())
    except (OSError, YAMLError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines")
    return content
