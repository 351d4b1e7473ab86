"""The training code as a sweep sees it: an `ablation.engine.Engine`."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import psutil
import torch

from fgvc_lightning import code_version, ownership
from fgvc_lightning.ablation.engine import Cost, Size
from fgvc_lightning.data.images import visible_entries
from fgvc_lightning.data.layouts import find_benchmarks
from fgvc_lightning.errors import require
from fgvc_lightning.experiment import checks, identity, sizing
from fgvc_lightning.experiment.estimate import CPU_PIXELS, estimate, footprint
from fgvc_lightning.experiment.hardware import device_type, process_count
from fgvc_lightning.experiment.identity import photo_counts, run_id
from fgvc_lightning.experiment.resolve import resolve
from fgvc_lightning.experiment.run import trial
from fgvc_lightning.machine import peak_memory_bytes
from fgvc_lightning.records import RunConfig

__all__ = [
    "check",
    "choose_size",
    "find_benchmark",
    "footprint",
    "forget_data",
    "gpu_count",
    "measure",
    "photo_counts",
    "process_count",
    "resolve",
    "run_id",
    "train",
]

# Trials are forked from here, and run this code even if its files change meanwhile.
code_version.versions([])


def forget_data() -> None:
    identity.forget_data()
    _benchmarks.cache_clear()


def choose_size(
    configs: Sequence[RunConfig], threads: int, earlier: RunConfig | None
) -> Size:
    if earlier and "sized_for_minutes" in configs[0]:
        return sizing.size_of(earlier, configs[0]["sized_for_minutes"]) or {}
    return sizing.choose_size(configs, threads)


def check(config: RunConfig, out: Path) -> None:
    ownership.require_outside(
        out, filter(None, [identity.planned_data(config).searched])
    )
    trainer = config["trainer"]
    require(
        str(trainer.get("devices", 1)).lstrip("-").isalnum(),
        "--trainer.devices is a count in a sweep; choose GPUs by CUDA_VISIBLE_DEVICES",
    )
    require(
        trainer.get("num_nodes", 1) == 1,
        "--trainer.num_nodes: a run of a sweep stays on one machine; sweep on each",
    )
    require(not trainer.get("fast_dev_run"), "--trainer.fast_dev_run leaves no result")
    checks.check(config)


def find_benchmark(root: Path, kind: str) -> Path | None:
    found = [folder for folder, name in _benchmarks(root).items() if name == kind]
    require(
        len(found) < 2,
        f"{root} holds {kind} twice ({', '.join(map(str, found[:2]))}); "
        "give --data.root a folder with one of each",
    )
    return found[0] if found else None


@cache
def _benchmarks(root: Path) -> dict[Path, str]:
    if not root.is_dir():
        return {}
    found = find_benchmarks(root)
    if root in found:
        return found
    for entry in visible_entries(root):  # Each may be nested as its archive unpacks.
        if entry.is_dir():
            found |= find_benchmarks(Path(entry.path))
    return found


def gpu_count(config: RunConfig) -> int:
    device = device_type(config)
    return torch.cuda.device_count() if device == "cuda" else int(device == "mps")


def measure(config: RunConfig, threads: int) -> Cost:
    torch.set_num_threads(threads)
    before = psutil.Process().memory_info().rss
    seconds, shared_seconds, checkpoint_bytes = estimate(
        config, identity.planned_data(config)
    )
    growth = max(peak_memory_bytes() - before, 0)
    if device_type(config) == "cpu":
        data = identity.planned_data(config)
        pixels = data.batch_size / process_count(config) * data.image_size**2
        growth *= max(pixels / CPU_PIXELS, 1)
    memory_bytes = int(before + growth + checkpoint_bytes)
    return Cost(seconds, checkpoint_bytes, memory_bytes, shared_seconds)


def train(config: RunConfig, folder: Path, test: bool, threads: int) -> None:
    torch.set_num_threads(threads)
    require(
        run_id(config) == folder.name,
        "the photos, weights or code changed while the sweep ran; sweep again",
    )
    trainer = {**config["trainer"], "enable_progress_bar": False}
    trial({**config, "trainer": trainer}, folder, test=test)
