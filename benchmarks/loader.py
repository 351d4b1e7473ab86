"""Training batches at 510 -> 384 on one core, against Pillow with torchvision.

python -m benchmarks.loader [--root DATASET] [--photos N] [--image-size N]
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.common import drawn_photos
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.files import write_csv

BATCH = 12


class Reference(torch.utils.data.Dataset):
    """The usual pipeline, ending in `last`."""

    def __init__(self, files, image_size, resize_size, last):
        self.files = files
        self.transform = transforms.Compose(
            [
                transforms.Resize((resize_size, resize_size)),
                transforms.RandomCrop(image_size),
                transforms.RandomHorizontalFlip(),
                *last,
            ]
        )

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        return self.transform(Image.open(self.files[index]).convert("RGB")), 0


def cpu_ms(make_loader: Callable[[], Iterable]) -> float:
    """CPU time for each photo of one epoch, with whatever making the loader costs."""
    start = time.process_time()
    photos = sum(len(batch[0]) for batch in make_loader())
    return 1000 * (time.process_time() - start) / photos


def one_round(files: list[str], image_size: int, scratch: Path) -> dict[str, float]:
    table = scratch / "photos.csv"
    rows = ((file, number % 2, "train") for number, file in enumerate(files))
    write_csv(table, ("path", "label", "split"), rows)
    with tempfile.TemporaryDirectory(dir=scratch) as cache:
        data = FGVCDataModule(
            str(table),
            image_size=image_size,
            batch_size=BATCH,
            test_fraction=0,
            num_workers=0,
            cache_dir=cache,
        )

        def reference(*last: Callable) -> Callable[[], Iterable]:
            photos = Reference(files, image_size, data.resize_size, last)
            return lambda: DataLoader(photos, BATCH, shuffle=True)

        normalise = transforms.Normalize([0.5] * 3, [0.25] * 3)
        return {
            "reference, to float": cpu_ms(reference(transforms.ToTensor(), normalise)),
            "reference, to uint8": cpu_ms(reference(transforms.PILToTensor())),
            "first pass": cpu_ms(data.train_dataloader),
            "from the cache": cpu_ms(data.train_dataloader),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", help="a dataset (default: drawn photos)")
    parser.add_argument("--photos", type=int, default=360)
    parser.add_argument("--image-size", type=int, default=384)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    with tempfile.TemporaryDirectory() as folder:
        if options.root:
            samples = read_dataset(options.root).splits["train"]
            files = [sample.file for sample in samples[: options.photos]]
        else:
            files = drawn_photos(Path(folder), options.photos)
        rounds = [
            one_round(files, options.image_size, Path(folder))
            for _ in range(options.rounds)
        ]
    median = {name: statistics.median(r[name] for r in rounds) for name in rounds[0]}
    to_float, to_uint8, *_ = median.values()
    print(f"{len(files)} photos at {options.image_size} px, median of {len(rounds)}")
    print(f"{'':20} CPU ms a photo  against float  against uint8")
    for name, ms in median.items():
        print(f"{name:20} {ms:14.3f} {to_float / ms:13.1f}x {to_uint8 / ms:13.1f}x")


if __name__ == "__main__":
    main()
