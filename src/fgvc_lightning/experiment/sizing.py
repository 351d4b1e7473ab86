"""Chooses the largest of a preset's models that this machine trains in time."""

import json
import sys
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from filelock import FileLock

from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.data.memory import cache_folder, text_digest
from fgvc_lightning.experiment.hardware import (
    device_type,
    mixed_precision,
    precision_of,
)
from fgvc_lightning.experiment.identity import planned_data
from fgvc_lightning.experiment.recipes import Settings
from fgvc_lightning.files import write_text
from fgvc_lightning.runs import Config

# The share of the matrix rate that a backbone reaches, in 16 bits and in 32.
_MIXED_EFFICIENCY, _FULL_EFFICIENCY = 0.45, 0.7
_HEAD_GMAC = 2.5  # Decoding a photo and training the head, in the backbone's coin.
_START_SECONDS = 10
_PLANNED_SHARE = 0.85  # Of the time; the rest is for a wrong estimate.
_THREAD_SCALING = 0.9  # n threads do the work of n to this power.


class Size(NamedTuple):
    backbone: str
    image_size: int
    resize_size: int
    zoom: int
    finest_stride: int
    gmac: float

    def settings(self) -> Settings:
        return {
            "model.backbone": self.backbone,
            "model.zoom": self.zoom,
            "model.finest_stride": self.finest_stride,
            "data.image_size": self.image_size,
            "data.resize_size": self.resize_size,
        }


def choose_size(sizes: list[Size], config: Config, minutes: float) -> Size:
    """The last of `sizes` whose `fit` should end in time, or else the first."""
    data, device = planned_data(config), device_type(config)
    folder = cache_folder(config["data"]["cache_dir"])
    training = _usable_rate(folder, device, precision_of(config))
    scoring = _usable_rate(folder, device, "32")
    train, val = (len(data.samples(split)) for split in ("train", "val"))
    passes, val_passes = _backbone_passes(config)

    def seconds(size: Size) -> float:
        to_train = train * (passes * size.gmac + _HEAD_GMAC) / training
        return _START_SECONDS + to_train + val * val_passes * size.gmac / scoring

    fitting = [size for size in sizes if seconds(size) <= _PLANNED_SHARE * 60 * minutes]
    if seconds(sizes[0]) > 60 * minutes:
        _warn_once(
            f"warning: even the smallest model needs about {seconds(sizes[0]) / 60:.1f}"
            f" minutes for {train + val:,} photos here"
        )
    return fitting[-1] if fitting else sizes[0]


def matrix_rate(device: str, precision: str) -> float:
    """The best GMAC a second of a large matrix product; on a CPU, of one thread."""
    side, threads = 768 if device == "cpu" else 4096, torch.get_num_threads()
    matrix = torch.randn(side, side, device=device, generator=torch.Generator(device))
    times: list[float] = []
    torch.set_num_threads(1)  # Other programs barely disturb the best of these.
    with mixed_precision(device, precision):
        matrix = linear(matrix, matrix) / side
        while len(times) < 5 or sum(times) < 0.2:
            start = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()
            times.append(time.perf_counter() - start)
    torch.set_num_threads(threads)
    return side**3 / min(times) / 1e9


def _backbone_passes(config: Config) -> tuple[int, int]:
    """Forward passes' worth of work for each training and each validation photo."""
    data, frozen = config["data"], config["model"]["freeze_backbone"]
    if frozen and data["cache"] and not data["augment"]:
        return 1, 1
    epochs = config["trainer"].get("max_epochs") or 1
    return 1 + epochs * (1 if frozen else 3), epochs


def _usable_rate(folder: Path, device: str, precision: str) -> float:
    rate = _remembered_rate(folder, device, precision)
    if device == "cpu":
        rate *= torch.get_num_threads() ** _THREAD_SCALING
    return rate * (_FULL_EFFICIENCY if "32" in precision else _MIXED_EFFICIENCY)


@cache
def _remembered_rate(folder: Path, device: str, precision: str) -> float:
    """Measured once, so that a repeated command, and each rank, chooses alike."""
    name = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else torch.cpu.get_capabilities().get("cpu_name")
    )
    path = folder / "speed-v1" / text_digest(f"{device} {name} {precision}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / "lock"):
        if not path.exists():
            write_text(path, json.dumps(matrix_rate(device, precision)))
        return float(path.read_text())


@cache
def _warn_once(text: str) -> None:
    print(text, file=sys.stderr)
