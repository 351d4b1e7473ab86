"""List files and CSV tables, as people and spreadsheets save them."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from fgvc_lightning.errors import UserError, require
from fgvc_lightning.files import unescape

HEADER_WITHIN = 30  # Lines, to leave room for a title.


def read_lines(path: Path) -> io.StringIO:
    """Open Unicode text with any line ends. Other encodings could only be guessed."""
    try:
        raw = path.read_bytes()
        return io.StringIO(raw.decode(json.detect_encoding(raw)), newline=None)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text; save it as (CSV) UTF-8") from error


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


def read_table(
    path: Path, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row's line number and text, for the `columns` that the file has.

    Args:
        path: A CSV file, separated by commas, semicolons, tabs or bars.
        columns: For each column, the headings that it may have, best first.
        required: The columns that must be there, and filled in every row.
    """
    lines = read_lines(path)
    for skipped, line in enumerate(islice(lines, HEADER_WITHIN), 1):  # noqa: B007
        if header := _header(line, columns, required):
            break
    else:
        wanted = " and ".join(f"`{column}`" for column in required)
        raise UserError(f"{path} needs a header row that names the columns {wanted}")
    separator, width, places = header
    rows = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row] + [""] * (width - len(row))
            if not any(cells):
                continue
            if any(cells[width:]):
                raise csv.Error(f"too many values; quote text that has {separator!r}")
            values = {name: unescape(cells[place]) for name, place in places.items()}
            if empty := [name for name in required if not values[name]]:
                raise csv.Error(f"the {empty[0]} is empty")
            yield skipped + rows.line_num, values
    except csv.Error as error:
        raise UserError(f"{path}, line {skipped + rows.line_num}: {error}") from error


def _header(
    line: str, columns: Mapping[str, Sequence[str]], required: Collection[str]
) -> tuple[str, int, dict[str, int]] | None:
    """If `line` is the header, give its separator, width and each column's place."""
    for separator in ",;\t|":
        cells = next(
            csv.reader([line[:65536]], delimiter=separator, skipinitialspace=True)
        )
        headings = ["".join(filter(str.isalnum, cell.lower())) for cell in cells]
        places = {
            column: headings.index(heading)
            for column, choices in columns.items()
            for heading in reversed(choices)
            if heading in headings
        }
        if all(column in places for column in required):
            return separator, len(cells), places
    return None
