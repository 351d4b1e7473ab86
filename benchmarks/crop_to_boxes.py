"""Copies CUB-200-2011 with each photo cut to its box, as in docs/results.md."""

import argparse
import shutil
from pathlib import Path

from PIL import Image

from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.samples import Sample

LISTS = ("classes", "images", "image_class_labels", "train_test_split")


def crop(sample: Sample, target: Path) -> None:
    x, y, width, height = sample.box
    target.parent.mkdir(parents=True, exist_ok=True)
    with Image.open(sample.file) as photo:
        ends = min(x + width, photo.width), min(y + height, photo.height)
        photo.crop((x, y, *ends)).save(target, quality=95)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cub", type=Path, help="the folder CUB_200_2011")
    parser.add_argument("out", type=Path, help="a folder that does not exist yet")
    options = parser.parse_args()
    index = read_dataset(options.cub)
    samples = [sample for split in index.splits.values() for sample in split]
    if index.kind != "cub" or not all(sample.box for sample in samples):
        parser.error(f"{options.cub} is not CUB with its bounding_boxes.txt")
    if options.out.exists():
        parser.error(f"{options.out} exists already")
    for sample in samples:
        try:
            crop(sample, options.out / sample.path.relative_to(index.root))
        except OSError as error:
            shutil.rmtree(options.out, ignore_errors=True)
            parser.error(f"cannot cut {sample.file}: {error}")
    for name in LISTS:
        shutil.copy(index.root / f"{name}.txt", options.out)
    print(f"Wrote {len(samples):,} photos to {options.out}")


if __name__ == "__main__":
    main()
