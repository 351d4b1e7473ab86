"""Chooses the largest of a preset's models that this machine trains in time."""

import sys
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from fgvc_lightning.backbones.kernels import linear
from fgvc_lightning.backbones.store import MAX_BYTES
from fgvc_lightning.cache_entries import recall, remember
from fgvc_lightning.config.recipes import read_preset
from fgvc_lightning.data.file_hashes import cache_folder, text_digest
from fgvc_lightning.experiment.estimate import PhotoSeconds, run_seconds
from fgvc_lightning.experiment.hardware import (
    device_type,
    is_launched,
    mixed_precision,
    precision_of,
)
from fgvc_lightning.experiment.identity import planned_data
from fgvc_lightning.locks import locked
from fgvc_lightning.machine import cpu_facts
from fgvc_lightning.records import RunConfig, Settings, flatten

# The share of the matrix rate that a backbone reaches, in 16 bits and in 32.
_MIXED_EFFICIENCY, _FULL_EFFICIENCY = 0.45, 0.7
# How much faster `backbones.frozen` is than that, in bfloat16 on a CPU.
_FROZEN_SPEED_UP = 1.9
# An epoch of the head on a photo takes as long as this much work in a backbone.
_HEAD_GMAC = 0.625
_START_SECONDS = 10
_STAGE_BYTES = (110e3, 660e3)  # The most that a photo stores, without and with a zoom.
_PLANNED_SHARE = 0.85  # The rest of the time allows for a wrong estimate.
_THREAD_SCALING = 0.9  # The speed grows with the number of threads to this power.
_CLEARLY_FASTER = 1.15  # A smaller gain is noise, and would unsettle the choice.
_JOB_START_SECONDS = 600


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


def choose_size(configs: Sequence[RunConfig], threads: int) -> Settings:
    """The preset's last model that all these runs train in time, or else its first.

    If one of them names a backbone or an image size, the preset's own serve for all.
    """
    sizes = [Size(*row) for row in read_preset(configs[0]["preset"]).get("sizes", [])]
    if not (sizes and all("sized_for_minutes" in config for config in configs)):
        return {}
    limit = 60 * configs[0]["sized_for_minutes"]
    needs = [_seconds(sizes, config, threads) for config in configs]
    seconds = [max(column) for column in zip(*needs, strict=True)]
    if seconds[0] > limit:
        print(
            f"warning: even the smallest model needs about {seconds[0] / 60:.1f} "
            "minutes for these photos here",
            file=sys.stderr,
        )
    fitting = [
        s
        for s, need in zip(sizes, seconds, strict=True)
        if need <= _PLANNED_SHARE * limit
    ]
    size = (fitting or sizes[:1])[-1]
    # A zoom of the user's keeps the backbone, but must be near the image's size.
    side = size.image_size
    for zoom in {config["model"]["init_args"]["zoom"] for config in configs} - {0}:
        side = min(max(side, -(-zoom // 2)), 2 * zoom)
    if side != size.image_size:
        size = size._replace(
            image_size=side, resize_size=side, finest_stride=max(side // 8, 1)
        )
    return size.settings()


def size_of(config: RunConfig | None, minutes: float) -> Settings | None:
    """The size that the preset gave an earlier run, unless it was for other minutes."""
    if not config or config.get("sized_for_minutes", minutes) != minutes:
        return None
    rows = [Size(*row) for row in read_preset(config["preset"]).get("sizes", [])]
    earlier = flatten(config)
    if earlier["model.backbone"] not in {row.backbone for row in rows}:
        return None
    for row in rows:
        if (row.backbone, row.image_size) == (
            earlier["model.backbone"],
            earlier["data.image_size"],
        ):
            return row.settings()
    return {key: earlier[key] for key in rows[0].settings()}


def _seconds(sizes: list[Size], config: RunConfig, threads: int) -> list[float]:
    data, device = planned_data(config), device_type(config)
    folder = cache_folder(config["data"]["cache_dir"])
    training = _usable_rate(folder, device, precision_of(config), threads)
    scoring = _usable_rate(folder, device, "32", threads)
    frozen = config["model"]["init_args"]["freeze_backbone"]
    # The backward pass costs two forward ones.
    backward = 0 if frozen else 2
    packed = frozen and device == "cpu" and precision_of(config).startswith("bf16")
    forward = training * (_FROZEN_SPEED_UP if packed else 1)
    costs = (
        PhotoSeconds(
            gmac / forward, gmac / scoring, (_HEAD_GMAC + backward * gmac) / training
        )
        for *_, gmac in sizes
    )
    stored = frozen and config["data"]["cache"] and not config["data"]["augment"]
    room = (MAX_BYTES + psutil.virtual_memory().total / 4) / max(
        len(data.samples("train")), 1
    )
    fits = (_STAGE_BYTES[bool(size.zoom)] <= room for size in sizes)
    return [
        _START_SECONDS
        + sum(run_seconds(config, data, cost, stored=stored and fit, test=False))
        for cost, fit in zip(costs, fits, strict=True)
    ]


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


def _usable_rate(folder: Path, device: str, precision: str, threads: int) -> float:
    rate = _best_rate(folder, device, precision)
    if device == "cpu":
        rate *= threads**_THREAD_SCALING
    return rate * (_FULL_EFFICIENCY if "32" in precision else _MIXED_EFFICIENCY)


@cache
def _best_rate(folder: Path, device: str, precision: str) -> float:
    """The machine's best so far, so that a busy moment costs no later run."""
    name = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else cpu_facts().get("model name")
    )
    path = folder / "speed-v2" / text_digest(f"{device} {name} {precision}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(path.parent / "lock"):
        best, measured_at = recall(path, (0.0, 0.0))
        # The ranks of one job must choose alike, so only the first of them measures.
        if not (is_launched() and time.time() - measured_at < _JOB_START_SECONDS):
            now = matrix_rate(device, precision)
            best = now if now > _CLEARLY_FASTER * best else best
            remember(path, (best, time.time()))
        return best
