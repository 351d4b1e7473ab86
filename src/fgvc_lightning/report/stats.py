"""Intervals over seeds, and differences paired by seed and by test photo.

The input is always a `credit` array (seeds, photos) whose row means are the runs'
scores. docs/statistics.md gives the reasoning and the simulations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

ALPHA = 0.05


@dataclass(frozen=True)
class Interval:
    """A mean and the half-width of its 95% interval, which one seed cannot give."""

    mean: float
    margin: float | None

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The interval's ends, within 0 and 100."""
        if self.margin is None:
            return None
        return max(self.mean - self.margin, 0.0), min(self.mean + self.margin, 100.0)


@dataclass(frozen=True)
class Comparison:
    """A difference in score, and the size up to which it could be luck.

    With one seed the margin covers the choice of test photos alone: it then compares
    two trained models, not the settings that produced them.
    """

    difference: float
    margin: float
    seeds: int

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


def interval(credit: np.ndarray) -> Interval:
    """Student's interval for the score that these photos give, averaged over seeds."""
    seeds, photos = credit.shape
    mean = float(credit.mean())
    if seeds == 1:
        return Interval(mean, None)
    variance, _, residual = _variances(credit)
    if variance < 1e-18:
        # Scores move in steps of one photo, so seeds can tie without being alike.
        variance = max(residual, (100 / photos) ** 2 / 12)
    quantile = special.stdtrit(seeds - 1, 1 - ALPHA / 2)
    return Interval(mean, float(quantile * np.sqrt(variance / seeds)))


def compare(differences: Sequence[np.ndarray]) -> list[Comparison]:
    """Judge several differences of credit, with at most 5% risk of any false alarm.

    Seeds and photos are crossed random effects. Their margins add in quadrature, each
    with its own quantile (Banerjee's interval).
    """
    variances = [_variances(difference) for difference in differences]
    repeated = [
        parts[0] for parts, d in zip(variances, differences, strict=True) if len(d) > 1
    ]
    pooled = float(np.mean(repeated)) if repeated else 0.0
    risk = _photo_risk(len(differences))
    comparisons = []
    for difference, (by_seed, by_photo, residual) in zip(
        differences, variances, strict=True
    ):
        seeds, photos = difference.shape
        quantile = special.stdtrit(max(photos - 1, 1), 1 - risk / 2)
        # One more photo won by each side (Bonett and Price): 4 to 0 proves nothing.
        by_photo += 2 * (100 / photos) ** 2
        square = quantile**2 * by_photo
        if seeds > 1:
            multiplier = _seed_multiplier(seeds - 1, len(repeated))
            both = (
                square
                + (multiplier**2 * max(by_seed, pooled) - quantile**2 * residual)
                / seeds
            )
            square = max(square, both)
        comparisons.append(
            Comparison(float(difference.mean()), float(np.sqrt(square)), seeds)
        )
    return comparisons


def _variances(table: np.ndarray) -> tuple[float, float, float]:
    """The two-way analysis of variance, each part on the scale of a score.

    Returns the variance between seeds' scores, the variance of the mean score that
    comes from drawing other photos, and the part of one seed's variance that comes
    from seeds disagreeing on single photos.
    """
    seeds, photos = table.shape
    of_seed, of_photo = table.mean(axis=1), table.mean(axis=0)
    rest = table - of_seed[:, None] - of_photo + table.mean()
    seed_df, photo_df = max(seeds - 1, 1), max(photos - 1, 1)
    return (
        float(of_seed.var() * seeds / seed_df),
        float(of_photo.var() / photo_df),
        float((rest**2).sum() / (seed_df * photo_df * photos)),
    )


def _photo_risk(comparisons: int) -> float:
    """Bonferroni's share of the half of ALPHA that goes to photos; alone, all of it."""
    return ALPHA / (2 * comparisons - 1)


@cache
def _seed_multiplier(df: int, comparisons: int) -> float:
    """How many standard errors over seeds keep the risk of any false alarm at ALPHA.

    Each comparison uses its own variance or the mean of all, whichever is larger. The
    mean protects least when a few cells are noisy and the rest have no seed noise, so
    find the multiplier that is safe however many the noisy ones are.
    """
    nodes, weights = np.polynomial.legendre.leggauss(48)
    # Cubing crowds the nodes at small variances, where the false alarms are.
    share, weights = ((nodes + 1) / 2) ** 3, 1.5 * weights * ((nodes + 1) / 2) ** 2
    noisy = np.unique(np.geomspace(1, comparisons, 24).round())
    own = special.chdtri(df, 1 - share)[:, None] / df
    others = special.chdtri(df * (noisy[:, None] - 1), 1 - share) / df
    pooled = (own + np.nan_to_num(others)[:, None, :]) / comparisons
    error = np.sqrt(np.maximum(own, pooled))  # (noisy, own, others)
    allowed = ALPHA - (comparisons - noisy) * _photo_risk(comparisons)
    low, high = 1.0, 1000.0
    for _ in range(24):
        middle = (low + high) / 2
        risk = noisy * (2 * special.ndtr(-middle * error) @ weights @ weights)
        low, high = (low, middle) if (risk <= allowed).all() else (middle, high)
    return high
