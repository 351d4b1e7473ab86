"""List files and CSV tables, as people and spreadsheets save them."""

import csv
import io
import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fgvc_lightning.data.images import SUFFIXES
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import unescape

HEADER_WITHIN = 30  # Lines, to leave room for a title.
_NOT_TEXT = {
    (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".rar"): (
        "an archive; unpack it, and give what it holds"
    ),
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"): (
        "a spreadsheet; save its sheet as CSV, and give that file"
    ),
    (".parquet", ".arrow", ".h5", ".hdf5", ".npz", ".npy", ".mat", ".json", ".pkl"): (
        "not a CSV file; give a folder of photos, or a CSV file of paths and labels"
    ),
    SUFFIXES: "one photo; give the folder of the dataset",
}


def read_lines(path: Path) -> io.StringIO:
    """Open Unicode text with any line ends. Other encodings could only be guessed."""
    try:
        refuse_non_text(path)
        raw = path.read_bytes()
        return io.StringIO(raw.decode(json.detect_encoding(raw)), newline=None)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as (CSV) UTF-8") from error


def refuse_non_text(path: Path) -> None:
    """Say what to do with the other files that people take for a dataset."""
    for suffixes, advice in _NOT_TEXT.items():
        require(not path.name.lower().endswith(suffixes), f"{path} is {advice}")
    with path.open("rb") as file:
        require(
            file.read(4) != b"PK\x03\x04",
            f"{path} is a zip archive or a workbook; unpack it, or save it as CSV",
        )


class Pairs(dict[str, str]):
    """The `id value` lines of a list file, which a missing id's error names."""

    def __init__(self, path: Path) -> None:
        self.path = path
        for number, line in enumerate(read_lines(path), 1):
            if fields := line.split(None, 1):
                if len(fields) < 2 or fields[0] in self:
                    raise UserError(
                        f"{path}, line {number}: expected a new id, a space and a "
                        f"value, got {line.strip()[:80]!r}"
                    )
                self[fields[0]] = fields[1].rstrip()
        require(self, f"{path} is empty")

    def __missing__(self, key: str) -> str:
        raise UserError(f"{self.path} has no line for {key!r}")

    def four_numbers(self, key: str) -> tuple[float, float, float, float]:
        text = self[key]
        try:
            first, second, third, fourth = map(float, text.split())
        except ValueError as error:
            message = f"{self.path}: expected four numbers for {key}, got {text!r}"
            raise UserError(message) from error
        return first, second, third, fourth


class NoHeaderError(UserError):
    """The file lacks the columns that were asked for."""


@dataclass
class Table:
    """A table's text, by column."""

    path: Path
    headings: list[str]
    columns: list[Sequence[str]]
    lines: list[int]  # Where each row stands in the file.

    def find(self, choices: Iterable[str]) -> list[int]:
        """The columns that have one of these headings, in the order of `choices`."""
        keys = list(map(heading_key, self.headings))
        wanted = dict.fromkeys(map(heading_key, choices))
        return [i for choice in wanted for i, key in enumerate(keys) if key == choice]

    def error(self, row: int, problem: str) -> UserError:
        return UserError(f"{self.path}, line {self.lines[row]}: {problem}")


def heading_key(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.lower()))


def read_table(path: Path, wanted: Sequence[Collection[str]], needs: str) -> Table:
    """Read JSON lines, or a CSV file separated by commas, semicolons, tabs or bars.

    Args:
        path: The file.
        wanted: For each column that marks the header, the headings that it may have.
            Only the first must be there.
        needs: Those columns, in words.
    """
    text = read_lines(path)
    if path.suffix.lower() == ".jsonl":
        return _read_json_lines(path, text)
    keys = [set(map(heading_key, choices)) for choices in wanted]
    headers = []
    for skipped, line in enumerate(islice(text, HEADER_WITHIN), 1):
        for separator in ",;\t|":
            cells = next(
                csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True)
            )
            found = [not key.isdisjoint(map(heading_key, cells)) for key in keys]
            if found[0] and len(cells) > 1:
                headers.append((-sum(found), skipped, separator, cells))
    if not headers:
        raise NoHeaderError(f"{path} needs a header row that names {needs}")
    _, skipped, separator, headings = min(headers)
    text.seek(0)
    reader = csv.reader(
        islice(text, skipped, None),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    rows, lines, width = [], [], len(headings)
    try:
        for row in reader:
            cells = [unescape(cell.strip()) for cell in row] + [""] * (width - len(row))
            if any(cells[width:]):
                raise csv.Error(f"too many values; quote text that has {separator!r}")
            if any(cells):
                rows.append(cells[:width])
                lines.append(skipped + reader.line_num)
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + reader.line_num}: {error}") from error
    columns: list[Sequence[str]] = [*zip(*rows, strict=True)] or [()] * width
    return Table(
        path, [unescape(heading.strip()) for heading in headings], columns, lines
    )


def _read_json_lines(path: Path, text: io.StringIO) -> Table:
    rows = {}
    for number, line in enumerate(text, 1):
        try:
            if line.strip():
                rows[number] = dict(json.loads(line))
        except (ValueError, TypeError) as error:
            raise UserError(f"{path}, line {number}: not a JSON object") from error
    headings = list({key: None for row in rows.values() for key in row})
    columns: list[Sequence[str]] = [
        ["" if row.get(key) is None else str(row[key]).strip() for row in rows.values()]
        for key in headings
    ]
    return Table(path, headings, columns, list(rows))
