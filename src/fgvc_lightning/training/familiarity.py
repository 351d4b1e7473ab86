"""How much a photo is like the training photos of some class.

It is the Mahalanobis distance to the nearest class, mostly along the directions in
which classes differ. Pose and background lie in the others, which count for less.
B: batch, P: photos, C: channels, N: classes.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from fgvc_lightning.training.probe import fit_gaussians

FLAGGED_SHARE = 0.05  # The share of new, known photos that are flagged.
_LEAST_WEIGHT = 0.01  # The least weight of directions in which no classes differ.
# Cross-validation ends once it has judged this many photos.
_ENOUGH_PHOTOS = 2000
_FEWEST_PHOTOS = 10


def fit_classes(features: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """What `distances` needs, for the classes in `labels.unique()`."""
    present, labels = labels.unique(return_inverse=True)
    centre, spread, _, means, covariance = fit_gaussians(features, labels, len(present))
    root = torch.linalg.cholesky(covariance).float()
    whitening = torch.linalg.solve_triangular(root.T, torch.eye(len(root)), upper=True)
    means = means @ whitening
    between = torch.linalg.svd(means - means.mean(0), full_matrices=False).Vh
    between = between[: len(present) - 1]
    # Few classes span few directions, in which any other object may pass for one.
    small = max(1 / len(present), _LEAST_WEIGHT) ** 0.5
    scaled = small * whitening + (1 - small) * (whitening @ between.T) @ between
    return {
        "centre": centre,
        "projection": scaled / spread[:, None],
        "means": small * means + (1 - small) * (means @ between.T) @ between,
    }


def distances(classes: dict[str, Tensor], features: Tensor) -> Tensor:
    """The `(B, N)` squared distances from `(B, C)` features to each class."""
    centre, projection, means = (
        classes[key].to(features.device) for key in ("centre", "projection", "means")
    )
    with torch.autocast(features.device.type, enabled=False):
        points = (features - centre) @ projection
        squares = points.square().sum(1, keepdim=True) + means.square().sum(1)
        return (squares - 2 * points @ means.T).clamp_min(1e-6)


def familiarity(known: dict[str, Tensor], features: Tensor) -> Tensor:
    """`(B,)` scores: 0 for a typical new photo of a class, and −1 at twice as far."""
    return _score(known["typical"], distances(known, features).amin(1))


def fit_familiarity(
    features: Tensor, labels: Tensor, held_out: Tensor
) -> dict[str, Tensor] | None:
    """What `familiarity` needs, with a threshold, if enough photos can be judged.

    Args:
        features: The training photos' `(P, C)` features.
        labels: Their `(P,)` labels.
        held_out: Other photos' features, or else the training photos' `(P,)` folds.
    """
    known, nearest = fit_classes(features, labels), torch.zeros(0)
    if held_out.is_floating_point():
        nearest = distances(known, held_out[_spread_over(held_out)]).amin(1)
    else:
        for fitted, judged in each_fold(labels, held_out):
            classes = fit_classes(features[fitted], labels[fitted])
            some = features[judged[_spread_over(judged)]]
            nearest = torch.cat([nearest, distances(classes, some).amin(1)])
            if len(nearest) >= _ENOUGH_PHOTOS:
                break
    if len(nearest) < _FEWEST_PHOTOS:
        return None
    known["typical"] = nearest.median()
    # A new photo is as likely to take any rank among these.
    rank = max(1, int(FLAGGED_SHARE * (len(nearest) + 1)))
    known["threshold"] = _score(known["typical"], nearest.topk(rank).values[-1])
    return known


def familiarity_lost(
    features: Tensor, labels: Tensor, rows: Tensor, changed: Tensor
) -> float:
    """What a new photo loses by a change that gives these rows `changed` features."""
    rest = torch.ones_like(labels, dtype=torch.bool).index_fill(0, rows, False)
    classes = fit_classes(features[rest], labels[rest])
    before, after = (distances(classes, x).amin(1) for x in (features[rows], changed))
    return max(0, float(_score(after, before).median()))


def each_fold(
    labels: Tensor, folds: Tensor, usable: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor]]:
    """The positions to fit on, and those of the fold that their classes can judge.

    Only `usable` photos are fitted on, and never those of fold −1.
    """
    usable = folds >= 0 if usable is None else usable & (folds >= 0)
    for fold in folds.unique():
        fitted = usable & (folds != fold)
        judged = (folds == fold) & torch.isin(labels, labels[fitted])
        if judged.any() and len(labels[fitted].unique()) > 1:
            yield fitted.nonzero()[:, 0], judged.nonzero()[:, 0]


def _spread_over(photos: Tensor) -> slice:
    return slice(None, None, -(-len(photos) // _ENOUGH_PHOTOS))


def _score(typical: Tensor, squares: Tensor) -> Tensor:
    return (typical.to(squares.device) / squares).log() / math.log(4)
