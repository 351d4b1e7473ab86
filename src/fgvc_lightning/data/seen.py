"""The photos that a model has seen, so that no score ever includes one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from fgvc_lightning.data.duplicates import Pair, connected, standardised
from fgvc_lightning.data.samples import SPLITS
from fgvc_lightning.data.traits import TRAITS, equal, related


@dataclass(frozen=True)
class Seen:
    """Each split of a model's data as `TRAITS` rows, which its checkpoint keeps."""

    splits: Mapping[str, np.ndarray]

    def stored(self) -> dict[str, Any]:
        """As tensors, which a checkpoint can hold without running code."""
        return {
            split: {key: torch.tensor(rows[key].copy()) for key in TRAITS.names or ()}
            for split, rows in self.splits.items()
        }

    @classmethod
    def from_stored(cls, stored: Mapping[str, Mapping[str, torch.Tensor]]) -> Self:
        splits = {}
        for split in SPLITS:
            columns = stored.get(split, {})
            splits[split] = np.zeros(len(columns.get("content", ())), TRAITS)
            for key, column in columns.items():
                splits[split][key] = column.cpu().numpy()
        return cls(splits)

    def __or__(self, other: Self) -> Self:
        """What a model has seen after training on both."""
        if self.is_like(other) or not len(self._rows(SPLITS)):
            return other
        return type(self)(
            {s: np.concatenate([self.splits[s], other.splits[s]]) for s in SPLITS}
        )

    def is_like(self, other: Self) -> bool:
        return all(
            np.array_equal(self.splits[s]["content"], other.splits[s]["content"])
            for s in SPLITS
        )

    def in_place(self, photos: np.ndarray, splits: Iterable[str]) -> np.ndarray:
        """Which `photos` lie where one of these splits' photos lay."""
        rows = self._rows(splits)
        found = _among(photos, rows, "file")
        return (
            found | _among(photos, rows, "name") if self._has_moved(photos) else found
        )

    def held_out(self, photos: np.ndarray, split: str) -> np.ndarray:
        """Which `photos` are this split's own: in their place, or else renamed."""
        placed = self.in_place(photos, [split])
        own = self.splits[split]
        away = own[~_among(own, photos[placed], "file", "name")]
        if not len(away):
            return placed
        return placed | _linked(
            away, photos, related(np.concatenate([away, photos]))[0]
        )

    def used(self, photos: np.ndarray, split: str, *, given: bool) -> list[int]:
        """The `photos` that the splits before `split` hold, or hold relatives of.

        In a split that the data's owner has `given`, frames of a burst do not count.
        """
        earlier = SPLITS[: SPLITS.index(split)]
        rows, own = self._rows(earlier), self.splits[split]
        exact = _among(photos, rows, "content", "pixels")
        # The run's own split was judged when it was drawn.
        judged = _among(photos, own, "content", "pixels")
        # So was a group that the owner put on both sides.
        grouped = _among(photos, rows, "group") & ~_among(photos, own, "group")
        if judged.all():
            return np.flatnonzero(exact | grouped).tolist()
        joined = np.concatenate([rows, photos])
        same, frames, _ = related(joined)
        links = same if given else same + frames + equal(joined, "group")
        close = _linked(rows, photos, links) | self.in_place(photos, earlier)
        return np.flatnonzero(exact | grouped | (close & ~judged)).tolist()

    def _rows(self, splits: Iterable[str]) -> np.ndarray:
        return np.concatenate([self.splits[split] for split in splits])

    def _has_moved(self, photos: np.ndarray) -> bool:
        """Whether equal names mean equal photos; other data may be numbered alike."""
        rows = self._rows(SPLITS)
        rows = rows[rows["pixels"] != 0]
        _, old, new = np.intersect1d(rows["name"], photos["name"], return_indices=True)
        if not len(old):
            return False
        order = np.argsort(rows["label"][old], kind="stable")[:: len(old) // 1000 + 1]
        before, now = rows["look"][old[order]], photos["look"][new[order]]
        if np.median((standardised(before) * standardised(now)).sum((1, 2))) > 0.4:
            return True
        # After heavy crops, a photo's grey levels are still nearer to its namesake's
        # than to those of the next photo of its class.
        before, now = (
            np.sort(x.reshape(len(x), -1)).astype(int) for x in (before, now)
        )
        own, other = (np.abs(now - x).sum(1) for x in (before, np.roll(before, 1, 0)))
        alike = np.roll(rows["label"][old[order]], 1) == rows["label"][old[order]]
        lead = np.sign(other - own)[alike]
        return bool(lead.sum() > 3 * len(lead) ** 0.5)


def _among(photos: np.ndarray, rows: np.ndarray, *keys: str) -> np.ndarray:
    matches = [np.isin(photos[key], rows[key]) & (photos[key] != 0) for key in keys]
    return np.logical_or.reduce(matches)


def _linked(rows: np.ndarray, photos: np.ndarray, links: list[Pair]) -> np.ndarray:
    """Which `photos` reach one of `rows`; `links` count through both, in that order."""
    found = np.zeros(len(rows) + len(photos), bool)
    for unit in connected(links):
        found[unit] = unit[0] < len(rows)
    return found[len(rows) :]
