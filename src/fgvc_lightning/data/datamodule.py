"""The one LightningDataModule."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from typing import Literal

import torch
from pytorch_lightning import LightningDataModule
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision.transforms.v2 import RandAugment

from fgvc_lightning.data import loading
from fgvc_lightning.data.cache import PixelCache
from fgvc_lightning.data.columns import Columns
from fgvc_lightning.data.decoding import decoders_differ, load_image
from fgvc_lightning.data.file_hashes import cache_folder, text_digest
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.samples import Batch, Sample
from fgvc_lightning.data.seen import Seen
from fgvc_lightning.data.split_dataset import SplitDataset
from fgvc_lightning.data.transforms import Augmentation, Resizing, default_resize_size
from fgvc_lightning.errors import require
from fgvc_lightning.machine import usable_cores

MAX_SIZE = 4096
# Runs without augmentation are short, so a larger pixel cache would not pay off.
_MOST_PLAIN_BYTES = 5e9


class FGVCDataModule(SplitDataset, LightningDataModule):
    """A benchmark, class folders, a CSV file of photos, or generated images.

    Under a Trainer it takes its classes and decoding from the model, and keeps the
    model's training photos out of any score.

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
        rand_augment: Unless 0, RandAugment's magnitude, up to 30.
        transforms: torchvision transforms for each training crop, a uint8 tensor.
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
        rand_augment: int = 0,
        transforms: list[nn.Module] | nn.Module | None = None,
    ) -> None:
        LightningDataModule.__init__(self)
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
            ("rand_augment", rand_augment, 0, 30),
            ("num_workers", num_workers or 0, 0, 256),
        ):
            message = f"--data.{name} must be from {low} to {high}, got {value}"
            require(low <= value <= high, message)
        self.image_size, self.resize_size = image_size, resize_size
        self.batch_size, self.num_workers = batch_size, num_workers
        extra = [RandAugment(magnitude=rand_augment)] if rand_augment else []
        extra += (
            transforms if isinstance(transforms, list) else filter(None, [transforms])
        )
        require(
            augment or not (blur or sharpen or extra),
            "--data.blur, sharpen, rand_augment and transforms need --data.augment "
            "true",
        )
        self.augment, self.augmentation = (
            augment,
            Augmentation(blur, sharpen, tuple(extra)),
        )
        # It sets the order and the crops, and defaults to torch's seed.
        self.seed: int | None = None
        self.first_epoch = 0

        require(
            root or dataset in (None, "generated"), "--data.dataset needs --data.root"
        )
        folder = cache_folder(cache_dir)
        self.cache_folder = folder if cache else None
        columns = Columns(path_column, label_column, split_column, group_column)
        sizes = generated_classes, generated_per_class, generated_test_photos
        SplitDataset.__init__(
            self,
            None if root is None else read_dataset(root, dataset, columns),
            sizes,
            folder,
            {
                "val_fraction": val_fraction,
                "test_fraction": test_fraction,
                "seed": split_seed,
            },
        )
        self._decoder: int = decoder
        self._prepared: dict[str, list[str]] = {}  # Split: its photos' cache keys.

    @property
    def _resizing(self) -> Resizing:
        return Resizing(self.resize_size, self._index.crop_bottom, self._decoder)

    @property
    def preprocessing(self) -> dict[str, int]:
        """The keywords with which `evaluation_pixels` repeats these loaders."""
        return {"image_size": self.image_size, **asdict(self._resizing)}

    def use_samples(self, split: str, samples: Iterable[Sample]) -> None:
        super().use_samples(split, samples)
        self._prepared.pop(split, None)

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
            if not (cache := self._pixel_cache()):
                self._memory.recall("decoding", lambda f: load_image(f).mode, files)
                self._prepared[split] = []
            else:
                digests = self.digests(split)
                cache.fill(files, digests)
                self._prepared[split] = digests

    def _pixel_cache(self) -> PixelCache | None:
        if self.cache_folder is None:
            return None
        cache = PixelCache(self.cache_folder, self._resizing)
        size = cache.entry_bytes * sum(map(len, self.given.values()))
        return cache if self.augment or size <= _MOST_PLAIN_BYTES else None

    def _check_size(self, split: str, count: int) -> None:
        if split == "test":
            require(
                count or not self.left_out[split],
                f"training used all the test photos of {self.root}, or copies of them",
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
                f"training photos; add photos, or give --data.batch_size {count}",
            )

    def setup(self, stage: str) -> None:
        if self.seed is None and self.trainer:
            self.seed = self.trainer.strategy.broadcast(torch.initial_seed())
        self._follow_model()
        needs = {"fit": ["train", "val"], "validate": ["val"]}
        self.prepare(needs.get(stage, ["test"]))

    def _follow_model(self) -> None:
        """Its record may change after `setup`, when a checkpoint is restored."""
        record = getattr(self.trainer and self.trainer.lightning_module, "record", None)
        if not (self.trainer and record):
            return
        self.use_classes(record.get("class_names", self.class_names))
        decoder = record.get("preprocessing", {}).get("decoder", self._decoder)
        if decoder != self._decoder:
            self._decoder, self._prepared = decoder, {}
        split = {"validate": "val", "test": "test"}.get(self.trainer.state.fn or "")
        if split and "seen" in record:
            self.keep_unseen(
                split, Seen.from_stored(record["seen"]), record.get("kind")
            )

    def train_dataloader(self) -> DataLoader[Batch]:
        return self._loader("train", training=True)

    def val_dataloader(self) -> DataLoader[Batch] | list[DataLoader[Batch]]:
        return self.scoring_dataloader("val") if self.samples("val") else []

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.scoring_dataloader("test")

    def predict_dataloader(self) -> DataLoader[Batch]:
        return self.test_dataloader()

    def scoring_dataloader(self, split: str) -> DataLoader[Batch]:
        """Every photo of a split once, in order and centrally cropped."""
        return self._loader(split, training=False)

    def _loader(self, split: str, *, training: bool) -> DataLoader[Batch]:
        trainer = self.trainer
        rank, world_size = (
            (trainer.global_rank, trainer.world_size) if trainer else (0, 1)
        )
        self.check_processes(world_size)
        self._follow_model()
        self.prepare([split])
        samples, digests = self.samples(split), self._prepared[split]
        cache = self._pixel_cache()

        def resized(index: int) -> Tensor:
            file = samples[index].file
            return cache.read(file, digests[index]) if cache else self._resizing(file)

        batches = loading.Batches(
            resized,
            [sample.label for sample in samples],
            self.image_size,
            self.augmentation if training and self.augment else None,
            self.seed or 0,
        )
        shape = (len(samples), self.batch_size, rank, world_size)
        device = trainer.strategy.root_device.type if trainer else "cpu"
        return loading.make_loader(
            batches,
            loading.TrainingOrder(*shape, self.seed or 0, self.first_epoch)
            if training
            else loading.EvaluationOrder(*shape),
            workers=self._workers(device),
            pin_memory=device == "cuda",
            fixed=bool(getattr(trainer, "overfit_batches", 0)),
        )

    def _workers(self, device: str) -> int:
        if self.num_workers is not None:
            return self.num_workers
        if device == "cpu" or self.trainer is None:
            return 0  # Workers would only take cores from the model.
        spare = usable_cores() // self.trainer.num_devices - 1
        return max(0, min(spare, 4 if self._pixel_cache() else 8))
