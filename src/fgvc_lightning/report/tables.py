"""A sweep's summary for the terminal, and as Markdown, CSV and LaTeX."""

import re
import textwrap

from tabulate import tabulate

from fgvc_lightning.ablation.spec import COLUMNS, LATER_COLUMNS
from fgvc_lightning.files import write_csv, write_text
from fgvc_lightning.ownership import SWEEP
from fgvc_lightning.report import latex, layout
from fgvc_lightning.report.layout import Layout
from fgvc_lightning.report.results import Cell, Effect, Summary

TERMINAL_WIDTH = 100
# What Markdown would read as markup. An underscore inside a word is not.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


def title(summary: Summary) -> str:
    manifest = summary.manifest
    return f"{manifest.title} (demo)" if manifest.preset == "demo" else manifest.title


def terminal(summary: Summary) -> str:
    parts = [wrap(title(summary))]
    for table in filter(None, (layout.ours(summary), layout.published(summary))):
        parts.append(f"{_fitted(table)}\n{wrap(table.legend)}")
    parts += map(wrap, summary.verdict.splitlines())
    parts.append("\n".join(wrap(f"- {note}", "  ") for note in summary.notes))
    return "\n\n".join(filter(None, parts))


def wrap(text: str, indent: str = "") -> str:
    return textwrap.fill(
        text, TERMINAL_WIDTH, subsequent_indent=indent, break_on_hyphens=False
    )


def markdown(summary: Summary) -> str:
    parts = [f"# {_plain(title(summary))}"]
    for table in filter(None, (layout.ours(summary), layout.published(summary))):
        rows = [[_plain(text) for text in row] for row in table.rows]
        header = [_plain(text) for text in table.header]
        parts += [
            tabulate(rows, header, "github", disable_numparse=True),
            _plain(table.legend),
        ]
    parts += map(_plain, summary.verdict.splitlines())
    parts.append("\n".join(f"- {_plain(note)}" for note in summary.notes))
    command = textwrap.indent(summary.manifest.command, "    ")
    return "\n\n".join(filter(None, (*parts, f"To reproduce:\n\n{command}\n")))


def write_tables(summary: Summary) -> None:
    """Write table.md, table.csv, table.tex and effects.csv into the sweep's folder."""
    folder, names = summary.folder, [axis.name for axis in summary.axes]
    write_text(folder / "table.md", markdown(summary), SWEEP)
    rows = (_cell_row(cell) for cell in summary.cells if cell.status != "skipped")
    later = [f"{name}_" if name in names else name for name in LATER_COLUMNS]
    write_csv(folder / "table.csv", [*names, *COLUMNS, *later], rows, SWEEP)
    header = ("effect", "estimate", "margin", "verdict")
    write_csv(folder / "effects.csv", header, map(_effect_row, summary.effects), SWEEP)
    name = summary.manifest.name
    table = layout.ours(summary, brief=True)
    if not latex.fits_a_column(table):
        table = layout.ours(summary, brief=True, differences=False)
    text = latex.table(title(summary), name, table)
    if published := layout.published(summary):
        text += "\n" + latex.table(
            summary.manifest.title, f"{name}-published", published
        )
    write_text(folder / "table.tex", text, SWEEP)


def _cell_row(cell: Cell) -> list[object]:
    interval, comparison = cell.interval, cell.comparison
    low, high = interval.bounds if interval and interval.bounds else (None, None)
    tested = comparison if comparison and comparison.seeds > 1 else None
    values = [
        *(len(cell.runs), interval and interval.mean, low, high, cell.paper),
        comparison and comparison.difference,
        *((tested.margin, tested.differs) if tested else (None, None)),
        cell.validation,
        f"{cell.status}: {cell.reason}" if cell.reason else cell.status,
        *(cell.paired and cell.paired.margin, cell.parameters, cell.gmac),
        cell.runs[0].metric.name if cell.runs else None,
    ]
    return [*cell.at.values(), *map(_rounded, values)]


def _effect_row(effect: Effect) -> list[object]:
    found = effect.comparison
    margin = _rounded(found.margin) if found.seeds > 1 else None
    return [effect.name, _rounded(found.difference), margin, effect.verdict]


def _rounded(value: object) -> object:
    if not isinstance(value, float):
        return value
    return (
        round(value, 4) + 0.0
        if abs(value) > 0.01
        else float(f"{round(value, 12):.4g}") + 0.0
    )


def _fitted(table: Layout) -> str:
    """The table with its widest columns wrapped until it fits the terminal."""
    lines = [
        [" ".join(text.split()) for text in row] for row in (table.header, *table.rows)
    ]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    fits = (
        limit
        for limit in range(TERMINAL_WIDTH, 1, -1)
        if sum(min(width, limit) + 4 for width in widths) <= TERMINAL_WIDTH + 2
    )
    limit = next(fits, 1)
    header, *rows = ([textwrap.fill(text, limit) for text in row] for row in lines)
    return tabulate(rows, header, disable_numparse=True)


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
