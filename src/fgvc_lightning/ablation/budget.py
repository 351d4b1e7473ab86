"""What the runs still to do will cost, and how many of them fit side by side."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from fgvc_lightning.ablation import launch
from fgvc_lightning.ablation.engine import Cost, Engine
from fgvc_lightning.ablation.plan import Run
from fgvc_lightning.errors import require
from fgvc_lightning.machine import duration, usable_cores
from fgvc_lightning.records import RunConfig

# A run's peak is above that of the few steps that were measured.
MEMORY_HEADROOM = 1.5
# The result, predictions and logs of a run on a benchmark.
RECORD_BYTES = 1_000_000


@dataclass(frozen=True)
class Workers:
    """How this machine is shared among trials."""

    count: int
    threads: int
    ranks: int  # The most that a run needs.
    gpus: Sequence[str]

    def gpus_of(self, worker: int) -> list[str]:
        """A worker's own GPUs. More workers than GPUs take turns around them."""
        places = range(worker * self.ranks, (worker + 1) * self.ranks)
        return [self.gpus[i % len(self.gpus)] for i in places] if self.gpus else []


class Budget:
    """Measures each kind of run once, in a process of its own."""

    def __init__(self, engine: Engine, *, workers: int | None, threads: int) -> None:
        self._engine, self._asked, self._threads = engine, workers, threads
        self._cause = ""  # Why a trial step failed.
        self._costs: dict[str, Cost | None] = {}

    def workers(self, runs: Sequence[Run]) -> Workers:
        """One trial a GPU, or one a core as far as the memory goes."""
        engine = self._engine
        ranks = max((engine.process_count(run.config) for run in runs), default=1)
        gpus = _gpu_names(engine.gpu_count(runs[0].config)) if runs else []
        require(
            not gpus or ranks <= len(gpus),
            f"--trainer.devices asks for {ranks} GPUs, and there are {len(gpus)}",
        )
        count = self._asked or (len(gpus) or usable_cores() // self._threads) // ranks
        if not self._asked and runs:
            costs = [self._cost(run) for run in runs]
            free = psutil.virtual_memory().available
            # If the memory is unknown, start one run on each GPU, or one run on the
            # CPU.
            unknown = 1 if gpus else free
            need = max(
                c.memory_bytes * MEMORY_HEADROOM if c else unknown for c in costs
            )
            count = min(count, int(free // (need * ranks)), len(runs))
        return Workers(max(count, 1), self._threads, ranks, gpus)

    def describe(self, runs: Sequence[Run], kept: Sequence[Run], out: Path) -> str:
        """Say how long `runs` will take and how much disk they need."""
        workers = self.workers(runs)
        device = f"{workers.ranks} {'GPU' if workers.gpus else 'CPU'} process"
        where = (
            f"{workers.count} at a time, each on {device}{'es' * (workers.ranks > 1)}"
        )
        costs = {run.id: cost for run in runs if (cost := self._cost(run))}
        if any(run.id not in costs for run in runs):
            return f"{where}. No estimate: a trial step failed ({self._cause})."
        devices = len(workers.gpus) or max(usable_cores() // self._threads, 1)
        busy = min(workers.count, len(runs), devices / workers.ranks)
        shared = {_crops(run): costs[run.id].shared_seconds for run in runs}
        seconds = sum([*(costs[r.id].seconds for r in runs), *shared.values()]) / busy
        stays = RECORD_BYTES * len(runs)
        stays += sum(costs[run.id].checkpoint_bytes for run in kept if run.id in costs)
        # A checkpoint is written beside the one that it replaces.
        largest = max(cost.checkpoint_bytes for cost in costs.values())
        peak = stays + 2 * workers.count * largest
        existing = next(p for p in (out, *out.absolute().parents) if p.exists())
        free = shutil.disk_usage(existing).free
        return (
            f"{where}: about {duration(seconds)}. Disk: up to {_size(peak)} while "
            f"running and {_size(stays)} afterwards, with {_size(free)} free."
            + " That is not enough."
            * (peak > free)
        )

    def _cost(self, run: Run) -> Cost | None:
        config = run.config
        model = config["model"]["init_args"]
        network = [model.get(key) for key in ("backbone", "freeze_backbone")]
        kind = repr((config["model"]["class_path"], network, config["data"]))
        kind += repr(config["trainer"])
        if kind not in self._costs:
            # The first GPU may be busy with somebody else's work.
            gpus = _gpu_names(self._engine.gpu_count(config))
            costs = (
                self._measure(config, [gpu] if gpu else [])
                for gpu in dict.fromkeys([*gpus[:1], *gpus[-1:]] or [""])
            )
            self._costs[kind] = next(filter(None, costs), None)
        return self._costs[kind]

    def _measure(self, config: RunConfig, gpus: list[str]) -> Cost | None:
        with tempfile.TemporaryDirectory() as folder:
            arguments, log = (config, self._threads), Path(folder) / "log.txt"
            trial = launch.Launch(self._engine.measure, arguments, log=log, gpus=gpus)
            try:
                while not trial.poll():
                    launch.wait([trial], 1)
            finally:
                trial.stop()
        self._cause = trial.failure.cause if trial.failure else self._cause
        return trial.value


def _crops(run: Run) -> str:
    """Runs in which this is equal send the same pixels through the same backbone."""
    config = run.config
    seed = config["seed_everything"] if config["data"].get("augment") else None
    return repr((config["model"]["init_args"]["backbone"], config["data"], seed))


def _gpu_names(count: int) -> list[str]:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else [str(i) for i in range(count)]
    # CUDA shows a process only the first MIG slice, but each worker can have its own.
    return names if count and names[0].startswith("MIG-") else names[:count]


def _size(count: float) -> str:
    return f"{count / 1e9:.1f} GB" if count >= 1e9 else f"{count / 1e6:.0f} MB"
