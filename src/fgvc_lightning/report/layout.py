"""Arranges a sweep's cells as a table of plain text, for any format to escape."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fgvc_lightning.report import wording
from fgvc_lightning.report.results import Cell, Summary

# A grid with more columns than this gets one row a cell.
MAX_GRID_COLUMNS = 5

_Column = tuple[str, Callable[[Cell], str]]


@dataclass(frozen=True)
class Layout:
    header: list[str]
    rows: list[list[str]]
    legend: str
    labels: int = 1  # How many of the first columns name the row.


def ours(summary: Summary, *, brief: bool = False, differences: bool = True) -> Layout:
    """Our scores. `brief` leaves out the columns that a paper would not print."""
    manifest, cells, number = summary.manifest, summary.cells, summary.scoring.number
    seeds = len(manifest.seeds)
    legend = (
        f"Test {summary.metric}{' in percent' if summary.scoring.in_percent else ''}"
    )
    legend += f": mean ± 95% interval over {seeds} seeds" if seeds > 1 else ", one seed"
    paired = seeds > 1 and len(summary.runs) > seeds
    legend += ", without the luck that a seed's cells share." if paired else "."
    if any(cell.is_default for cell in cells):
        legend += " * marks the default."
    if any(found.differs for found in summary.comparisons):
        legend += f" † marks a cell that differs from {wording.reference(summary)}."

    def score(cell: Cell) -> str:
        if cell.paired is None:
            words = {"skipped": "–", "tried": "", "pruned": f"pruned {cell.reason}"}
            return words.get(cell.status, cell.status)
        text = number(cell.paired.mean)
        if cell.paired.margin is not None:
            text += f" ± {number(cell.paired.margin)}"
        if cell.is_default or (cell.comparison and cell.comparison.differs):
            text += " *" if cell.is_default else " †"
        if cell.status != "done":
            text += f" ({len(cell.runs)} of {len(cell.folders)} seeds, {cell.status})"
        return text

    def difference(cell: Cell) -> str:
        if (found := cell.comparison) is None:
            return ""
        margin = f" ± {number(found.margin)}" if found.seeds > 1 else ""
        against = f" (against {cell.against})" if cell.against else ""
        return f"{number(found.difference, '+')}{margin}{against}"

    sized = len({(cell.parameters, cell.gmac) for cell in cells if cell.parameters}) > 1
    if _is_grid(summary) and not (sized or any(c.against or c.tuned for c in cells)):
        return _grid(summary, score, legend)
    columns: list[_Column] = []
    if sized:
        columns.append(
            ("params (M)", lambda c: _size(c.parameters and c.parameters / 1e6))
        )
        columns.append(("GMAC", lambda cell: _size(cell.gmac)))
    if not brief:
        columns.append(
            (manifest.spec.get("tune", {}).get("key"), lambda cell: cell.tuned)
        )
    if manifest.search or not brief:
        columns.append(
            (
                "validation" if summary.scoring.is_published else "validation accuracy",
                lambda cell: _percent(cell.validation),
            )
        )
    columns.append(("test", score))
    if differences:
        columns.append(("difference", difference))
    shown = [cell for cell in cells if manifest.search or cell.status != "skipped"]
    return _rows(summary, shown, columns, legend)


def published(summary: Summary) -> Layout | None:
    """The paper's values, apart from ours because their setting differs."""
    cells, manifest = (
        [c for c in summary.cells if c.paper is not None],
        summary.manifest,
    )
    if not cells:
        return None
    source = "; ".join(filter(None, (manifest.source, manifest.paper_setting)))
    legend = (
        f"Accuracy in percent as published, in its own setting ({source or 'unnamed'})."
    )
    if _is_grid(summary) and 2 * len(cells) > len(summary.cells):
        return _grid(summary, lambda cell: _percent(cell.paper) or "–", legend)
    return _rows(summary, cells, [("published", lambda c: _percent(c.paper))], legend)


def _is_grid(summary: Summary) -> bool:
    axes = summary.axes
    return len(axes) == 2 and 0 < len(axes[1].levels) <= MAX_GRID_COLUMNS


def _grid(summary: Summary, text: Callable[[Cell], str], legend: str) -> Layout:
    down, across = summary.axes
    texts = iter(map(text, summary.cells))
    rows = [[level, *(next(texts) for _ in across.levels)] for level in down.levels]
    return Layout([f"{down.label} \\ {across.label}", *across.levels], rows, legend)


def _rows(
    summary: Summary, cells: Sequence[Cell], columns: Sequence[_Column], legend: str
) -> Layout:
    shown = [
        (axis.label, [cell.at[axis.name] for cell in cells]) for axis in summary.axes
    ]
    filled = [(name, [text(cell) for cell in cells]) for name, text in columns]
    shown += [(name, column) for name, column in filled if any(column)]
    rows = [list(row) for row in zip(*(column for _, column in shown), strict=True)]
    return Layout([name for name, _ in shown], rows, legend, len(summary.axes))


def _percent(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _size(value: float | None) -> str:
    return "" if value is None else f"{value:.{1 if value >= 1 else 3}f}"
