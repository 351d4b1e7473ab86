"""Ranks photos by how much better another class explains them than their label.

P: photos, C: channels.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from fgvc_lightning.training.calibration import fit_temperature
from fgvc_lightning.training.familiarity import distances, each_fold, fit_classes

_SURELY_WRONG = 2.0  # Log odds.
_FEWEST_EXAMPLES = 2  # A photo is judged only if its class has this many others.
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
    suggested, own = labels.clone(), torch.full(labels.shape, torch.nan)
    rival = own.clone()
    for fitted, judged in each_fold(labels, folds, usable):
        classes = fit_classes(features[fitted], labels[fitted])
        present = labels[fitted].unique()
        sizes = labels[fitted].bincount()
        judged = judged[sizes[labels[judged]] >= _FEWEST_EXAMPLES]
        for part in judged.split(_PHOTOS_AT_ONCE):
            squares = distances(classes, features[part])
            columns = torch.searchsorted(present, labels[part])[:, None]
            own[part] = squares.gather(1, columns)[:, 0]
            rival[part], nearest = squares.scatter(1, columns, torch.inf).min(1)
            suggested[part] = present[nearest]
    judges = own.isfinite() & (folds >= 0)
    if not judges.any():
        return Suspicion(suggested, torch.full_like(own, -torch.inf))
    # Heavy tails: a photo that is far from every class says little for any.
    typical = own.minimum(rival)[judges].median()
    leads = ((own + typical) / (rival + typical)).log()
    leads /= leads[judges].abs().median() + 1e-9
    # Only close calls set the scale, because plainly wrong labels would flatten it.
    pairs = F.pad(leads[judges & (leads.abs() <= 1), None], (1, 0))
    leads /= fit_temperature(pairs, torch.zeros(len(pairs), dtype=torch.long))
    return Suspicion(suggested, leads.where(own.isfinite(), -torch.inf))
