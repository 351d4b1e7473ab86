"""One sweep, from its plan to its finished runs."""

from dataclasses import dataclass, replace
from typing import Literal

from fgvc_lightning import ownership
from fgvc_lightning.ablation.budget import Workers
from fgvc_lightning.ablation.driver import drive
from fgvc_lightning.ablation.grid import GridQueue, TuningQueue, keep_checkpoint
from fgvc_lightning.ablation.ledger import Ledger
from fgvc_lightning.ablation.manifest import FILE_NAME, run_folder
from fgvc_lightning.ablation.plan import Plan, Run, describe
from fgvc_lightning.ablation.search import SearchQueue
from fgvc_lightning.ablation.study import Store
from fgvc_lightning.errors import UserError

MAX_COUNTED, MAX_CHECKED = 60, 100
_CROWDED = ("out of memory", "out of disk", "killed: by SIGKILL")


@dataclass
class Sweep:
    plan: Plan
    keep: Literal["none", "one", "all"] = "one"

    def to_do(self) -> list[Run]:
        """The runs that have no result. A search's are stand-ins, to estimate with."""
        plan, manifest = self.plan, self.plan.manifest
        if plan.spec.search is None:
            return [run for run in plan.candidates + plan.runs if not run.is_done()]
        count = max(plan.spec.search.trials - len(manifest.cells), 0)
        winner = [i for c in manifest.cells if not c.state for i in c.runs.values()]
        tested = sum(run_folder(plan.folder, run_id).is_tested() for run_id in winner)
        count += max(len(manifest.seeds) - max(tested, 1), 0)
        base = plan.base_run()
        return [replace(base, id=f"{manifest.study}-{n}") for n in range(count)]

    def describe(self, to_do: list[Run]) -> list[str]:
        plan, manifest = self.plan, self.plan.manifest
        seeds = f"{len(manifest.seeds)} seed{'s' * (len(manifest.seeds) > 1)}"
        if plan.spec.search:
            size = f"{plan.spec.search.trials} trials, then the best on {seeds}"
            size += f"; at most {len(to_do)} to do"
        else:
            cells = sum(bool(cell.runs) for cell in manifest.cells)
            size = f"{cells} cells × {seeds} = {len(plan.runs)} runs"
            size += f" after {len(plan.candidates)} to tune" * bool(plan.candidates)
            size += f", {len(to_do)} to do"
        lines = [f"{manifest.name} (preset {manifest.preset}): {size}", *manifest.notes]
        listed = {
            run_folder(plan.folder, i) for c in manifest.cells for i in c.runs.values()
        }
        if stale := sum(run.is_tested() for run in set(plan.earlier_runs) - listed):
            lines.append(
                f"Finished runs of this command are not reused ({stale}): their "
                "settings, photos or code have changed. After an upgrade, the "
                "changelog says how to keep them."
            )
        kept = [run.folder for run in self.kept(plan.runs) if run.is_done()]
        gone = sum(not folder.checkpoint.exists() for folder in kept)
        if gone and self.keep == "all":
            lines.append(
                f"{gone} finished runs kept no checkpoint; delete a run's folder to "
                "train it again."
            )
        return lines

    def test_photos(self) -> int:
        """The fewest that any cell is tested on."""
        counts = (self.plan.engine.photo_counts(run.config) for run in self.plan.runs)
        return min((each["test"] for each in counts), default=0)

    def check(self) -> None:
        """Refuse a cell that could not train, or a file in the way, before any work."""
        folder = self.plan.folder
        tables = [folder / f"table.{kind}" for kind in ("md", "csv", "tex")]
        tables.append(folder / "effects.csv")
        ownership.claim(ownership.SWEEP, [folder / FILE_NAME, *tables])
        ownership.claim(ownership.REPORT, [folder / "report.html"])
        cells = {describe(r.at) if r.test else r.name: r for r in self.to_do()}
        met: set[tuple[str, str]] = set()
        # In a large table, check an even sample of cells and each value that it missed.
        sample = dict(list(cells.items())[:: len(cells) // MAX_CHECKED + 1])
        for cell, run in (sample | cells).items():
            if cell not in sample and met >= run.at.items():
                continue
            met |= run.at.items()
            try:
                self.plan.engine.check(run.config, self.plan.folder.parent)
            except UserError as error:
                place = ", ".join(filter(None, (self.plan.manifest.name, cell)))
                raise UserError(f"{place}: {error}") from error

    def kept(self, runs: list[Run]) -> list[Run]:
        """Those of `runs` whose checkpoints stay."""
        manifest = self.plan.manifest
        if self.keep != "one":
            return runs if self.keep == "all" else []
        if manifest.search:
            return runs[:1]
        defaults = [c for i, c in enumerate(manifest.cells) if c.reference == i]
        cell = next(cell for cell in defaults or manifest.cells if cell.runs)
        return [run for run in runs if run.id == cell.runs[manifest.seeds[0]]]

    def run(self, store: Store, workers: Workers) -> None:
        """Finish every run, and write the manifest with whatever failed."""
        plan, manifest = self.plan, self.plan.manifest
        if plan.candidates:
            self._fill_all(plan.candidates, store, workers, f"{manifest.name}-tuning")
            plan.expand_grid()
            for run in plan.candidates:
                if cause := manifest.failures.get(run.id):
                    manifest.notes.append(f"Failed: {run.name} ({cause}).")
        self._count_networks()
        runs = plan.runs
        if manifest.search:
            search = SearchQueue(store, plan, keep_all=self.keep == "all")
            try:
                drive(search, plan.engine, workers, manifest.name)
            finally:
                runs = search.conclude()
                manifest.write(plan.folder)
        for run in self.kept(runs):
            keep_checkpoint(run.folder)
        study = f"{manifest.name}-winner" if manifest.search else manifest.name
        self._fill_all(runs, store, workers, study)

    def _count_networks(self) -> None:
        """Enter each cell's parameters and GMAC, if the table compares methods."""
        plan, cells = self.plan, self.plan.manifest.cells
        keys = [axis.key for axis in plan.spec.axes.values()]
        if len(cells) <= MAX_COUNTED and {None, "model", "model.backbone"} & set(keys):
            configs = {run.id: run.config for run in plan.runs}
            for cell in (cell for cell in cells if cell.runs):
                config = configs[cell.runs[plan.manifest.seeds[0]]]
                cell.parameters, cell.gmac = plan.engine.footprint(config)

    def _fill_all(
        self, runs: list[Run], store: Store, workers: Workers, study: str
    ) -> None:
        """Finish `runs`, and enter the cause of each failure in the manifest."""
        if not runs:
            return
        plan = self.plan
        validated = all(plan.engine.photo_counts(run.config)["val"] for run in runs)
        ledger = Ledger(store, study, runs, validated=validated)
        if runs is plan.runs:
            plan.manifest.study = ledger.name
        failures = self._fill(runs, ledger, workers, study)
        # A neighbour may have taken the memory or the disk, so try those again alone.
        crowded = [run for run in runs if failures.get(run.id, "").startswith(_CROWDED)]
        if crowded and workers.count > 1:
            self._fill(crowded, ledger, replace(workers, count=1), study)

    def _fill(
        self, runs: list[Run], ledger: Ledger, workers: Workers, study: str
    ) -> dict[str, str]:
        plan, manifest = self.plan, self.plan.manifest
        grid = (GridQueue if runs[0].test else TuningQueue)(ledger, runs)
        try:
            drive(grid, plan.engine, workers, study)
        finally:
            known = manifest.failures.items()
            passed = {run.id for run in runs if run.is_done()}
            manifest.failures = {i: why for i, why in known if i not in passed}
            manifest.failures.update(grid.failures)
            manifest.write(plan.folder)
        return grid.failures
