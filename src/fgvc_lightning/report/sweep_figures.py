"""A sweep's plots. Which ones it gets depends on its axes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from fgvc_lightning.ablation.axes import level_numbers, on_log_scale
from fgvc_lightning.ablation.manifest import AxisEntry
from fgvc_lightning.report import figures, stats, wording
from fgvc_lightning.report.effects import positions
from fgvc_lightning.report.figures import (
    BLUE,
    COLOURS,
    DARK,
    GREY,
    RED,
    Line,
    Plot,
    label,
)
from fgvc_lightning.report.results import Cell, Effect, Summary
from fgvc_lightning.runs import as_number

MAX_ROWS = 30  # The limit for a plot that has one row for each cell.
MAX_CURVES = 60
MAX_TICKS = 10
MAX_TRENDS = 8
_EXTRAS = {"top3": "top-3", "false_true_rate": "false-true rate"}

Measure = Callable[[Cell], stats.Interval | None]


def sweep_plots(summary: Summary) -> list[Plot]:
    """The plots of the result, the main one first."""
    if summary.manifest.search:
        return list(_search(summary))
    axes = summary.axes
    y = f"test {summary.metric}{' (%)' if summary.scoring.in_percent else ''}"
    bars = "Mean over seeds, with its 95% interval."
    bars = bars if len(summary.manifest.seeds) > 1 else "One seed, so no interval."
    plots = list(_trends(summary, y))
    if summary.runs:
        plots += _views(summary, "score", y, lambda cell: cell.paired, bars)
    for key, name in _EXTRAS.items():
        measure = _other_score(f"test/{key}")
        if len(axes) == 1 and any(map(measure, summary.cells)):
            caption = f"The same runs' {name}."
            plots += _views(summary, key, f"test {name} (%)", measure, caption)
    plots += _differences(summary)
    if sum(cell.paper is not None for cell in summary.cells) > 1:
        caption = "As published, in the paper's own setting, and so on its own scale."
        plots += _views(summary, "paper", "published (%)", _published, caption)[:1]
    return plots


def learning_plots(summary: Summary) -> Iterator[Plot]:
    """Each cell's learning curves, averaged over its seeds."""
    cells = [c for c in summary.cells if any(f.history.exists() for f in c.folders)]
    marked = [c for c in cells if c.is_default or c is summary.winner][: len(COLOURS)]
    named = cells if len(cells) <= len(COLOURS) else marked
    rest = [cell for cell in cells if not any(cell is other for other in named)]
    shown = named + rest[:: len(rest) // MAX_CURVES + 1]
    histories = [
        [row for folder in cell.folders for row in folder.read_history()]
        for cell in shown
    ]
    which = f" {len(shown)} of {len(cells):,} cells." * (len(shown) < len(cells))
    for name, key, y, scale in (
        ("loss", "train/loss", "training loss", 1),
        ("validation", "val/top1", "validation top-1 (%)", 100),
    ):
        lines = [_mean_line(figures.epoch_line(rows, key, scale)) for rows in histories]
        if any(epochs for epochs, _ in lines):
            coloured = {
                cell.name + _role(cell, summary): line
                for cell, line in zip(named, lines, strict=False)
            }
            figure = figures.by_epoch(y, coloured, lines[len(named) :])
            yield Plot(name, f"Each cell's {y}, averaged over seeds.{which}", figure)


def _trends(summary: Summary, y: str) -> Iterator[Plot]:
    trends = [e for e in summary.effects if e.axis and e.comparison.seeds > 1]
    for number, effect in enumerate(trends[:MAX_TRENDS], 1):
        found, text = effect.comparison, summary.scoring.number
        caption = (
            f"{effect.change}: {text(found.difference, '+')} ± {text(found.margin)}, "
            f"{effect.verdict}. The band holds the slopes within that margin."
        )
        if len(summary.axes) > 1:
            caption += " Each dot is a cell, without the effects of the other axes."
        yield Plot(f"trend{number}", caption, _trend(effect, y))


def _trend(effect: Effect, y: str) -> Figure:
    assert effect.axis
    figure, axes = figures.new_axes(effect.axis.label, y)
    levels, scores = zip(*effect.points, strict=True)
    distinct = list(dict.fromkeys(levels))
    places, scale = _place(axes, distinct), positions(distinct)
    x = np.array([scale[level] for level in levels])
    along = np.sort([x.min(), x.mean(), x.max()])
    shown = np.exp(along) if axes.get_xscale() == "log" else along
    share, found = (along - x.mean()) / np.ptp(x), effect.comparison
    line, colour = (
        fmean(scores) + found.difference * share,
        RED if found.differs else DARK,
    )
    band = line - found.margin * share, line + found.margin * share
    axes.fill_between(shown, *band, color=colour, alpha=0.15, linewidth=0)
    axes.plot(shown, line, color=colour)
    axes.plot([places[level] for level in levels], scores, "o", color=DARK)
    return figure


def _views(
    summary: Summary, name: str, y: str, measure: Measure, caption: str
) -> list[Plot]:
    axes, cells = summary.axes, [cell for cell in summary.cells if measure(cell)]
    plots = []
    if len(axes) == 2:
        text = (
            "The default is outlined. A cell is coloured only if it differs by more "
            "than its margin: blue if it is higher, and red if lower."
        )
        grid = _grid(summary, y, measure, is_ours=name != "paper")
        plots.append(Plot(f"{name}-grid", caption if name == "paper" else text, grid))
    along = next((axis for axis in reversed(axes) if level_numbers(axis.levels)), None)
    others = [axis for axis in axes if axis is not along]
    if along and len(axes) < 3 and all(len(a.levels) <= len(COLOURS) for a in others):
        caption += " The default is circled." * any(c.is_default for c in cells)
        plots.append(Plot(name, caption, _curves(cells, along, others, y, measure)))
    elif len(cells) <= MAX_ROWS:
        rows = [
            (_short(cell), found.mean, found.bounds, BLUE)
            for cell in cells
            if (found := measure(cell))
        ]
        plots.append(Plot(name, caption, figures.intervals(y, rows)))
    else:
        means = [found.mean for cell in cells if (found := measure(cell))]
        for number, axis in enumerate(axes, 1):
            figure = _scatter(axis, cells, means, y, summary.winner)
            plots.append(Plot(f"{name}-axis{number}", "One dot a cell.", figure))
    return plots


def _curves(
    cells: list[Cell],
    along: AxisEntry,
    others: list[AxisEntry],
    y: str,
    measure: Measure,
) -> Figure:
    figure, axes = figures.new_axes(along.label, y)
    places = _place(axes, along.levels)
    series: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    handles = {}
    for cell in cells:
        if found := measure(cell):
            x = places[cell.at[along.name]]
            name = "".join(cell.at[axis.name] for axis in others)
            bounds = found.bounds or (math.nan, math.nan)
            series[name].append((x, found.mean, *bounds, cell.is_default))
    scale = axes.xaxis.get_transform()
    nudge = np.ptp(scale.transform(list(places.values()))) / 70
    for index, (name, points) in enumerate(series.items()):
        xs, mean, low, high, default = np.array(sorted(points)).T
        # Side by side, so that no interval hides another.
        shifted = scale.transform(xs) + nudge * (index - (len(series) - 1) / 2)
        xs = scale.inverted().transform(shifted)
        (handles[name],) = axes.plot(xs, mean, marker="o" if len(xs) < 50 else "")
        axes.vlines(xs, low, high, color=COLOURS[index], alpha=0.5, linewidth=1.2)
        axes.plot(xs[default > 0], mean[default > 0], "ko", ms=9, fillstyle="none")
    if others:
        figures.legend(figure, handles, others[0].label)
    return figure


def _grid(summary: Summary, y: str, measure: Measure, *, is_ours: bool) -> Figure:
    down, across = summary.axes
    means = [found.mean if (found := measure(c)) else math.nan for c in summary.cells]
    values = np.reshape(means, (len(down.levels), len(across.levels)))
    figure, axes = figures.new_axes(across.label, down.label)
    signs = [
        np.sign(gap.difference) if is_ours and gap and gap.differs else 0
        for gap in (cell.comparison for cell in summary.cells)
    ]
    shades = ListedColormap(["#f3bd92", "#f1f3f5", "#a3cfe9"])
    axes.pcolormesh(
        np.reshape(signs, values.shape),
        cmap=shades,
        vmin=-1,
        vmax=1,
        edgecolors="white",
        linewidth=min(1, 20 / max(values.shape)),
    )
    axes.set_title(label(y, 50), size=9.5)
    for axis, entry in ((axes.xaxis, across), (axes.yaxis, down)):
        ticks = range(0, len(entry.levels), (len(entry.levels) - 1) // 7 + 1)
        width = 14 if entry is down else 36 // len(ticks)
        names = [label(entry.levels[tick], width) for tick in ticks]
        axis.set_ticks([tick + 0.5 for tick in ticks], names)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    has_room = values.shape[0] <= 12 and values.shape[1] <= 6
    places = np.ndenumerate(values)
    for cell, ((row, column), value) in zip(summary.cells, places, strict=True):
        if cell.is_default:
            box = Rectangle(
                (column, row), 1, 1, fill=False, color="black", linewidth=1.5
            )
            axes.add_patch(box).set_clip_on(False)
        if has_room:
            text = summary.scoring.number(value) if is_ours else f"{value:.2f}"
            text = "–" if math.isnan(value) else text
            centre = (column + 0.5, row + 0.5)
            axes.text(*centre, text, ha="center", va="center", size=8.5)
    return figure


def _differences(summary: Summary) -> Iterator[Plot]:
    rows = [
        (_short(cell), gap, (gap - margin, gap + margin), RED if real else DARK)
        for cell in summary.cells
        if (found := cell.comparison) and found.seeds > 1
        for gap, margin, real in [(found.difference, found.margin, found.differs)]
    ]
    if 0 < len(rows) <= MAX_ROWS:
        caption = (
            f"Each cell minus {wording.reference(summary)}, paired by seed and by "
            "photo. A bar that misses zero (red) is a real difference."
        )
        figure = figures.intervals(f"difference in {summary.metric}", rows, zero=True)
        yield Plot("differences", caption, figure)


def _search(summary: Summary) -> Iterator[Plot]:
    trials = [
        (n, c) for n, c in enumerate(summary.cells, 1) if c.validation is not None
    ]
    if not trials:
        return
    cells = [cell for _, cell in trials]
    numbers, scores = [n for n, _ in trials], [cell.validation or 0 for cell in cells]
    y = "validation accuracy (%)"
    figure, axes = figures.new_axes("trial", y)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    axes.step(numbers, np.maximum.accumulate(scores), where="post", color=GREY)
    axes.plot(numbers, scores, "o")
    yield Plot("search", "Each finished trial, and the best so far.", figure)
    for number, axis in enumerate(summary.axes, 1):
        figure = _scatter(axis, cells, scores, y, summary.winner)
        yield Plot(f"search-axis{number}", "One dot a trial; the best is red.", figure)


def _scatter(
    axis: AxisEntry, cells: list[Cell], values: list[float], y: str, best: Cell | None
) -> Figure:
    figure, axes = figures.new_axes(axis.label, y)
    places = _place(axes, list(dict.fromkeys(cell.at[axis.name] for cell in cells)))
    xs = [places[cell.at[axis.name]] for cell in cells]
    colours = [RED if cell is best else BLUE for cell in cells]
    axes.scatter(xs, values, 18 if len(xs) < 100 else 6, colours, linewidths=0)
    return figure


def _place(axes: Axes, levels: Sequence[str]) -> dict[str, float]:
    """Set up the x axis, and return where each level lies on it."""
    numbers = level_numbers(levels)
    places = dict(zip(levels, numbers or range(len(levels)), strict=True))
    ordered = sorted(levels, key=places.__getitem__)
    if numbers and on_log_scale(numbers):
        axes.set_xscale("log")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:g}")
    if not numbers:
        axes.set_xlim(-0.5, len(levels) - 0.5)
    if not numbers or (len(levels) <= MAX_TICKS and max(map(len, levels)) < 5):
        ticks = ordered[:: (len(levels) - 1) // MAX_TICKS + 1]
        width = 48 // len(ticks)
        axes.set_xticks([places[t] for t in ticks], [label(t, width) for t in ticks])
    return places


def _other_score(key: str) -> Measure:
    def measure(cell: Cell) -> stats.Interval | None:
        runs = [run for run in cell.runs if key in run.result["metrics"]]
        credit = [np.full_like(r.credit, 100 * r.result["metrics"][key]) for r in runs]
        return stats.interval(np.stack(credit)) if runs else None

    return measure


def _published(cell: Cell) -> stats.Interval | None:
    return None if cell.paper is None else stats.Interval(cell.paper, None)


def _role(cell: Cell, summary: Summary) -> str:
    return " (default)" if cell.is_default else " (best)" * (cell is summary.winner)


def _short(cell: Cell) -> str:
    """A level that is a word needs no axis name."""
    levels = list(cell.at.values())
    has_number = any(isinstance(as_number(level), float) for level in levels)
    return cell.name if has_number else ", ".join(levels)


def _mean_line(points: Line) -> Line:
    by_epoch = defaultdict(list)
    for epoch, value in zip(*points, strict=True):
        by_epoch[epoch].append(value)
    return list(by_epoch), [fmean(values) for values in by_epoch.values()]
