"""The one LightningDataModule."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from pytorch_lightning import LightningDataModule
from torch import Tensor
from torch.utils.data import DataLoader

from fgvc_lightning.data import loading
from fgvc_lightning.data.cache import PixelCache
from fgvc_lightning.data.generated import generated_folder, read_generated
from fgvc_lightning.data.images import load_image
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.memory import FileMemory, cache_folder, text_digest
from fgvc_lightning.data.samples import SPLITS, Batch, Sample, some
from fgvc_lightning.data.splitting import complete_splits, warn_of_thin_splits
from fgvc_lightning.data.transforms import (
    Augmentation,
    default_resize_size,
    resized_pixels,
)
from fgvc_lightning.errors import require
from fgvc_lightning.files import write_csv
from fgvc_lightning.machine import usable_cores

MAX_SIZE = 4096


class FGVCDataModule(LightningDataModule):
    """A benchmark, class folders, a CSV file of photos, or generated images.

    Set the attributes `seed` (order and augmentation) and, to resume, `first_epoch`
    before training. Give the Trainer `use_distributed_sampler=False`.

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
            drawn = generated_folder(folder, generated_classes, generated_per_class)
            index = read_generated(drawn)
        else:
            index = read_dataset(root, dataset)
        self.root = index.root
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
        self.crop_bottom = index.crop_bottom
        self._splits = index.splits
        self.cache_folder = folder if cache else None
        self._cache = (
            PixelCache(folder, resize_size, self.crop_bottom) if cache else None
        )
        self._prepared: dict[str, list[str]] = {}  # Split: its photos' cache keys.

    @property
    def num_classes(self) -> int:
        return len(self.class_names)

    @property
    def preprocessing(self) -> dict[str, int]:
        """The keywords with which `evaluation_pixels` repeats these loaders."""
        names = ("image_size", "resize_size", "crop_bottom")
        return {name: getattr(self, name) for name in names}

    def samples(self, split: str) -> Sequence[Sample]:
        """The photos of "train", "val" or "test", as `Batch.indices` counts them."""
        return self._splits[split]

    def use_classes(self, names: Sequence[str]) -> None:
        """Number the classes as a model with these class names does."""
        labels = {name: label for label, name in enumerate(names)}
        old = self.class_names
        used = {old[s.label] for samples in self._splits.values() for s in samples}
        unknown = sorted(used - set(labels))
        require(
            not unknown,
            f"{self.root} has classes that the model does not know: {some(unknown)}. "
            f"It knows {some(names)}",
        )
        for samples in self._splits.values():
            samples[:] = [s._replace(label=labels[old[s.label]]) for s in samples]
        self.class_names = list(names)

    def digests(self, split: str) -> list[str]:
        """A hash of each photo's content, in the order of `samples`."""
        return self._memory.digests([sample.file for sample in self.samples(split)])

    def exclude(self, split: str, digests: Collection[str]) -> int:
        """Remove the photos with these contents from a split, and count them."""
        unwanted = set(digests)
        photos = list(zip(self.samples(split), self.digests(split), strict=True))
        self._splits[split] = [s for s, digest in photos if digest not in unwanted]
        self._prepared.pop(split, None)
        return len(photos) - len(self._splits[split])

    def fingerprint(self, splits: Sequence[str]) -> str:
        """Hash the class names and these splits' names, labels and photo contents."""
        parts: list[object] = [self.class_names, self.crop_bottom]
        photos = [(split, s) for split in sorted(splits) for s in self.samples(split)]
        parts.append([f"{split} {s.label} {s.name}" for split, s in photos])
        parts.append(self._memory.digests([sample.file for _, sample in photos]))
        return text_digest(json.dumps(parts))

    def write_split(self, path: Path) -> None:
        """Record each photo's split, as a CSV file that is itself a dataset."""
        rows = (
            (sample.file, self.class_names[sample.label], split, sample.group)
            for split in SPLITS
            for sample in self.samples(split)
        )
        write_csv(path, ("path", "label", "split", "group"), rows)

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
            files = [sample.file for sample in self.samples(split)]
            self._check_size(split, len(files))
            if self._cache is None:
                self._memory.recall("decoding", lambda f: load_image(f).mode, files)
                self._prepared[split] = []
            else:
                digests = self.digests(split)
                self._cache.fill(files, digests)
                self._prepared[split] = digests

    def _check_size(self, split: str, count: int) -> None:
        if split == "test":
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
        samples, cache, digests = (
            self.samples(split),
            self._cache,
            self._prepared[split],
        )

        def resized(index: int) -> Tensor:
            file = samples[index].file
            if cache is None:
                return resized_pixels(file, self.resize_size, self.crop_bottom)
            return cache.read(file, digests[index])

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
            else loading.evaluation_order(*shape),
            workers=self._workers(device),
            pin_memory=device == "cuda",
        )

    def _workers(self, device: str) -> int:
        if self.num_workers is not None:
            return self.num_workers
        if device == "cpu" or self.trainer is None:
            return 0  # Workers would only take cores from the model.
        spare = usable_cores() // self.trainer.num_devices - 1
        return max(0, min(spare, 4 if self._cache else 8))
