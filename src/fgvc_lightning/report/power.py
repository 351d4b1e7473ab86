"""What a sweep will be able to see, and how many seeds a wanted margin takes.

Only the noise between runs enters here, and never the differences between cells.
"""

import math
import statistics
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable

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
        found = f"{start} {scoring.number(margin)}{scoring.unit}, by its finished runs."
        return found + _seeds_for(summary, photos, [noise])
    usual = {
        case: stats.Noise(0, share * stats.POINTS**2 / photos, 0)
        for case, share in _USUAL_DISAGREEMENT.items()
    }
    margins = {
        c: stats.forecast(shape, seeds, photos, n, risk=summary.risk)
        for c, n in usual.items()
    }
    cases = ", and ".join(
        f"{margins[case]:.1f} points of accuracy "
        f"if two runs disagree on {share:.0%} of the photos, as with {case}"
        for case, share in _USUAL_DISAGREEMENT.items()
    )
    sentences = [f"{start} {cases}. Unstable runs can make it far larger."]
    published = [cell.paper for cell in manifest.cells if cell.runs]
    if (weights := pattern_weights(published)) is not None:
        size = np.sqrt(np.square(weights).sum() / 2)
        slopes = (size * stats.forecast((1,), seeds, photos, n) for n in usual.values())
        span = np.ptp([value for value in published if value is not None])
        sentences.append(
            f"The published cells span {span:.2f} points. The slope against them will "
            "have a margin of about "
            f"{' or '.join(f'± {slope:.2f}' for slope in slopes)}."
        )
    return " ".join(sentences) + _seeds_for(summary, photos, usual.values())


def _seeds_for(summary: Summary, photos: int, noises: Iterable[stats.Noise]) -> str:
    if not (margin := summary.manifest.margin):
        return ""
    counts = (_needed(summary, photos, noise, margin) for noise in noises)
    words = (str(n) if n <= MAX_SEEDS else f"over {MAX_SEEDS}" for n in counts)
    return f" --margin {margin:g} would take {' or '.join(words)} seeds."


def _needed(summary: Summary, photos: int, noise: stats.Noise, margin: float) -> int:
    """The fewest seeds that are expected to give `margin`, or one over the limit."""
    shape, counts = shape_of(summary.manifest), range(MIN_SEEDS, MAX_SEEDS + 1)

    def enough(seeds: int) -> bool:
        return (
            stats.forecast(shape, seeds, photos, noise, summary.step, summary.risk)
            <= margin
        )

    return MIN_SEEDS + bisect_left(counts, True, key=enough)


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

    floor = stats.forecast(shape, None, photos, noise, summary.step, summary.risk)
    if floor >= margin:
        return None, (
            f"{state}. The {photos:,} test photos are too few for --margin {margin:g}: "
            f"no number of seeds would bring it below about {number(floor)}."
        )
    needed = max(_needed(summary, photos, noise, margin), seeds + 1)
    if needed > MAX_SEEDS:
        return (
            None,
            f"{state}, and --margin {margin:g} would take over {MAX_SEEDS} seeds.",
        )
    # A few seeds give a rough forecast, so a round at most doubles them.
    count = min(needed, 2 * seeds)
    return count, f"{state}, so the sweep goes on to {count} seeds."


def median_margin(summary: Summary) -> float:
    return statistics.median([c.margin for c in summary.comparisons] or [math.inf])


def _noise(summary: Summary) -> stats.Noise | None:
    found = [each.noise for each in summary.comparisons if each.seeds > 1]
    if not found:
        return None
    photos, luck, extra = np.transpose(found)
    return stats.Noise(max(np.median(photos), 0), np.median(luck), max(extra.mean(), 0))
