"""The one LightningDataModule."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path
from typing import Literal

import numpy as np
from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from fgvc_lightning import ownership
from fgvc_lightning.data import loading
from fgvc_lightning.data.cache import PixelCache
from fgvc_lightning.data.columns import Columns
from fgvc_lightning.data.decoding import decoders_differ, load_image
from fgvc_lightning.data.generated import generated_folder, read_generated
from fgvc_lightning.data.layouts import BENCHMARKS, read_dataset
from fgvc_lightning.data.memory import FileMemory, cache_folder, text_digest
from fgvc_lightning.data.samples import SPLITS, Batch, Sample, some
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.data.splitting import complete_splits, warn_of_thin_splits
from fgvc_lightning.data.traits import read_traits
from fgvc_lightning.data.transforms import Augmentation, Resizing, default_resize_size
from fgvc_lightning.errors import require
from fgvc_lightning.files import write_csv
from fgvc_lightning.machine import usable_cores

MAX_SIZE = 4096


class FGVCDataModule(LightningDataModule):
    """A benchmark, class folders, a CSV file of photos, or generated images.

    Set the attributes `seed` (order and augmentation) and, to resume, `first_epoch`
    before training.

    Args:
        root: A dataset's folder or a CSV file. Without it, images are generated.
        dataset: cub, nabirds, dogs, cars, aircraft, folders or csv, where the layout
            does not say.
        image_size: Side of the crop that the model sees.
        resize_size: Side of the square that the crop is cut from. By default 510 for
            384, 600 for 448, and otherwise in the ratio 510/384.
        batch_size: Photos in one batch over all processes.
        val_fraction: Share of each class's training photos to hold out, for data
            without a validation split.
        test_fraction: Share of each class to test on, for data without a test split.
        split_seed: Decides those splits. The run's seed does not.
        augment: Train on random crops and flips, not on the central crop.
        blur: Probability of Gaussian blur in training.
        sharpen: Probability of sharpening in training.
        num_workers: Loader processes for each device; by default chosen for the
            machine. It never changes a result.
        cache: Keep the resized photos on disk, and a frozen backbone's stages.
        cache_dir: Where. By default $FGVC_CACHE_DIR, or the user's cache folder.
        generated_classes: Classes of generated images.
        generated_per_class: Generated training images in each class. Half as many
            again are made for testing.
        generated_test_photos: The fewest generated test images, over all classes.
        path_column: The heading of a table's column of photos, where it is unusual.
        label_column: The same for the labels.
        split_column: The same for the splits; `none` draws them instead.
        group_column: The same for the groups, such as one animal, that a drawn split
            keeps together; `none` ignores a column called group.
        decoder: 1 decodes as release 0.1.0 did, without colour profiles.
    """

    def __init__(
        self,
        root: str | None = None,
        dataset: str | None = None,
        image_size: int = 384,
        resize_size: int | None = None,
        batch_size: int = 12,
        val_fraction: float = 0.0,
        test_fraction: float = 0.2,
        split_seed: int = 0,
        augment: bool = True,
        blur: float = 0.0,
        sharpen: float = 0.0,
        num_workers: int | None = None,
        cache: bool = True,
        cache_dir: str | None = None,
        generated_classes: int = 8,
        generated_per_class: int = 60,
        path_column: str | None = None,
        label_column: str | None = None,
        split_column: str | None = None,
        group_column: str | None = None,
        decoder: Literal[1, 2] = 2,
        generated_test_photos: int = 0,
    ) -> None:
        super().__init__()
        if resize_size is None:
            resize_size = default_resize_size(image_size)
        for name, value, low, high in (
            ("image_size", image_size, 8, MAX_SIZE),
            ("resize_size", resize_size, image_size, 2 * MAX_SIZE),
            ("batch_size", batch_size, 1, 65536),
            ("val_fraction", val_fraction, 0, 0.9),
            ("test_fraction", test_fraction, 0, 1),
            ("blur", blur, 0, 1),
            ("sharpen", sharpen, 0, 1),
            ("num_workers", num_workers or 0, 0, 256),
        ):
            message = f"--data.{name} must be from {low} to {high}, got {value}"
            require(low <= value <= high, message)
        self.image_size, self.resize_size = image_size, resize_size
        self.batch_size, self.num_workers = batch_size, num_workers
        require(
            augment or not (blur or sharpen),
            "--data.blur and --data.sharpen need --data.augment true",
        )
        self.augment, self.augmentation = augment, Augmentation(blur, sharpen)
        self.seed = 0
        self.first_epoch = 0

        folder = cache_folder(cache_dir)
        if root is None:
            require(dataset in (None, "generated"), "--data.dataset needs --data.root")
            drawn = generated_folder(
                folder, generated_classes, generated_per_class, generated_test_photos
            )
            index = read_generated(drawn)
        else:
            columns = Columns(path_column, label_column, split_column, group_column)
            index = read_dataset(root, dataset, columns)
        self.root, self.searched, self.layout = index.root, index.searched, index.layout
        # The splits as the data's owner made them; "train" holds all other photos.
        self.given = dict(index.splits)
        self._memory = FileMemory(folder, self.root)
        complete_splits(
            index,
            self._memory,
            val_fraction=val_fraction,
            test_fraction=test_fraction,
            seed=split_seed,
        )
        warn_of_thin_splits(index)
        self.kind, self.class_names = index.kind, index.class_names
        self.groups, self.warnings = index.groups, index.warnings
        self._splits = index.splits
        self.cache_folder = folder if cache else None
        self._resizing = Resizing(resize_size, index.crop_bottom, decoder)
        self._prepared: dict[str, list[str]] = {}  # Split: its photos' cache keys.
        self._checked: dict[str, Seen] = {}  # Split: what it was last kept apart from.
        # By split: photos left out because training used them or their like, and
        # those that a benchmark keeps all the same.
        self.left_out = dict.fromkeys(SPLITS, 0)
        self.copies_kept = dict.fromkeys(SPLITS, 0)

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def preprocessing(self) -> dict[str, int]:
        """The keywords with which `evaluation_pixels` repeats these loaders."""
        return {"image_size": self.image_size, **asdict(self._resizing)}

    def use_decoder(self, decoder: int) -> None:
        """Decode photos as a model that trained with this decoder expects."""
        if decoder != self._resizing.decoder:
            self._resizing = replace(self._resizing, decoder=decoder)
            self._prepared.clear()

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
            f"{self.root} has classes that the model does not know: {some(unknown)}. "
            f"It knows {some(names)}",
        )
        self._splits, self.given = (
            {
                split: [s._replace(label=labels.get(old[s.label], -1)) for s in samples]
                for split, samples in splits.items()
            }
            for splits in (self._splits, self.given)
        )
        self.class_names = list(names)

    def use_samples(self, split: str, samples: Iterable[Sample]) -> None:
        """Make a split of other photos of this dataset."""
        self._splits[split] = list(samples)
        self._prepared.pop(split, None)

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

    def fingerprint(self, splits: Sequence[str]) -> str:
        """Hash the class names and these splits' names, labels and pixels."""
        resizing = self._resizing
        parts: list[object] = [self.class_names, resizing.crop_bottom]
        photos = [(split, s) for split in sorted(splits) for s in self.samples(split)]
        parts.append([f"{split} {s.label} {s.name}" for split, s in photos])
        files = [sample.file for _, sample in photos]
        parts.append(self._memory.digests(files))
        # Where decoder 1 gave the same pixels, its runs keep their ids.
        if resizing.decoder > 1 and (
            any(self._memory.recall("rendering", decoders_differ, files))
            or any(resizing.banner(file) != resizing.crop_bottom for file in files)
        ):
            parts.append(resizing.decoder)
        return text_digest(json.dumps(parts))

    def write_split(self, path: Path) -> None:
        """Record each photo's split, as a CSV file that is itself a dataset."""
        rows = (
            (sample.file, self.class_names[sample.label], split, sample.group)
            for split in SPLITS
            for sample in self.samples(split)
        )
        write_csv(path, ("path", "label", "split", "group"), rows, ownership.RUN)

    def check_processes(self, world_size: int) -> None:
        """Refuse a number of processes that cannot share the work evenly."""
        require(
            self.batch_size % world_size == 0,
            f"--data.batch_size {self.batch_size} is the batch of all processes "
            f"together, and does not divide among {world_size}",
        )
        for split in ("val", "test"):
            count = len(self.samples(split))
            require(
                not 0 < count < world_size,
                f"the {split} split has {count} photos, too few for {world_size} "
                "processes",
            )

    def prepare(self, splits: Sequence[str]) -> None:
        """Check that these splits can be used, and decode each new photo once."""
        for split in splits:
            if split in self._prepared:
                continue
            if split == "test" and split not in self._checked:
                self.keep_unseen(split, self.seen(), self.kind)
            files = [sample.file for sample in self.samples(split)]
            self._check_size(split, len(files))
            if self.cache_folder is None:
                self._memory.recall("decoding", lambda f: load_image(f).mode, files)
                self._prepared[split] = []
            else:
                digests = self.digests(split)
                PixelCache(self.cache_folder, self._resizing).fill(files, digests)
                self._prepared[split] = digests

    def _check_size(self, split: str, count: int) -> None:
        if split == "test":
            require(
                count or not self.left_out[split],
                f"training used all the test photos of {self.root}, or their like",
            )
            require(count, f"{self.root} has no test photos; set --data.test_fraction")
        if split == "train":
            require(count, f"{self.root} has no training photos")
            require(
                self.num_classes > 1,
                f"{self.root} has only one class, {self.class_names[0]}",
            )
            require(
                count >= self.batch_size,
                f"--data.batch_size {self.batch_size} is more than the {count} "
                "training photos",
            )

    def setup(self, stage: str) -> None:
        needs = {"fit": ["train", "val"], "validate": ["val"]}
        self.prepare(needs.get(stage, ["test"]))

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loader("train", training=True)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.scoring_dataloader("val") if self.samples("val") else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.scoring_dataloader("test")

    def scoring_dataloader(self, split: str) -> DataLoader[Batch]:
        """Every photo of a split once, in order and centrally cropped."""
        return self._loader(split, training=False)

    def _loader(self, split: str, *, training: bool) -> DataLoader[Batch]:
        trainer = self.trainer
        rank, world_size = (
            (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        )
        self.check_processes(world_size)
        self.prepare([split])
        samples, digests = self.samples(split), self._prepared[split]
        cache = self.cache_folder and PixelCache(self.cache_folder, self._resizing)

        def resized(index: int) -> Tensor:
            file = samples[index].file
            return cache.read(file, digests[index]) if cache else self._resizing(file)

        batches = loading.Batches(
            resized,
            [sample.label for sample in samples],
            self.image_size,
            self.augmentation if training and self.augment else None,
            self.seed,
        )
        shape = (len(samples), self.batch_size, rank, world_size)
        device = trainer.strategy.root_device.type if trainer else "cpu"
        return loading.make_loader(
            batches,
            loading.TrainingOrder(*shape, self.seed, self.first_epoch)
            if training
            else loading.EvaluationOrder(*shape),
            workers=self._workers(device),
            pin_memory=device == "cuda",
        )

    def _workers(self, device: str) -> int:
        if self.num_workers is not None:
            return self.num_workers
        if device == "cpu" or self.trainer is None:
            return 0  # Workers would only take cores from the model.
        spare = usable_cores() // self.trainer.num_devices - 1
        return max(0, min(spare, 4 if self.cache_folder else 8))
