"""Photos a second and peak memory of `predict`, against a loop over single photos.

python -m benchmarks.predict --ckpt_path RUN/last.ckpt --images DIR [--photos N]
"""

import argparse
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import psutil
import torch
from PIL import Image
from torchvision import transforms

from fgvc_lightning import Predictor
from fgvc_lightning.data.images import find_images


def usual_loop(predictor: Predictor, paths: list[Path]) -> Iterator[str]:
    """Pillow, torchvision and one photo at a time, with the same model."""
    sizes = predictor.preprocessing
    transform = transforms.Compose(
        [
            transforms.Resize([sizes["resize_size"]] * 2),
            transforms.CenterCrop(sizes["image_size"]),
            transforms.ToTensor(),
        ]
    )
    for path in paths:
        image = transform(Image.open(path).convert("RGB"))[None].to(predictor.device)
        with torch.inference_mode():
            yield predictor.class_names[int(predictor.model(image).argmax())]


def ours(predictor: Predictor, paths: list[Path]) -> Iterator[str]:
    return (prediction.predicted for prediction in predictor.predict(paths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ckpt_path", required=True)
    parser.add_argument("--images", required=True)
    parser.add_argument("--photos", type=int, default=1000, help="repeats if need be")
    options = parser.parse_args()
    paths = list(islice(cycle(find_images(options.images)), options.photos))
    process, reference = psutil.Process(), None
    print(f"{len(paths):,} photos, {torch.get_num_threads()} torch threads")
    print(
        "               photos/s  a CPU-second  same class  peak MB: first tenth, all"
    )
    for name, method, precision in (
        ("predict", ours, "32"),
        ("predict, bf16", ours, "bf16-mixed"),
        ("usual loop", usual_loop, "32"),
    ):
        predictor = Predictor(options.ckpt_path, precision=precision)
        list(method(predictor, paths[:32]))
        names, memory = [], []
        wall, cpu = time.perf_counter(), time.process_time()
        for predicted in method(predictor, paths):
            if len(names) % 16 == 0:
                memory.append(process.memory_info().rss / 1e6)
            names.append(predicted)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        reference = reference or names
        same = sum(a == b for a, b in zip(names, reference, strict=True)) / len(names)
        print(
            f"{name:15}{len(names) / wall:8.0f}{len(names) / cpu:14.0f}{same:12.1%}"
            f"{max(memory[: len(memory) // 10 + 1]):22.0f}{max(memory):5.0f}"
        )


if __name__ == "__main__":
    main()
