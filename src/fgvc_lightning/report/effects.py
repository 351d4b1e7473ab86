"""Asks a grid a few questions that all its cells answer together.

Each question is a weighted sum of the cells, so that their noise averages out.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fgvc_lightning.ablation.axes import level_numbers, on_log_scale
from fgvc_lightning.ablation.manifest import AxisEntry
from fgvc_lightning.report import stats
from fgvc_lightning.report.results import Cell, Effect, Summary

# An axis with more choices than this gets no main effects.
MAX_CHOICES = 30


class _Question(NamedTuple):
    name: str
    change: str
    weights: np.ndarray  # One a cell.
    trend_of: AxisEntry | None = None


def find_effects(summary: Summary) -> list[Effect]:
    """Each axis's trend or main effects, then the share of the published pattern."""
    by_photos = defaultdict(list)
    for cell in (cell for cell in summary.cells if cell.runs):
        by_photos[cell.runs[0].test_set].append(cell)
    groups = [cells for cells in by_photos.values() if len(cells) > 1]
    return [e for cells in groups for e in _effects(summary, cells, len(groups))]


def positions(levels: Sequence[str]) -> dict[str, float]:
    """A numeric axis's levels on the scale along which a trend is straight."""
    numbers = level_numbers(levels)
    scaled = np.log(numbers) if numbers and on_log_scale(numbers) else numbers
    return dict(zip(levels, scaled, strict=False))


def pattern_weights(published: Sequence[float | None]) -> np.ndarray | None:
    """The weights that give the slope of our scores on the published ones."""
    values = np.array(published, float)
    if len({*published} - {None}) < 2:
        return None
    centred = np.nan_to_num(values - np.nanmean(values))
    return centred / np.square(centred).sum()


def _effects(summary: Summary, cells: list[Cell], groups: int) -> Iterator[Effect]:
    """For cells that were tested on the same photos, one of `groups` such sets."""
    # While some runs are missing, use the seeds that give the most information.
    seeds = max(
        sorted({cell.seeds for cell in cells}, key=sorted),
        key=lambda s: (sum(s <= cell.seeds for cell in cells) - 1) * (len(s) - 0.99),
    )
    cells = [cell for cell in cells if seeds <= cell.seeds]
    credit, risk = (
        np.stack([cell.credit(seeds) for cell in cells]),
        summary.risk / groups,
    )
    fixed = [a.name for a in summary.axes if len({c.at[a.name] for c in cells}) == 1]
    shared = ", ".join(cells[0].at[name] for name in fixed) if groups > 1 else ""
    where = f" ({shared})" if shared else ""

    questions = [q for axis in summary.axes for q in _questions(summary, axis, cells)]
    weights = np.array([question.weights for question in questions])
    judged = stats.effects(credit, weights, summary.step, risk) if questions else []
    small = _small_difference(summary, credit)
    for question, found in zip(questions, judged, strict=True):
        found = _tightened(summary, cells, question.weights, found)
        axis = question.trend_of
        yield Effect(
            question.name + where,
            question.change + where,
            found,
            _verdict(summary, found, small),
            axis,
            _points(axis, cells, credit.mean((1, 2)), found.difference) if axis else (),
        )
    pattern = pattern_weights([cell.paper for cell in cells])
    if pattern is not None and summary.scoring.is_published:
        slope = stats.contrast(credit, pattern, summary.step, risk)
        # A slope can be high while the table has another shape altogether.
        opposed = tuple(_opposed(summary, cells))
        verdict = "disagrees" if opposed else _agreement(slope)
        yield Effect(
            f"paper{where}", where, slope, verdict, is_paper=True, opposed=opposed
        )


def _opposed(summary: Summary, cells: list[Cell]) -> Iterator[str]:
    names = {cell.name for cell in cells}
    for cell, entry in zip(summary.cells, summary.manifest.cells, strict=True):
        found, theirs = cell.comparison, summary.cells[entry.reference or 0].paper
        if not (found and found.differs) or cell.paper is None or theirs is None:
            continue
        if cell.name in names and found.difference * (cell.paper - theirs) < 0:
            yield cell.name


def _questions(
    summary: Summary, axis: AxisEntry, cells: list[Cell]
) -> Iterator[_Question]:
    present = {cell.at[axis.name] for cell in cells}
    levels = [level for level in axis.levels if level in present]
    if places := positions(levels):
        x = np.array([places[cell.at[axis.name]] for cell in cells])
        centred = x - _row_means(axis, cells, x)
        if np.abs(centred).max() > 1e-9 * np.ptp(x):
            ends = sorted(levels, key=places.__getitem__)
            weights = centred * np.ptp(x) / np.square(centred).sum()
            change = f"{axis.label} from {ends[0]} to {ends[-1]}"
            yield _Question(axis.name, change, weights, axis)
    elif len(levels) <= MAX_CHOICES:
        defaults = {cell.at[axis.name] for cell in summary.cells if cell.is_default}
        usual = next((level for level in levels if level in defaults), levels[0])
        spec = summary.manifest.spec.get("axes", {}).get(axis.name, {})
        for level in levels:
            other = spec.get("against", {}).get(level, usual)
            own, theirs = (
                np.array([cell.at[axis.name] == at for cell in cells], float)
                for at in (level, other)
            )
            both = _row_means(axis, cells, own) * _row_means(axis, cells, theirs) > 0
            if level != other and both.any():
                name = f"{axis.name}: {level}" if len(levels) > 2 else axis.name
                change = f"{axis.label} = {level} against {other}"
                yield _Question(name, change, both * (own - theirs) / own[both].sum())


def _row_means(axis: AxisEntry, cells: list[Cell], values: np.ndarray) -> np.ndarray:
    """For each cell, the mean over the cells that differ from it only along `axis`."""
    keys = [
        repr([at for name, at in cell.at.items() if name != axis.name])
        for cell in cells
    ]
    rows = np.unique(keys, return_inverse=True)[1]
    return (np.bincount(rows, values) / np.bincount(rows))[rows]


def _points(
    axis: AxisEntry, cells: list[Cell], scores: np.ndarray, change: float
) -> tuple[tuple[str, float], ...]:
    levels = [cell.at[axis.name] for cell in cells]
    places = positions(list(dict.fromkeys(levels)))
    x = np.array([places[level] for level in levels])
    offsets = _row_means(axis, cells, scores - change * x / np.ptp(x))
    return tuple(zip(levels, scores - offsets + offsets.mean(), strict=True))


def _tightened(
    summary: Summary, cells: list[Cell], weights: np.ndarray, found: stats.Comparison
) -> stats.Comparison:
    """The cells' margins hold all at once, so they also bound any sum of the cells."""
    rest = {cell.name: weight for cell, weight in zip(cells, weights, strict=True)}
    bound, used = 0.0, 0
    for cell, entry in zip(summary.cells, summary.manifest.cells, strict=True):
        own, weight = cell.comparison, rest.get(cell.name, 0)
        if own and own.seeds == found.seeds and abs(weight) > 1e-9:
            other = summary.cells[entry.reference or 0].name
            rest[cell.name], rest[other] = 0, rest.get(other, 0) + weight
            bound, used = bound + abs(weight) * own.margin, used + 1
    # A question that is just one cell against its default has one answer already.
    if np.allclose([*rest.values()], 0) and (used == 1 or bound < found.margin):
        return replace(found, margin=float(bound))
    return found


def _small_difference(summary: Summary, credit: np.ndarray) -> float:
    """Ruling out differences above this is a finding: a point, or the paper's span."""
    if not summary.scoring.in_percent:
        return 0.1 * abs(float(credit.mean()))
    published = [cell.paper for cell in summary.cells if cell.paper is not None]
    return float(np.clip(np.ptp(published or [0]), 1, 2))


def _verdict(summary: Summary, found: stats.Comparison, small: float) -> str:
    if found.differs:
        return "higher" if found.difference > 0 else "lower"
    bound = abs(found.difference) + found.margin
    if found.seeds > 1 and bound <= small:
        return f"no difference larger than {summary.scoring.number(bound)}"
    return "cannot tell"


def _agreement(slope: stats.Comparison) -> str:
    """To agree, the interval must exclude 0. To disagree, it must exclude 1."""
    some, short = slope.difference > slope.margin, slope.difference + slope.margin < 1
    if slope.seeds == 1 or not (some or short):
        return "undecided"
    return "agrees" if some and (not short or slope.difference >= 0.5) else "disagrees"
