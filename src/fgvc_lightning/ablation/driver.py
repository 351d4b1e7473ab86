"""Keeps the workers busy until a sweep's queue is empty. It never trains itself."""

import sys
from dataclasses import dataclass
from typing import Protocol

from tqdm import tqdm

from fgvc_lightning.ablation import launch
from fgvc_lightning.ablation.budget import Workers
from fgvc_lightning.ablation.engine import Engine
from fgvc_lightning.ablation.plan import Run

# How often a run may die without finishing another epoch.
ATTEMPTS = 3
POLL_SECONDS = 0.5


class Queue(Protocol):
    size: int

    @property
    def left(self) -> int:
        """Runs that have not ended, here or in another sweep."""

    def take(self) -> Run | None:
        """Claim a run, if one is free now."""

    def should_prune(self, run: Run) -> bool:
        """Whether to stop a run early."""

    def settle(self, run: Run, failure: str | None) -> None:
        """Record how a run ended, and give up the claim."""


@dataclass
class _Job:
    run: Run
    trial: launch.Launch
    attempt: int
    epochs: int  # The most that earlier attempts finished.


def drive(queue: Queue, engine: Engine, workers: Workers, title: str) -> None:
    """Run everything in `queue`. However this ends, it leaves no process behind."""
    jobs: dict[int, _Job] = {}

    def start(worker: int, run: Run, attempt: int = 1, epochs: int = 0) -> None:
        folder = run.folder
        if not folder.checkpoint.exists():
            # If a search deleted the checkpoint, the run must train again to be tested.
            folder.result.unlink(missing_ok=True)
            folder.history.unlink(missing_ok=True)
        epochs = max(epochs, len(folder.read_history()))
        trial = launch.Launch(
            engine.train,
            (run.config, folder.path, run.test, workers.threads),
            log=folder.path / "log.txt",
            ranks=engine.process_count(run.config),
            gpus=workers.gpus_of(worker),
        )
        jobs[worker] = _Job(run, trial, attempt, epochs)

    def look_after(worker: int) -> None:
        job = jobs[worker]
        run, ended = job.run, job.trial.poll()
        pruned = queue.should_prune(run)
        if not (ended or pruned):
            return
        jobs.pop(worker).trial.stop()
        if pruned or run.is_done():
            queue.settle(run, None)
            if progress.disable:  # Without a terminal, lines stand in for the bar.
                _say(f"{run.name}: {'pruned' if pruned else 'done'}")
            return
        failure = job.trial.failure or launch.Failure("ended without a result", 2)
        epochs = max(job.epochs, len(run.folder.read_history()))
        advanced = epochs > job.epochs
        if not failure.will_recur and (advanced or job.attempt < ATTEMPTS):
            _say(f"{run.name}: {failure.cause}; resuming")
            start(worker, run, 1 if advanced else job.attempt + 1, epochs)
        else:
            _say(f"{run.name}: {failure.cause} (see {run.folder.path / 'log.txt'})")
            queue.settle(run, failure.cause)

    progress = tqdm(total=queue.size, desc=title, unit="run", disable=None, leave=False)
    try:
        while queue.left:
            for worker in range(workers.count):
                while worker not in jobs and (run := queue.take()):
                    if run.is_done():
                        queue.settle(run, None)
                    else:
                        start(worker, run)
            if queue.left:
                launch.wait([job.trial for job in jobs.values()], POLL_SECONDS)
            for worker in list(jobs):
                look_after(worker)
            if not progress.disable:
                epochs = [len(job.run.folder.read_history()) for job in jobs.values()]
                state = f"epochs done: {epochs}" if jobs else "waiting"
                progress.update(queue.size - queue.left - progress.n)
                progress.set_postfix_str(state)
    finally:
        for job in jobs.values():
            job.trial.stop()
        progress.close()


def _say(line: str) -> None:
    tqdm.write(line, file=sys.stderr)
