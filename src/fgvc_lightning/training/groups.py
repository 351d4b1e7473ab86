"""Scores for generic classes, such as all gulls (HERBS, Table IV)."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple


class GroupScore(NamedTuple):
    group: str
    classes: int
    photos: int
    accuracy: float  # Share of the group's photos given their exact class.
    f1: float  # Mean over the group's classes.
    out_of_group: int  # The group's photos given a class outside it.


def score_groups(
    labels: Sequence[str], predicted: Sequence[str], groups: Mapping[str, str]
) -> list[GroupScore]:
    """Score each group that has photos; `groups` maps a class to its group."""
    pairs = list(zip(labels, predicted, strict=True))
    photos, claims = Counter(labels), Counter(predicted)
    hits = Counter(label for label, guess in pairs if label == guess)
    strays = Counter(
        label for label, guess in pairs if groups.get(label) != groups.get(guess)
    )
    members = defaultdict(list)
    for name in sorted(photos.keys() & groups.keys()):
        members[groups[name]].append(name)
    return [
        GroupScore(
            group,
            len(names),
            total := sum(photos[name] for name in names),
            sum(hits[name] for name in names) / total,
            fmean(2 * hits[name] / (photos[name] + claims[name]) for name in names),
            sum(strays[name] for name in names),
        )
        for group, names in sorted(members.items())
    ]
