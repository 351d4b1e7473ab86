"""A sweep's summary as Markdown, CSV and LaTeX."""

import re
from dataclasses import dataclass

from tabulate import tabulate

from fgvc_lightning.ablation.spec import COLUMNS
from fgvc_lightning.files import write_csv, write_text
from fgvc_lightning.ownership import SWEEP
from fgvc_lightning.report import latex, wording
from fgvc_lightning.report.summary import Cell, Summary

# A grid with more columns than this gets one row a cell.
MAX_GRID_COLUMNS = 6
# What Markdown would read as markup. An underscore inside a word is not.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class Layout:
    """A table as plain text, ready to be escaped for any format."""

    header: list[str]
    rows: list[list[str]]
    legend: str


def layout(summary: Summary) -> Layout:
    """Two axes make a grid, as in the papers; anything else has one row a cell."""
    axes, manifest = summary.axes, summary.manifest
    seeds = len(manifest.seeds)
    legend = f"Test {summary.metric} in percent"
    legend += (
        f": mean ± 95% interval over {seeds} seeds." if seeds > 1 else ", one seed."
    )
    if any(cell.comparison and cell.comparison.differs for cell in summary.cells):
        legend += f" † marks a cell that differs from {wording.reference(summary)}."
    if (
        len(axes) == 2
        and not manifest.search
        and not any(cell.against or cell.tuned for cell in summary.cells)
        and len(axes[1].levels) <= MAX_GRID_COLUMNS
    ):
        width = len(axes[1].levels)
        texts = [_grid_text(cell) for cell in summary.cells]
        rows = [
            [level, *texts[row * width : (row + 1) * width]]
            for row, level in enumerate(axes[0].levels)
        ]
        columns = [f"{axes[1].label} = {level}" for level in axes[1].levels]
        return Layout([axes[0].label, *columns], rows, legend)
    cells = [
        cell for cell in summary.cells if manifest.search or cell.status != "skipped"
    ]
    shown = [(axis.label, [cell.at[axis.name] for cell in cells]) for axis in axes]
    optional = [
        (manifest.spec.get("tune", {}).get("key"), [cell.tuned for cell in cells]),
        ("validation", [_number(cell.validation) for cell in cells]),
        ("test", [_score(cell) for cell in cells]),
        (
            f"against {wording.reference(summary)}",
            [_difference(cell) for cell in cells],
        ),
        ("paper", [_number(cell.paper) for cell in cells]),
    ]
    shown += [(name, column) for name, column in optional if any(column)]
    rows = [list(row) for row in zip(*(column for _, column in shown), strict=True)]
    return Layout([name for name, _ in shown], rows, legend)


def markdown(summary: Summary) -> str:
    table, manifest = layout(summary), summary.manifest
    body = tabulate(
        [[_plain(text) for text in row] for row in table.rows],
        [_plain(text) for text in table.header],
        tablefmt="github",
        disable_numparse=True,
    )
    notes = "\n".join(f"- {_plain(note)}" for note in (table.legend, *summary.notes))
    command = "\n".join(f"    {line}" for line in manifest.command.splitlines())
    parts = (f"# {_plain(title(summary))}", body, _plain(summary.verdict), notes)
    return "\n\n".join(filter(None, (*parts, f"To reproduce:\n\n{command}\n")))


def title(summary: Summary) -> str:
    manifest = summary.manifest
    return manifest.title + " (demo)" * (manifest.preset == "demo")


def write_tables(summary: Summary) -> None:
    """Write table.md, table.csv and table.tex into the sweep's folder."""
    write_text(summary.folder / "table.md", markdown(summary), SWEEP)
    cells = [cell for cell in summary.cells if cell.status != "skipped"]
    header = [*(axis.name for axis in summary.axes), *COLUMNS]
    write_csv(summary.folder / "table.csv", header, map(_csv_row, cells), SWEEP)
    table = layout(summary)
    notes = [table.legend, summary.verdict, *summary.notes]
    text = latex.table(title(summary), table.header, table.rows, notes)
    write_text(summary.folder / "table.tex", text, SWEEP)


def _csv_row(cell: Cell) -> list[object]:
    interval, comparison = cell.interval, cell.comparison
    low, high = interval.bounds if interval and interval.bounds else (None, None)
    tested = comparison if comparison and comparison.seeds > 1 else None
    values = [
        *(len(cell.runs), interval and interval.mean, low, high, cell.paper),
        comparison and comparison.difference,
        *((tested.margin, tested.differs) if tested else (None, None)),
        cell.validation,
        f"{cell.status}: {cell.reason}" if cell.reason else cell.status,
    ]
    rounded = (round(v, 4) + 0.0 if isinstance(v, float) else v for v in values)
    return [*cell.at.values(), *rounded]


def _score(cell: Cell) -> str:
    if cell.interval is None:
        words = {"skipped": "–", "tried": "", "pruned": f"pruned {cell.reason}"}
        return words.get(cell.status, cell.status)
    text = _number(cell.interval.mean)
    if cell.interval.margin is not None:
        text += f" ± {cell.interval.margin:.2f}"
    if cell.status != "done":
        text += f" ({len(cell.runs)} of {len(cell.folders)} seeds, {cell.status})"
    return text + " †" * bool(cell.comparison and cell.comparison.differs)


def _grid_text(cell: Cell) -> str:
    remarks = ["default"] * cell.is_default
    if cell.paper is not None:
        remarks.append(f"paper {_number(cell.paper)}")
    return _score(cell) + (f" ({', '.join(remarks)})" if remarks else "")


def _difference(cell: Cell) -> str:
    found = cell.comparison
    if found is None:
        return "default" * cell.is_default
    margin = f" ± {found.margin:.2f}" if found.seeds > 1 else ""
    against = f" (against {cell.against})" if cell.against else ""
    return f"{round(found.difference, 2) + 0.0:+.2f}{margin}{against}"


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
