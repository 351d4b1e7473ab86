"""What a run needs to know of a user's own LightningDataModule."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import xxhash
from pytorch_lightning import LightningDataModule
from pytorch_lightning.utilities.model_helpers import is_overridden
from pytorch_lightning.utilities.seed import isolate_rng
from torch.utils.data import DataLoader, RandomSampler, Subset

from fgvc_lightning.data.file_hashes import FileHashes, cache_folder, text_digest
from fgvc_lightning.data.samples import SPLITS, Sample, preview_list
from fgvc_lightning.errors import UserError, require

_HASHED_ITEMS = 32


class OwnData:
    """Answers for such a module what `FGVCDataModule` answers for itself.

    The module is built and set up under one fixed seed. So a `random_split` in it is
    the same for every run, and for `fit` and a later `test`.
    """

    kind, searched, resize_size = "own", None, None

    def __init__(self, build: Callable[[], LightningDataModule]) -> None:
        with _fixed_seed():
            self.module: Any = build()
        self.root = self.layout = type(self.module).__name__
        self.warnings = [
            "with your own data module, copies of training photos are not searched for"
        ]
        self._batch_sizes: dict[str, int] = {}
        self.superclasses: dict[str, str] = {}
        self.left_out = self.copies_kept = dict.fromkeys(SPLITS, 0)
        vars(self.module)["setup"] = _fixed_seed()(self.module.setup)

    @cached_property
    def _datasets(self) -> dict[str, Any]:
        self.module.prepare_data()
        datasets = {}
        for split, stage in zip(SPLITS, ("fit", "", "test"), strict=True):
            if is_overridden(hook := f"{split}_dataloader", self.module):
                if stage:
                    self.module.setup(stage)
                loader = getattr(self.module, hook)()
                require(
                    isinstance(loader, DataLoader)
                    and hasattr(loader.dataset, "__getitem__"),
                    f"{self.root}.{hook} must give one DataLoader of an indexed "
                    "dataset",
                )
                require(
                    split != "test" or not isinstance(loader.sampler, RandomSampler),
                    f"{self.root}.{hook} must not shuffle, so that runs can be "
                    "compared",
                )
                datasets[split] = loader.dataset
                self._batch_sizes[split] = loader.batch_size or 1
        require("train" in datasets, f"{self.root} has no train_dataloader")
        return datasets

    @cached_property
    def class_names(self) -> list[str]:
        sources = self.module, unwrap(self._datasets["train"])[0]
        for key in ("class_names", "classes"):
            for source in sources:
                if len(names := getattr(source, key, ())):
                    return list(map(str, names))
        if not hasattr(self.module, "num_classes"):
            raise UserError(
                f"{self.root} needs an attribute `num_classes` or `classes`"
            )
        return list(map(str, range(self.module.num_classes)))

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def batch_size(self) -> int:
        self.samples("train")
        return self._batch_sizes["train"]

    @cached_property
    def image_size(self) -> int:
        with _fixed_seed():
            item = self._datasets["train"][0]
        shape: Any = (
            getattr(item[0], "shape", ()) if isinstance(item, tuple | list) else ()
        )
        require(
            len(shape) == 3 and shape[0] == 3 and shape[1] == shape[2],
            f"{self.root} must give (image, label) pairs, each image a square (3, H, "
            "W) tensor",
        )
        return shape[1]

    def samples(self, split: str) -> Sequence[Sample]:
        """Named by their files if the dataset lists them, and else by number."""
        dataset, positions = unwrap(self._datasets.get(split, ()))
        listed = getattr(dataset, "samples", None) or [("", -1)] * len(dataset)
        if not isinstance(listed[0][0] if listed else "", str | Path):
            listed = [("", -1)] * len(dataset)
        root = f"{getattr(dataset, 'root', '')}/"
        files = ((str(listed[i][0]), i, listed[i][1]) for i in positions)
        return [
            Sample(file, file.removeprefix(root) or str(i), label)
            for file, i, label in files
        ]

    def fingerprint(self, splits: Sequence[str]) -> str:
        """Hash the names, the labels and the files; without files, a few items."""
        parts: list[object] = [self.class_names]
        for split in splits:
            samples = self.samples(split)
            parts += [
                [s.name for s in samples],
                dataset_labels(self._datasets.get(split)),
            ]
            if samples and samples[0].file:
                parts.append(self._digests(samples))
                continue
            with _fixed_seed():
                for index in range(0, len(samples), len(samples) // _HASHED_ITEMS + 1):
                    image, label = self._datasets[split][index][:2]
                    parts.append(
                        (
                            xxhash.xxh3_64_hexdigest(np.asarray(image).tobytes()),
                            int(label),
                        )
                    )
        return text_digest(repr(parts))

    def prepare(self, splits: Sequence[str]) -> None:
        """Refuse a test on files that training uses."""
        if "test" not in splits:
            return
        test, train = self.samples("test"), self.samples("train")
        require(test, f"{self.root} has no test photos")
        trained = {sample.file for sample in train} - {""}
        shared = [sample.name for sample in test if sample.file in trained]
        require(
            not shared,
            f"{self.root} tests on its training photos: {preview_list(shared)}",
        )

    def check_processes(self, world_size: int) -> None:
        """Lightning shards its loaders, and each process has their whole batch size."""

    def _digests(self, samples: Sequence[Sample]) -> list[str]:
        files = [str(Path(sample.file).absolute()) for sample in samples]
        return FileHashes(cache_folder(None), Path(files[0]).parent).digests(files)


def unwrap(dataset: Any) -> tuple[Any, Sequence[int]]:
    """The dataset under any Subsets, and the positions in it that they keep."""
    if not isinstance(dataset, Subset):
        return dataset, range(len(dataset) if hasattr(dataset, "__len__") else 0)
    inner, positions = unwrap(dataset.dataset)
    return inner, [positions[i] for i in dataset.indices] if positions else []


def dataset_labels(dataset: Any) -> list[int]:
    """Its labels, if it lists them as torchvision's datasets or ours do."""
    inner, positions = unwrap(dataset)
    labels = getattr(inner, "targets", getattr(inner, "labels", ()))
    return (
        [int(labels[i]) for i in positions or range(len(labels))] if len(labels) else []
    )


@contextmanager
def _fixed_seed() -> Iterator[None]:
    with isolate_rng(include_cuda=False):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        yield
