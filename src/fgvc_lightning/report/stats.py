"""Intervals over seeds, and differences paired by seed and by test photo.

The input is always a `credit` array (seeds, photos) whose row means are the runs'
scores. docs/statistics.md gives the reasoning and the simulations.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from fgvc_lightning.report import multipliers
from fgvc_lightning.report.multipliers import Shape, photo_quantile, unshared

ALPHA = 0.05
POINTS = 100.0  # What one photo can gain or lose in a score that is a percentage.


class Noise(NamedTuple):
    """The variances in a difference of two cells' scores."""

    photos: float  # From drawing other test photos, however many seeds there are.
    luck: float  # For one seed: from runs disagreeing on single photos.
    extra: float  # For one seed: from runs being better or worse as a whole.


@dataclass(frozen=True)
class Interval:
    """A mean and the half-width of its 95% interval, which one seed cannot give."""

    mean: float
    margin: float | None
    ceiling: float = POINTS

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The interval's ends, within what a score can be."""
        if self.margin is None:
            return None
        return max(self.mean - self.margin, 0.0), min(
            self.mean + self.margin, self.ceiling
        )


@dataclass(frozen=True)
class Comparison:
    """A difference in score, and the size up to which it could be luck.

    With one seed the margin covers the choice of test photos alone: it then compares
    two trained models, not the settings that produced them.
    """

    difference: float
    margin: float
    seeds: int
    noise: Noise = Noise(0, 0, 0)  # noqa: RUF009

    @property
    def beyond_margin(self) -> bool:
        return abs(self.difference) > self.margin

    @property
    def differs(self) -> bool:
        """Whether the settings differ, which takes more than one seed to say."""
        return self.seeds > 1 and self.beyond_margin


def photo_credit(
    labels: Sequence[str], predicted: Sequence[str], *, balanced: bool
) -> np.ndarray:
    """Score each photo so that the mean is top-1, or accuracy per class, in percent."""
    credit = 100.0 * (np.asarray(labels) == np.asarray(predicted))
    if balanced:
        _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
        credit *= len(labels) / (len(sizes) * sizes[group])
    return credit


def exact_interval(right: int, photos: int) -> tuple[float, float]:
    """Clopper and Pearson's 95% interval for a share."""
    wrong = photos - right
    low = special.betaincinv(right, wrong + 1, ALPHA / 2) if right else 0
    high = special.betaincinv(right + 1, wrong, 1 - ALPHA / 2) if wrong else 1
    return float(low), float(high)


def interval(credit: np.ndarray, step: float = POINTS) -> Interval:
    """Student's interval for the score that these photos give, averaged over seeds."""
    seeds, photos = credit.shape
    found = Interval(float(credit.mean()), None, POINTS if step == POINTS else np.inf)
    if seeds == 1:
        return found
    variance = credit.mean(1).var(ddof=1)
    if variance < 1e-18:
        # Scores move in steps of one photo, so seeds can tie without being alike.
        variance = max(credit.var(0, ddof=1).mean() / photos, (step / photos) ** 2 / 12)
    return replace(found, margin=_student(variance, seeds))


def paired_intervals(credit: np.ndarray, step: float = POINTS) -> list[Interval]:
    """Intervals of `(cells, seeds, photos)` without the luck that cells share.

    These are Cousineau and Morey's intervals for repeated measures.
    """
    cells, seeds, photos = credit.shape
    plain = [interval(each, step) for each in credit]
    if cells == 1 or seeds == 1:
        return plain
    variances = np.maximum(*_cell_variances(credit)).clip((step / photos) ** 2 / 12)
    return [
        replace(found, margin=_student(variance, seeds))
        for found, variance in zip(plain, variances, strict=True)
    ]


def compare(
    differences: Sequence[np.ndarray],
    references: Sequence[Hashable] = (),
    *,
    step: float = POINTS,
    risk: float = ALPHA,
) -> list[Comparison]:
    """Judge several differences of credit, with at most 5% risk of any false alarm.

    Seeds and photos are crossed random effects, whose margins add in quadrature.

    Args:
        differences: Each cell's `(seeds, photos)` credit minus its reference's.
        references: Equal for the cells that share a reference and their seeds. By
            default all do.
        step: What one photo can gain or lose.
        risk: The chance that any margin misses its true difference.
    """
    by_seeds: dict[int, dict[Hashable, list[int]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for index, difference in enumerate(differences):
        reference = references[index] if references else difference.shape
        by_seeds[len(difference)][reference].append(index)
    found: dict[int, Comparison] = {}
    for groups in by_seeds.values():
        order = [index for group in groups.values() for index in group]
        blocks = [
            np.stack([differences[i] for i in group]) for group in groups.values()
        ]
        judged = _compare_blocks(blocks, risk * len(order) / len(differences), step)
        found |= dict(zip(order, judged, strict=True))
    return [found[index] for index in range(len(differences))]


def contrast(
    credit: np.ndarray, weights: np.ndarray, step: float = POINTS, risk: float = ALPHA
) -> Comparison:
    """Judge, on its own, one weighted sum of `(cells, seeds, photos)` credit."""
    summed = np.tensordot(weights, credit, 1)
    return _compare_blocks([summed[None]], risk, _size(weights) ** 0.5 * step)[0]


def effects(
    credit: np.ndarray, weights: np.ndarray, step: float = POINTS, risk: float = ALPHA
) -> list[Comparison]:
    """Judge `(effects, cells)` weighted sums as strictly as the table's own cells."""
    cells, seeds, photos = credit.shape
    comparisons = max(cells - 1, len(weights))
    quantile, found = photo_quantile(comparisons, risk, photos), []
    if seeds > 1:
        rule = multipliers.rule_for((comparisons,), seeds, risk)
        variances, lucks = _cell_variances(credit)
        variance, luck = float(variances.mean()), float(lucks.mean())
        unstable = (variances - lucks + luck - 3 * max(variance, luck)).clip(0)
    for row in weights:
        summed, size = np.tensordot(row, credit, 1), _size(row)
        square = quantile**2 * (_by_photo(summed) + size * _phantom(photos, step))
        if seeds > 1:
            pooled = 2 * size * max(variance - rule.known * luck, 0)
            # A trend that varies with the seed shows only here.
            own = _noise(summed).extra - 2 * size * max(variance - luck, 0)
            total = pooled + 2 * max(len(weights), 1.25) * max(own, 0)
            total += 8 * float((row**2 * unstable).max())
            square += rule.multiplier**2 * total / seeds
        found.append(Comparison(float(summed.mean()), float(square**0.5), seeds))
    return found


def forecast(
    shape: Shape,
    seeds: int | None,
    photos: int,
    noise: Noise,
    step: float = POINTS,
    risk: float = ALPHA,
) -> float:
    """The usual margin in a table of this shape and noise. None is endless seeds."""
    variance = (
        noise.photos + _phantom(photos, step) + (noise.luck / seeds if seeds else 0)
    )
    square = photo_quantile(sum(shape), risk, photos) ** 2 * variance
    if seeds and seeds > 1:
        per_cell = noise.luck / 2, noise.extra / 2
        square += multipliers.usual_seed_square(shape, seeds, risk, *per_cell)
    return float(square**0.5)


def _compare_blocks(
    blocks: list[np.ndarray], risk: float, step: float
) -> list[Comparison]:
    """Each block is the `(cells, seeds, photos)` differences from one reference."""
    shape, seeds = tuple(map(len, blocks)), blocks[0].shape[1]
    seed_squares = np.zeros(sum(shape))
    if seeds > 1:
        # The reference is the cell whose difference is zero.
        parts = (_cell_variances(np.insert(block, 0, 0, axis=0)) for block in blocks)
        variances, luck = map(np.concatenate, zip(*parts, strict=True))
        rule = multipliers.rule_for(shape, seeds, risk)
        seed_squares = rule.seed_square(variances, luck, shape, seeds)
    found = []
    differences = (difference for block in blocks for difference in block)
    for difference, seed_square in zip(differences, seed_squares, strict=True):
        photos = difference.shape[1]
        square = photo_quantile(sum(shape), risk, photos) ** 2
        square *= _by_photo(difference) + _phantom(photos, step)
        margin = float((square + seed_square) ** 0.5)
        found.append(
            Comparison(float(difference.mean()), margin, seeds, _noise(difference))
        )
    return found


def _noise(difference: np.ndarray) -> Noise:
    seeds = len(difference)
    if seeds == 1:
        return Noise(_by_photo(difference), 0, 0)
    pair = np.stack([np.zeros_like(difference), difference])
    whole, luck = (2 * float(part[0]) for part in _cell_variances(pair))
    return Noise(_by_photo(difference) - luck / seeds, luck, whole - luck)


def _by_photo(difference: np.ndarray) -> float:
    """The variance of the mean over seeds that comes from drawing other photos."""
    return float(difference.mean(0).var() / max(difference.shape[1] - 1, 1))


def _size(weights: np.ndarray) -> float:
    """A weighted sum's variance as a share of a plain difference's."""
    return float(np.square(weights).sum() / 2)


def _cell_variances(credit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's variance between seeds, and the part due to single photos' luck.

    Thousands of photos give the second far more exactly than a few seeds the first.
    """
    rest = unshared(credit)
    luck = rest.var(2).sum(1) / max(credit.shape[2] - 1, 1)
    return np.square(rest.mean(2)).sum(1), luck


def _phantom(photos: int, step: float) -> float:
    """One more photo won by each side (Bonett and Price): 4 to 0 proves nothing."""
    return 2 * (step / photos) ** 2


def _student(variance: float, seeds: int) -> float:
    return float(special.stdtrit(seeds - 1, 1 - ALPHA / 2) * np.sqrt(variance / seeds))
