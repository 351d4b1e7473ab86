"""Hands out the trials of a TPE search, and prunes them, on validation data alone."""

from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from fgvc_lightning.ablation.grid import discard_checkpoint, keep_checkpoint
from fgvc_lightning.ablation.manifest import CellEntry, run_folder
from fgvc_lightning.ablation.plan import Plan, Run
from fgvc_lightning.ablation.spec import Dimension, as_text
from fgvc_lightning.ablation.study import Store
from fgvc_lightning.errors import UserError
from fgvc_lightning.runs import score

_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class SearchQueue:
    """Trials train the first seed and are never tested."""

    def __init__(self, store: Store, plan: Plan, *, keep_all: bool) -> None:
        assert plan.spec.search
        self._keep_all = keep_all
        self._plan, self._search, self._claims = plan, plan.spec.search, store.claims
        self._lock = f"search-{plan.manifest.study[-10:]}"
        pruner: optuna.pruners.BasePruner = optuna.pruners.NopPruner()
        if self._search.pruner == "median":
            pruner = optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=1)
        self._study = store.study(plan.manifest.study, "validation accuracy", pruner)
        self._runs: dict[int, Run] = {}
        self._mine: dict[str, optuna.Trial] = {}
        self._epochs_seen: dict[str, int] = {}
        self._pruned: set[str] = set()
        self.size = self.left

    @property
    def left(self) -> int:
        wanted = max(self._search.trials, len(self._trials()))
        return wanted - len(self._trials(*_FINISHED))

    def take(self) -> Run | None:
        with self._claims.holding(self._lock):
            # A running trial whose run can be claimed was left by a killed sweep.
            for frozen in self._trials(TrialState.RUNNING):
                if run := self._claim(optuna.Trial(self._study, frozen._trial_id)):
                    return run
            while len(self._trials()) < self._search.trials:
                if run := self._claim(self._study.ask()):
                    return run
        return None

    def should_prune(self, run: Run) -> bool:
        """Judge epoch by epoch, so that the outcome does not depend on when we look."""
        trial = self._mine[run.id]
        # After the last epoch there is nothing left to save.
        history = run.folder.read_history()[: run.config["trainer"]["max_epochs"] - 1]
        reported = self._study.get_trials(deepcopy=False)[trial.number]
        while run.id not in self._pruned and self._epochs_seen[run.id] < len(history):
            epoch = self._epochs_seen[run.id]
            self._epochs_seen[run.id] += 1
            if "val/top1" in history[epoch]:
                if epoch not in reported.intermediate_values:
                    trial.report(history[epoch]["val/top1"], epoch)
                if trial.should_prune():
                    self._pruned.add(run.id)
        return run.id in self._pruned

    def settle(self, run: Run, failure: str | None) -> None:
        pruned = self.should_prune(run)
        trial = self._mine.pop(run.id)
        self._pruned.discard(run.id)
        value = score(run.folder.read_result() or {}, "val") if run.is_done() else None
        with self._claims.holding(self._lock):
            if failure:
                trial.set_user_attr("failure", failure)
            # TPE ignores failed trials and would return to them; it avoids pruned ones.
            if failure or pruned or value is None:
                self._study.tell(trial, state=TrialState.PRUNED)
            else:
                self._study.tell(trial, value)
            self._claims.release(run.id)
            self._free_disk()

    def conclude(self) -> list[Run]:
        """Enter the trials in the manifest, and return the winner's runs, if any."""
        manifest, best = self._plan.manifest, None if self.left else self._best()
        manifest.cells = []
        for trial in self._trials(*_FINISHED):
            at, _ = self._point(trial.params)
            cell = CellEntry(at=at, state="tried")
            manifest.cells.append(cell)
            if "run" in trial.user_attrs:
                cell.runs = {manifest.seeds[0]: trial.user_attrs["run"]}
            if "refused" in trial.user_attrs:
                cell.state, cell.reason = "skipped", trial.user_attrs["refused"]
            elif "failure" in trial.user_attrs:
                manifest.failures[trial.user_attrs["run"]] = trial.user_attrs["failure"]
            elif trial.state != TrialState.COMPLETE:
                cell.state = "pruned"
                cell.reason = f"after epoch {len(trial.intermediate_values)}"
            elif best and trial.number == best.number:
                winner = cell
        if best is None:
            return []
        at, settings = self._point(best.params)
        config = self._plan.config_for(settings)
        runs = {seed: self._plan.run_for(config, at, seed) for seed in manifest.seeds}
        winner.state, winner.runs = "", {seed: run.id for seed, run in runs.items()}
        return list(runs.values())

    def _claim(self, trial: optuna.Trial) -> Run | None:
        if trial.number not in self._runs:
            # The trial's number is the seed, so a resumed search continues as it would
            # have.
            self._study.sampler = optuna.samplers.TPESampler(seed=trial.number)
            trial = optuna.Trial(self._study, trial._trial_id)
            for name, dimension in self._search.space.items():
                _suggest(trial, name, dimension)
            at, settings = self._point(trial.params)
            try:
                config = self._plan.config_for(settings)
                self._plan.engine.check(config, self._plan.folder.parent)
            except UserError as error:  # Such as γ1 above γ2.
                trial.set_user_attr("refused", str(error))
                self._study.tell(trial, state=TrialState.PRUNED)
                return None
            run = self._plan.run_for(config, at, self._plan.manifest.seeds[0])
            trial.set_user_attr("run", run.id)
            self._runs[trial.number] = replace(run, test=False)
        run = self._runs[trial.number]
        if not self._claims.take(run.id):
            return None
        if self._keep_all:
            keep_checkpoint(run.folder)
        self._mine[run.id], self._epochs_seen[run.id] = trial, 0
        return run

    def _point(self, params: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
        """A trial's levels and settings. Four digits let a user type what was run."""
        at, settings = {}, {}
        for name, dimension in self._search.space.items():
            value = params[name]
            if dimension.values:
                value = dimension.values[_names(dimension).index(value)]
            elif isinstance(value, float):
                value = float(f"{value:.4g}")
            at[name], settings[dimension.key] = as_text(value), value
        return at, settings

    def _trials(self, *states: TrialState) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=states or None)

    def _best(self) -> FrozenTrial | None:
        complete = self._trials(TrialState.COMPLETE)
        return max(complete, key=lambda trial: trial.value or 0, default=None)

    def _free_disk(self) -> None:
        """Keep the checkpoint of the best trial so far, which may have to be tested."""
        best = self._best()
        finished = {t.user_attrs.get("run", "") for t in self._trials(*_FINISHED)}
        for run_id in finished - {"", best.user_attrs["run"] if best else ""}:
            folder = run_folder(self._plan.folder, run_id)
            if folder.checkpoint.exists() and self._claims.take(run_id):
                discard_checkpoint(folder)
                self._claims.release(run_id)


def _names(dimension: Dimension) -> list[str]:
    return [as_text(value) for value in dimension.values or ()]


def _suggest(trial: optuna.Trial, name: str, dimension: Dimension) -> None:
    low, high = dimension.low, dimension.high
    if low is None or high is None:
        # As text, because Optuna takes True and 1 for the same choice.
        trial.suggest_categorical(name, _names(dimension))
    elif isinstance(low, int) and isinstance(high, int):
        trial.suggest_int(name, low, high, log=dimension.log)
    else:
        trial.suggest_float(name, low, high, log=dimension.log)
