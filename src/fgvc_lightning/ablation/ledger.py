"""Records a grid's runs as the trials of an Optuna study."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
)
from optuna.trial import TrialState

from fgvc_lightning.ablation.axes import level_numbers, on_log_scale
from fgvc_lightning.ablation.plan import Run
from fgvc_lightning.ablation.study import Store
from fgvc_lightning.runs import score


class Ledger:
    """One table's study. Its objective is never a test score, so "best" is honest.

    Args:
        store: The storage.
        name: The study's name. If another table has taken it, it gets a suffix.
        runs: All runs of the table.
        validated: Whether they all hold photos out.
    """

    def __init__(
        self, store: Store, name: str, runs: Sequence[Run], *, validated: bool
    ) -> None:
        self.claims, self._storage, self._validated = (
            store.claims,
            store.storage,
            validated,
        )
        levels: dict[str, dict[str, None]] = {}
        for run in runs:
            for axis, level in (run.at | run.tried).items():
                levels.setdefault(axis, {})[level] = None
        self._space = {
            axis: _distribution(list(found)) for axis, found in levels.items()
        }
        seed = runs[0].config["seed_everything"]
        cells = [(r.at, r.id) for r in runs if r.config["seed_everything"] == seed]
        table = hashlib.sha256(json.dumps(cells).encode()).hexdigest()[:10]
        self._study = store.study(
            name,
            "validation accuracy" if validated else "training loss",
            maximize=validated,
            table=table,
        )
        self.name = self._study.study_name

    def trials(self, state: TrialState) -> dict[str, int]:
        """The numbers of the trials in this state, by run id."""
        trials = self._study.get_trials(deepcopy=False, states=(state,))
        return {trial.user_attrs.get("run", ""): trial.number for trial in trials}

    def begin(self, run: Run) -> int:
        """Record the trial in one step, so that a kill cannot leave half of it."""
        params: dict[str, Any] = {
            axis: float(level)
            if isinstance(self._space[axis], FloatDistribution)
            else level
            for axis, level in (run.at | run.tried).items()
        }
        trial = optuna.trial.create_trial(
            state=TrialState.RUNNING,
            params=params,
            distributions=self._space,
            user_attrs={
                "run": run.id,
                "cell": run.at,
                "seed": run.config["seed_everything"],
            },
        )
        study_id = self._storage.get_study_id_from_name(self.name)
        trial_id = self._storage.create_new_trial(study_id, trial)
        return self._storage.get_trial_number_from_id(trial_id)

    def fail(self, number: int) -> None:
        self._study.tell(number, state=TrialState.FAIL)

    def complete(self, number: int, run: Run) -> None:
        result = run.folder.read_result() or {}
        value = (
            score(result, "val") if self._validated else result["metrics"]["train/loss"]
        )
        self._study.tell(number, value)


def _distribution(levels: list[str]) -> BaseDistribution:
    if numbers := level_numbers(levels):
        return FloatDistribution(min(numbers), max(numbers), log=on_log_scale(numbers))
    return CategoricalDistribution(levels)
