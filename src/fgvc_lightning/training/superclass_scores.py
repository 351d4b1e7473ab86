"""Scores for superclasses, such as all gulls (HERBS, Table IV)."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torchmetrics.functional.classification import multiclass_f1_score


class SuperclassScore(NamedTuple):
    """A row of groups.csv, which calls a superclass a group."""

    group: str
    classes: int
    photos: int
    accuracy: float  # Share of the group's photos given their exact class.
    f1: float  # Mean over the group's classes.
    out_of_group: int  # The group's photos given a class outside it.


def score_superclasses(
    labels: Sequence[str], predicted: Sequence[str], superclass_of: Mapping[str, str]
) -> list[SuperclassScore]:
    """Score each superclass that has photos."""
    if not superclass_of:
        return []
    names, numbers = np.unique([labels, predicted], return_inverse=True)
    truths, guesses = torch.from_numpy(numbers).view(2, -1)
    f1 = multiclass_f1_score(guesses, truths, len(names) + 1, average=None).numpy()
    parents = np.array([superclass_of.get(name, "") for name in names])
    scores: list[SuperclassScore] = []
    for name in sorted(set(parents[truths.numpy()]) - {""}):
        own = parents[truths.numpy()] == name
        classes = truths[own].unique().numpy()
        accuracy = float((truths == guesses)[own].double().mean())
        strays = int((parents[guesses[own].numpy()] != name).sum())
        row = len(classes), int(own.sum()), accuracy, float(f1[classes].mean()), strays
        scores.append(SuperclassScore(str(name), *row))
    return scores
