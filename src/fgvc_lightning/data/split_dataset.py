"""Which photos a dataset has, and in which split. None is read until it is needed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from fgvc_lightning import ownership
from fgvc_lightning.data.file_hashes import FileHashes
from fgvc_lightning.data.generated import generated_folder, read_generated
from fgvc_lightning.data.layouts import BENCHMARKS
from fgvc_lightning.data.samples import SPLITS, Index, Sample, preview_list
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.data.splitting import (
    complete_splits,
    deal_folds,
    warn_of_thin_splits,
)
from fgvc_lightning.data.traits import read_traits
from fgvc_lightning.errors import require
from fgvc_lightning.files import write_csv


def _from_index(name: str) -> Any:
    return property(lambda self: getattr(self._index, name))


class SplitDataset:
    """A dataset with all three splits.

    Args:
        index: The dataset as its reader found it, or None to generate one.
        generated: The classes, photos a class and test photos to generate.
        cache: The cache folder.
        splitting: The keywords of `complete_splits`.
    """

    kind, root, layout, searched = map(
        _from_index, ("kind", "root", "layout", "searched")
    )
    class_names, superclasses = map(_from_index, ("class_names", "superclasses"))
    # The splits as the data's owner made them; "train" holds all other photos.
    given = _from_index("splits")

    def __init__(
        self,
        index: Index | None,
        generated: tuple[int, int, int],
        cache: Path,
        splitting: dict[str, Any],
    ) -> None:
        self._read, self._generated = index, generated
        self._cache, self._splitting = cache, splitting
        if index:
            self._memory = FileHashes(cache, index.root)  # It checks the cache's place.
        self._checked: dict[str, Seen] = {}  # Split: what it was last kept apart from.
        # By split: photos left out because training used them or their like, and
        # those that a benchmark keeps all the same.
        self.left_out = dict.fromkeys(SPLITS, 0)
        self.copies_kept = dict.fromkeys(SPLITS, 0)

    @cached_property
    def _index(self) -> Index:
        return self._read or read_generated(
            generated_folder(self._cache, *self._generated)
        )

    @cached_property
    def _memory(self) -> FileHashes:
        return FileHashes(self._cache, self.root)

    @cached_property
    def _splits(self) -> dict[str, list[Sample]]:
        index = replace(self._index, splits=dict(self.given))
        complete_splits(index, self._memory, **self._splitting)
        warn_of_thin_splits(index)
        return index.splits

    @property
    def warnings(self) -> list[str]:
        self.samples("train")  # Splitting adds some.
        return self._index.warnings

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    def samples(self, split: str) -> Sequence[Sample]:
        """The photos of "train", "val" or "test", as `Batch.indices` counts them."""
        return self._splits[split]

    def use_classes(self, names: Sequence[str]) -> None:
        """Number the classes as a model with these class names does."""
        labels = {name: label for label, name in enumerate(names)}
        old = self.class_names
        if old == list(names):
            return
        used = {old[s.label] for samples in self._splits.values() for s in samples}
        unknown = sorted(used - set(labels))
        require(
            not unknown,
            f"{self.root} has classes that the model does not know: "
            f"{preview_list(unknown)}. It knows {preview_list(names)}",
        )
        self._splits, self._index.splits = (
            {
                split: [s._replace(label=labels.get(old[s.label], -1)) for s in samples]
                for split, samples in splits.items()
            }
            for splits in (self._splits, self.given)
        )
        self._index.class_names = list(names)

    def use_samples(self, split: str, samples: Iterable[Sample]) -> None:
        """Make a split of other photos of this dataset."""
        self._splits[split] = list(samples)

    def traits(self, samples: Sequence[Sample]) -> np.ndarray:
        return read_traits(samples, self._memory)

    def seen(self) -> Seen:
        """What training on this data sees. It opens no photo of a given test split."""
        splits = {split: self.traits(self.samples(split)) for split in SPLITS[:2]}
        if self.given["test"]:
            return Seen({**splits, "test": read_traits(self.given["test"], None)})
        return Seen({**splits, "test": self.traits(self.samples("test"))})

    def keep_unseen(self, split: str, seen: Seen, kind: str | None) -> None:
        """Leave out of a split what a model has `seen` in data of this `kind`.

        A benchmark that the model trained on keeps its official test split.
        """
        if split in self._checked and self._checked[split].is_like(seen):
            return
        self._checked[split] = seen
        photos = self.traits(self.samples(split))
        given, used = bool(self.given[split]), np.zeros(len(photos), bool)
        facts = [f"{split} {given}".encode(), photos, *seen.splits.values()]
        used[
            self._memory.once(facts, lambda: seen.used(photos, split, given=given))
        ] = True
        if split == "test" and kind == self.kind and kind in (*BENCHMARKS, "generated"):
            moved = seen.in_place(photos, ["train", "val"])
            self.copies_kept[split], used = int((used & ~moved).sum()), moved
        if used.any():
            self.left_out[split] += int(used.sum())
            self.use_samples(split, compress(self.samples(split), ~used))

    def digests(self, split: str) -> list[str]:
        """A hash of each photo's content, in the order of `samples`."""
        return self._memory.digests([sample.file for sample in self.samples(split)])

    def folds(self, split: str) -> list[int]:
        """Each photo's fold for cross-validation, by the rules of a drawn split."""
        return deal_folds(self.samples(split), self.kind, self._memory)

    def write_split(self, path: Path) -> None:
        """Record each photo's split, as a CSV file that is itself a dataset."""
        rows = (
            (sample.file, self.class_names[sample.label], split, sample.group)
            for split in SPLITS
            for sample in self.samples(split)
        )
        write_csv(path, ("path", "label", "split", "group"), rows, ownership.RUN)
