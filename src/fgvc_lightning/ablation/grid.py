"""Hands out a fixed list of runs, each exactly once, and records them in Optuna."""

import shutil
from collections import defaultdict
from collections.abc import Sequence

from optuna.trial import TrialState

from fgvc_lightning.ablation.ledger import Ledger
from fgvc_lightning.ablation.plan import Run, describe, merit
from fgvc_lightning.runs import RunFolder

KEEP_MARKER = "keep-checkpoint"
SPARE_CHECKPOINTS = 50


def discard_checkpoint(folder: RunFolder) -> None:
    """Free a finished run's disk, unless any sweep asked to keep its checkpoint."""
    if not (folder.path / KEEP_MARKER).exists():
        for file in (folder.checkpoint, *folder.path.glob(".partial-*.ckpt")):
            file.unlink(missing_ok=True)


def keep_checkpoint(folder: RunFolder) -> None:
    folder.path.mkdir(parents=True, exist_ok=True)
    (folder.path / KEEP_MARKER).touch()


class GridQueue:
    """The runs that have no finished trial yet. Other sweeps may be taking them too."""

    def __init__(self, ledger: Ledger, runs: Sequence[Run]) -> None:
        self.failures: dict[str, str] = {}
        self._ledger = ledger
        self._numbers: dict[str, int] = {}
        complete = self._ledger.trials(TrialState.COMPLETE)
        self._waiting = [r for r in runs if not (r.id in complete and r.is_done())]
        self.size = len(self._waiting)

    @property
    def left(self) -> int:
        return len(self._waiting) + len(self._numbers)

    def take(self) -> Run | None:
        for run in list(self._waiting):
            if not self._ledger.claims.take(run.id):
                continue
            self._waiting.remove(run)
            if run.is_done() and run.id in self._ledger.trials(TrialState.COMPLETE):
                self._ledger.claims.release(run.id)
                continue
            # We hold the claim, so a running trial is one whose sweep was killed.
            number = self._ledger.trials(TrialState.RUNNING).get(run.id)
            self._numbers[run.id] = (
                self._ledger.begin(run) if number is None else number
            )
            return run
        return None

    def should_prune(self, run: Run) -> bool:
        return False  # A table needs every cell.

    def settle(self, run: Run, failure: str | None) -> None:
        number = self._numbers.pop(run.id)
        if failure:
            self.failures[run.id] = failure
            self._ledger.fail(number)
        else:
            self._free_disk(run)
            self._ledger.complete(number, run)
        self._ledger.claims.release(run.id)

    def _free_disk(self, run: Run) -> None:
        discard_checkpoint(run.folder)


class TuningQueue(GridQueue):
    """Keeps each cell's best checkpoint, so that its test needs no second training."""

    def __init__(self, ledger: Ledger, runs: Sequence[Run]) -> None:
        super().__init__(ledger, runs)
        self._rivals: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            self._rivals[describe(run.at)].append(run)

    def _free_disk(self, run: Run) -> None:
        rivals, claims = self._rivals[describe(run.at)], self._ledger.claims
        best = max(rivals, key=lambda rival: merit(rival.folder.read_result()))
        if run is not best or not _has_room(run.folder):
            discard_checkpoint(run.folder)
        for rival in rivals:
            beaten = rival.id not in (best.id, run.id) and rival.is_done()
            if beaten and rival.folder.checkpoint.exists() and claims.take(rival.id):
                discard_checkpoint(rival.folder)
                claims.release(rival.id)


def _has_room(folder: RunFolder) -> bool:
    """The runs still to come need the disk more than a waiting checkpoint does."""
    size = folder.checkpoint.stat().st_size if folder.checkpoint.exists() else 0
    return shutil.disk_usage(folder.path).free > SPARE_CHECKPOINTS * size
