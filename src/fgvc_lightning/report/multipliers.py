"""How much of a margin the seeds need. C: cells, S: seeds.

Three seeds say little about one cell's variance, and pooling all cells misses an
unstable one. So a comparison gets the pooled variance plus whatever its own two cells,
and the table's noisiest, show beyond that. One multiplier scales the sum. It is the
smallest that holds the risk of a false alarm in simulated tables of the same shape,
over many patterns of unstable cells.
"""

import itertools
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

# A table's shape: for each reference cell, how many cells are compared with it.
Shape = tuple[int, ...]

# Beyond these the multiplier only falls, apart from the number of comparisons.
_MOST_COMPARISONS, _MOST_SEEDS = 31, 20
_DRAWS = 4000


class Rule(NamedTuple):
    multiplier: float
    # The share of the photos' own luck that is not counted again as the seeds'.
    known: float

    def seed_square(
        self, variances: np.ndarray, luck: np.ndarray, shape: Shape, seeds: int
    ) -> np.ndarray:
        """The seeds' part of each comparison's squared margin.

        Args:
            variances: `(..., C)` variances between seeds, each reference first.
            luck: `(C,)` parts of those that single photos' luck explains.
            shape: The table's shape.
            seeds: The number of seeds.
        """
        own, reference = _positions(shape)
        pooled, usual = variances.mean(-1, keepdims=True), luck.mean()
        level, evened = np.maximum(pooled, usual), variances - luck + usual
        # These weights gave the most power in simulations; `multiplier` keeps any safe.
        # A reference weighs more, because its noise enters every comparison.
        total = 3.1 * (evened[..., own] - 3 * level).clip(0)
        total += 5.2 * (evened[..., reference] - 1.8 * level).clip(0)
        total += 0.8 * (evened.max(-1, keepdims=True) - 6.4 * level).clip(0)
        total += 2 * (pooled - self.known * usual).clip(0)
        return self.multiplier**2 * total / seeds


def photo_quantile(comparisons: int, risk: float, photos: int = 10**9) -> float:
    """Bonferroni's, on the photos' half of the risk; alone, on all of it."""
    share = risk / (2 * comparisons - 1)
    return float(special.stdtrit(max(photos - 1, 1), 1 - share / 2))


def unshared(scores: np.ndarray) -> np.ndarray:
    """Scale what is left of `(C, S, ...)` scores without each cell's and seed's mean.

    Its sum of squares over seeds estimates each cell's variance.
    """
    cells, seeds = scores.shape[:2]
    rest = scores - scores.mean(1, keepdims=True)
    rest -= rest.mean(0)
    return rest * (cells / (cells - 1) / (seeds - 1)) ** 0.5


@cache
def rule_for(shape: Shape, seeds: int, risk: float) -> Rule:
    small = _shrunk(shape)
    # The rest of a table's risk is left for its trends.
    share = 0.9 if sum(shape) > 1 else 1
    rule = _calibrate(small, min(seeds, _MOST_SEEDS), share * risk)
    more = photo_quantile(sum(shape), risk) / photo_quantile(sum(small), risk)
    return rule._replace(multiplier=more * rule.multiplier)


def usual_seed_square(
    shape: Shape, seeds: int, risk: float, luck: float, extra: float
) -> float:
    """The median `seed_square` if all cells have this `luck` and `extra` variance."""
    small = _shrunk(shape)
    cells, drawn = sum(small) + len(small), min(seeds, _MOST_SEEDS)
    _, variances = _draw(small, drawn, np.full(cells, luck + extra) ** 0.5)
    rule = rule_for(shape, seeds, risk)
    return float(
        np.median(rule.seed_square(variances, np.full(cells, luck), small, seeds))
    )


@cache
def _calibrate(shape: Shape, seeds: int, risk: float) -> Rule:
    own, reference = _positions(shape)
    luck = np.ones(len(own) + len(shape), np.float32)
    photos = photo_quantile(len(own), risk) ** 2 * 2 / seeds
    needs: dict[float, float] = dict.fromkeys((0, 0.25, 0.55, 1), 0.0)
    for extra in _patterns(shape):
        means, variances = _draw(shape, seeds, np.hypot(1, extra))
        errors = (means[:, own] - means[:, reference]) ** 2 - photos
        for known in needs:
            square = Rule(1, known).seed_square(variances, luck, shape, seeds)
            worst = (errors / square.clip(1e-9)).max(1)
            needs[known] = max(needs[known], float(np.quantile(worst, 1 - risk)))
    # Of the safe rules, the one with the least margins when all cells are alike.
    alike = [_draw(shape, seeds, spread * luck)[1] for spread in (1, 2)]
    return min(
        (Rule(need**0.5, known) for known, need in needs.items()),
        key=lambda rule: np.prod(
            [photos + rule.seed_square(v, luck, shape, seeds).mean() for v in alike]
        ),
    )


def _patterns(shape: Shape) -> Iterator[np.ndarray]:
    """Each cell's noise from the seed, in units of the photos' own luck."""
    own, reference = _positions(shape)
    first = np.concatenate([np.unique(reference), own])
    counts = np.unique(np.geomspace(1, len(first), 4).round().astype(int))
    for order, count, usual, ratio in itertools.product(
        (first, first[::-1]), counts, (0, 1.5, 4), (2, 3.5, 6, 50)
    ):
        extra = np.full(len(first), usual, np.float32)
        extra[order[:count]] = ratio * np.hypot(1, usual)
        yield extra


def _draw(
    shape: Shape, seeds: int, spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The `(draws, C)` means and estimated variances of cells that do not differ."""
    scores = _normal(len(spread), seeds) * spread.astype(np.float32)[:, None, None]
    blocks = np.split(scores, np.cumsum([size + 1 for size in shape])[:-1])
    variances = np.concatenate([np.square(unshared(block)).sum(1) for block in blocks])
    return scores.mean(1).T, variances.T


@cache
def _normal(cells: int, seeds: int) -> np.ndarray:
    draws = _DRAWS * max(1, 8 // cells)
    # The old generator, whose numbers NumPy promises never to change.
    return np.random.RandomState(0).randn(cells, seeds, draws).astype(np.float32)


def _shrunk(shape: Shape) -> Shape:
    scale = min(1, _MOST_COMPARISONS / sum(shape))
    return tuple(max(1, round(scale * size)) for size in shape)[:_MOST_COMPARISONS]


@cache
def _positions(shape: Shape) -> tuple[np.ndarray, np.ndarray]:
    """For each comparison, the positions of its cell and of its reference."""
    starts = np.cumsum([0, *(size + 1 for size in shape[:-1])])
    reference = np.repeat(starts, shape)
    return np.setdiff1d(np.arange(sum(shape) + len(shape)), starts), reference
