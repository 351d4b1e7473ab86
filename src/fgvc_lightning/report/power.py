"""What a sweep will be able to see, and how many seeds a wanted margin takes.

Only the noise between runs enters here, and never the differences between cells.
"""

import math
import statistics
from bisect import bisect_left
from collections import Counter

import numpy as np

from fgvc_lightning.ablation.manifest import Manifest
from fgvc_lightning.errors import require
from fgvc_lightning.report import stats
from fgvc_lightning.report.effects import pattern_weights
from fgvc_lightning.report.results import Summary

MIN_SEEDS, MAX_SEEDS = 3, 100
# The share of test photos that only one of two cells gets right.
_USUAL_DISAGREEMENT = {"a frozen backbone": 0.01, "a trained one": 0.06}


def shape_of(manifest: Manifest) -> stats.Shape:
    """For each reference cell, how many cells are compared with it."""
    cells = enumerate(manifest.cells)
    return tuple(
        Counter(c.reference for i, c in cells if c.reference not in (None, i)).values()
    )


def outlook(summary: Summary, photos: int) -> str:
    """Say before training what the table will see, from its finished runs if any."""
    manifest, scoring = summary.manifest, summary.scoring
    shape, seeds = shape_of(manifest), len(manifest.seeds)
    if not shape:
        return ""
    if seeds == 1:
        return "One seed cannot show whether a difference is real."
    start = (
        f"With {seeds} seeds and {photos:,} test photos, a cell's margin against the "
        "default will be about"
    )
    if noise := _noise(summary):
        margin = stats.forecast(shape, seeds, photos, noise, summary.step, summary.risk)
        return f"{start} {scoring.number(margin)}{scoring.unit}, by its finished runs."
    usual = {
        case: stats.Noise(0, share * stats.POINTS**2 / photos, 0)
        for case, share in _USUAL_DISAGREEMENT.items()
    }
    cases = ", and ".join(
        f"{stats.forecast(shape, seeds, photos, usual[case]):.1f} points of accuracy "
        f"if two runs disagree on {share:.0%} of the photos, as with {case}"
        for case, share in _USUAL_DISAGREEMENT.items()
    )
    sentences = [f"{start} {cases}."]
    published = [cell.paper for cell in manifest.cells if cell.runs]
    if (weights := pattern_weights(published)) is not None:
        size = np.sqrt(np.square(weights).sum() / 2)
        slopes = (size * stats.forecast((1,), seeds, photos, n) for n in usual.values())
        span = np.ptp([value for value in published if value is not None])
        sentences.append(
            f"The published cells span {span:.2f} points, and the share of their "
            "pattern will be known to "
            f"{' or '.join(f'± {slope:.2f}' for slope in slopes)}."
        )
    return " ".join(sentences)


def require_reachable(summary: Summary, photos: int, margin: float) -> None:
    """Refuse a margin that even runs which agree on every photo could not give."""
    shape = shape_of(summary.manifest)
    require(
        shape, f"--margin needs cells to compare, and {summary.manifest.name} has none"
    )
    if summary.scoring.in_percent:
        floor = stats.forecast(
            shape, None, photos, stats.Noise(0, 0, 0), risk=summary.risk
        )
        require(
            floor < margin,
            f"--margin {margin:g}: the {photos:,} test photos are too few. However "
            f"many seeds there are, this table cannot resolve less than {floor:.2f} "
            f"points; it would take at least {photos * floor / margin:,.0f} test "
            "photos",
        )


def next_seeds(summary: Summary, margin: float) -> tuple[int | None, str]:
    """How many seeds the next round should have, or None; and why, in a sentence."""
    seeds, noise = len(summary.manifest.seeds), _noise(summary)
    if noise is None or any(cell.status == "failed" for cell in summary.cells):
        return (
            None,
            f"No seeds were added for --margin {margin:g}, as runs failed or cannot "
            "be compared.",
        )
    number, unit = summary.scoring.number, summary.scoring.unit
    reached = median_margin(summary)
    state = f"With {seeds} seeds the median margin is {number(reached)}{unit}"
    if reached <= margin:
        return None, f"{state}, within --margin {margin:g}."
    shape = shape_of(summary.manifest)
    photos = min(len(run.credit) for run in summary.runs)

    def expected(count: int | None) -> float:
        return stats.forecast(shape, count, photos, noise, summary.step, summary.risk)

    if expected(None) >= margin:
        return None, (
            f"{state}. The {photos:,} test photos are too few for --margin {margin:g}: "
            f"no number of seeds would bring it below about {number(expected(None))}."
        )
    if seeds >= MAX_SEEDS or expected(MAX_SEEDS) > margin:
        return (
            None,
            f"{state}, and --margin {margin:g} would take over {MAX_SEEDS} seeds.",
        )
    # A few seeds give a rough forecast, so a round at most doubles them.
    most = min(2 * seeds, MAX_SEEDS)
    counts = range(seeds + 1, most)
    count = seeds + 1 + bisect_left(counts, True, key=lambda n: expected(n) <= margin)
    return count, f"{state}, so the sweep goes on to {count} seeds."


def median_margin(summary: Summary) -> float:
    return statistics.median([c.margin for c in summary.comparisons] or [math.inf])


def _noise(summary: Summary) -> stats.Noise | None:
    found = [each.noise for each in summary.comparisons if each.seeds > 1]
    if not found:
        return None
    photos, luck, extra = np.transpose(found)
    return stats.Noise(max(np.median(photos), 0), np.median(luck), max(extra.mean(), 0))
