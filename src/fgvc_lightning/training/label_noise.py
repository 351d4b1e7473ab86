"""Ranks photos by how much better another class explains them than their label.

P: photos, C: channels.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from fgvc_lightning.training.calibration import fit_temperature
from fgvc_lightning.training.familiarity import distances, each_fold, fit_classes

_SURELY_WRONG = 2.0  # Log odds.
_PHOTOS_AT_ONCE = 4096


class Suspicion(NamedTuple):
    suggested: Tensor  # (P,): the nearest other class
    log_odds: Tensor  # (P,): of that class against the label, or −inf if not judged


def suspect_labels(features: Tensor, labels: Tensor, folds: Tensor) -> Suspicion:
    """Judge each of `(P, C)` features by the other folds. Fold −1 judges none.

    A second round leaves the worst suspects out of their classes, which they distort.
    """
    first = _judge(features, labels, folds, None)
    second = _judge(features, labels, folds, first.log_odds < _SURELY_WRONG)
    judged = second.log_odds.isfinite()
    return Suspicion(*(b.where(judged, a) for a, b in zip(first, second, strict=True)))


def _judge(
    features: Tensor, labels: Tensor, folds: Tensor, usable: Tensor | None
) -> Suspicion:
    suggested, leads = labels.clone(), torch.full(labels.shape, -torch.inf)
    for fitted, judged in each_fold(labels, folds, usable):
        classes = fit_classes(features[fitted], labels[fitted])
        present = labels[fitted].unique()
        for part in judged.split(_PHOTOS_AT_ONCE):
            squares = distances(classes, features[part])
            # Heavy tails: a photo that is far from every class says little for any.
            logits = -(squares + squares.amin(1).median()).log()
            own = torch.searchsorted(present, labels[part])[:, None]
            rivals = logits.scatter(1, own, -torch.inf).topk(1)
            suggested[part] = present[rivals.indices[:, 0]]
            leads[part] = (rivals.values - logits.gather(1, own))[:, 0]
    return Suspicion(suggested, leads * _sharpness(leads[leads.isfinite()]))


def _sharpness(leads: Tensor) -> float:
    """The factor that makes leads into calibrated log odds."""
    if not len(leads):
        return 1.0
    scale = float(leads.abs().mean()) + 1e-9
    pairs = torch.stack([torch.zeros_like(leads), leads / scale], 1)
    return 1 / scale / fit_temperature(pairs, torch.zeros(len(leads), dtype=torch.long))
