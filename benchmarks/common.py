"""The sizes, photos and fresh processes that the speed benchmarks share."""

import argparse
import multiprocessing
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tabulate import tabulate

import fgvc_lightning

CLASSES = 200


class Size(NamedTuple):
    backbone: str
    image_size: int
    batch: int
    widths: dict[str, int]  # By method; the paper's where there is none.

    def __str__(self) -> str:
        return f"{self.backbone.split('_patch')[0]} at {self.image_size}"

    def build(self, method: str):
        """The model with random weights, which do not change the time."""
        width = {"width": self.widths[method]} if method in self.widths else {}
        return getattr(fgvc_lightning, method)(
            CLASSES,
            backbone=self.backbone,
            image_size=self.image_size,
            pretrained=False,
            **width,
        )

    def options(self, method: str) -> list[str]:
        """The same as options of `fgvc fit`."""
        return [
            *(f"--model.backbone={self.backbone}", "--model.pretrained=false"),
            *(
                f"--data.image_size={self.image_size}",
                f"--data.batch_size={self.batch}",
            ),
            *[f"--model.width={self.widths.get(method)}"] * (method in self.widths),
        ]


# Nothing was tuned on the middle one.
SIZES = {
    "small": Size("resnet18", 128, 16, {"SFINet": 128, "HERBS": 256}),
    "untuned": Size("convnext_tiny", 224, 8, {"SFINet": 256, "HERBS": 512}),
    "large": Size("swin_large_patch4_window12_384", 384, 2, {}),
}


def size_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    return parser


def in_fresh_process(function: Callable, *arguments):
    """Call `function` where torch is imported, and memory and allocator are its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fgvc_lightning.experiment.run"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def command_seconds(*arguments: object, code: int = 0) -> float:
    """The wall time of one `fgvc` command."""
    command = [sys.executable, "-m", "fgvc_lightning", *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != code:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - start


def drawn_photos(folder: Path, count: int) -> list[str]:
    """JPEG files of CUB's usual size, 500 x 375 and about 100 KB."""
    random = np.random.default_rng(0)
    folder.mkdir(parents=True, exist_ok=True)
    files = [str(folder / f"{number}.jpg") for number in range(count)]
    for file in files:
        coarse = Image.fromarray(random.integers(30, 220, (24, 32, 3), np.uint8))
        pixels = np.asarray(coarse.resize((500, 375)))
        grain = random.integers(0, 12, (375, 500, 1), np.uint8)
        Image.fromarray(pixels + grain).save(file, quality=95)
    return files


def show(title: str, rows: list[dict[str, object]]) -> None:
    print(f"\n{title}\n{tabulate(rows, 'keys', 'github', floatfmt='.3g')}", flush=True)
