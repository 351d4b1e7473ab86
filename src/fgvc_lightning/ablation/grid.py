"""Hands out a fixed list of runs, each exactly once, and records them in Optuna."""

from collections.abc import Sequence

import optuna
from optuna.trial import TrialState

from fgvc_lightning.ablation.plan import Run
from fgvc_lightning.ablation.study import Store
from fgvc_lightning.runs import RunFolder, as_number, score

KEEP_MARKER = "keep-checkpoint"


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

    def __init__(self, store: Store, name: str, runs: Sequence[Run]) -> None:
        self.failures: dict[str, str] = {}
        self._store, self._study = store, store.study(name)
        self._study_id = store.storage.get_study_id_from_name(name)
        self._numbers: dict[str, int] = {}
        complete = self._trials(TrialState.COMPLETE)
        self._waiting = [r for r in runs if not (r.id in complete and r.is_done())]
        self.size = len(self._waiting)

    @property
    def left(self) -> int:
        return len(self._waiting) + len(self._numbers)

    def take(self) -> Run | None:
        for run in list(self._waiting):
            if not self._store.claims.take(run.id):
                continue
            self._waiting.remove(run)
            if run.is_done() and run.id in self._trials(TrialState.COMPLETE):
                self._store.claims.release(run.id)
                continue
            # We hold the claim, so a running trial is one whose sweep was killed.
            number = self._trials(TrialState.RUNNING).get(run.id)
            self._numbers[run.id] = self._begin(run) if number is None else number
            return run
        return None

    def is_hopeless(self, run: Run) -> bool:
        return False  # A table needs every cell.

    def settle(self, run: Run, failure: str | None) -> None:
        number = self._numbers.pop(run.id)
        if failure:
            self.failures[run.id] = failure
            self._study.tell(number, state=TrialState.FAIL)
        else:
            discard_checkpoint(run.folder)
            result = run.folder.read_result() or {}
            self._study.tell(number, score(result, "test" if run.test else "val"))
        self._store.claims.release(run.id)

    def _trials(self, state: TrialState) -> dict[str, int]:
        trials = self._study.get_trials(deepcopy=False, states=(state,))
        return {trial.user_attrs.get("run", ""): trial.number for trial in trials}

    def _begin(self, run: Run) -> int:
        """Record the trial in one step, so that a kill cannot leave half of it."""
        numbers = {"seed": float(run.config["seed_everything"])}
        for name, level in run.at.items():
            if isinstance(number := as_number(level), float):
                numbers[name] = number
        # One-point ranges, because Optuna refuses a categorical axis that grows.
        point = optuna.distributions.FloatDistribution
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=numbers,
            distributions={name: point(at, at) for name, at in numbers.items()},
            user_attrs={"run": run.id, "cell": run.at},
        )
        storage = self._store.storage
        trial_id = storage.create_new_trial(self._study_id, trial)
        return storage.get_trial_number_from_id(trial_id)
