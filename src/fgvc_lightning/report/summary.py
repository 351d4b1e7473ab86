"""Everything that is known about a sweep, read from its folder. Scores are percent."""

import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from fgvc_lightning.ablation.manifest import (
    AxisEntry,
    CellEntry,
    Manifest,
    read_manifest,
    run_folder,
)
from fgvc_lightning.errors import UserError, require
from fgvc_lightning.report import stats, wording
from fgvc_lightning.runs import RunFolder, score


@dataclass(frozen=True)
class TestedRun:
    """A finished run: its record, and the credit that it earned on each test photo."""

    folder: RunFolder
    result: dict[str, Any]
    credit: np.ndarray

    @property
    def seed(self) -> int:
        return self.result["config"]["seed_everything"]

    @property
    def score(self) -> float:
        return float(self.credit.mean())

    @property
    def test_set(self) -> tuple[str, str, int]:
        """Runs can be paired only if this is equal."""
        fingerprint = self.result["data"]["test_fingerprint"]
        return fingerprint, self.result["metric"], len(self.credit)


@dataclass
class Cell:
    """One cell of a grid, or one trial of a search."""

    at: dict[str, str]  # axis name -> level
    name: str  # Such as "γ₂ = 0.2, γ₁ = 0.1".
    # done, pending, failed, skipped or absent; in a search also tried or pruned.
    status: str
    reason: str  # Why it was skipped, or the causes of its failures.
    runs: list[TestedRun]
    folders: list[RunFolder]  # Of all its seeds, finished or not.
    interval: stats.Interval | None
    validation: float | None
    paper: float | None
    is_default: bool = False
    comparison: stats.Comparison | None = None  # This cell minus its default.
    against: str = ""  # What it is compared with, if that is not a default cell.
    tuned: str = ""  # The value that it chose under `tune`.


@dataclass
class Summary:
    """A sweep's table as data. `cells` run through the last axis first."""

    folder: Path
    manifest: Manifest  # name, title, source, command, preset, seeds, search, spec
    cells: list[Cell]
    winner: Cell | None = None  # From validation photos only.
    verdict: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def axes(self) -> list[AxisEntry]:
        return self.manifest.axes

    @property
    def runs(self) -> list[TestedRun]:
        return [run for cell in self.cells for run in cell.runs]

    @property
    def metric(self) -> str:
        """The score's name, for a heading."""
        names = {"top1": "top-1", "balanced": "accuracy per class"}
        found = dict.fromkeys(names[run.result["metric"]] for run in self.runs)
        return " or ".join(found) or "top-1"


def load_run(folder: RunFolder) -> TestedRun:
    require(folder.result.exists(), f"{folder.path} holds no finished run")
    result = folder.read_result() or {}
    require(
        "test/top1" in result["metrics"],
        f"{folder.path} is not tested; run `fgvc test --ckpt_path {folder.checkpoint}`",
    )
    try:
        rows = sorted(folder.read_predictions(), key=lambda row: row["path"])
        labels, predicted = ([r[key] for r in rows] for key in ("label", "predicted"))
    except (OSError, ValueError, KeyError) as error:
        raise UserError(f"cannot read {folder.predictions}: {error}") from error
    metric = result["metric"]
    credit = stats.photo_credit(labels, predicted, balanced=metric == "balanced")
    require(
        rows and abs(credit.mean() - 100 * result["metrics"][f"test/{metric}"]) < 1e-3,
        f"{folder.predictions} does not give the score in {folder.result.name}",
    )
    return TestedRun(folder, result, credit)


def paired_difference(
    runs: list[TestedRun], others: list[TestedRun]
) -> np.ndarray | None:
    """`runs` minus `others` on the seeds that both have, if the test photos agree."""
    by_seed = {other.seed: other for other in others}
    pairs = [(run, by_seed[run.seed]) for run in runs if run.seed in by_seed]
    if not pairs or any(run.test_set != other.test_set for run, other in pairs):
        return None
    return np.stack([run.credit - other.credit for run, other in pairs])


def load_summary(folder: Path) -> Summary:
    """Read the sweep in OUT/NAME, finished or not."""
    return summarise(folder.resolve(), read_manifest(folder))


def summarise(folder: Path, manifest: Manifest) -> Summary:
    """Read and compare the runs that `manifest` lists."""
    cells = [_load_cell(folder, manifest, entry) for entry in manifest.cells]
    summary = Summary(folder, manifest, cells)
    differences = {}
    for index, (cell, entry) in enumerate(zip(cells, manifest.cells, strict=True)):
        cell.is_default = entry.reference == index
        if entry.reference is not None and not cell.is_default:
            difference = paired_difference(cell.runs, cells[entry.reference].runs)
            if difference is not None:
                differences[index] = difference
            other = manifest.cells[entry.reference]
            if other.reference != entry.reference:
                levels = other.at.items()
                cell.against = ", ".join(at for a, at in levels if at != cell.at[a])
    comparisons = stats.compare(list(differences.values()))
    for index, comparison in zip(differences, comparisons, strict=True):
        cells[index].comparison = comparison
    summary.winner = _winner(summary)
    summary.verdict = wording.verdict(summary)
    summary.notes = wording.notes(summary)
    return summary


def _load_cell(folder: Path, manifest: Manifest, entry: CellEntry) -> Cell:
    folders = [run_folder(folder, run_id) for run_id in entry.runs.values()]
    # A search reports the test score of its winner alone.
    runs = [load_run(f) for f in folders if not entry.state and f.is_tested()]
    results = [run.result for run in runs]
    if manifest.search:
        first = (
            folders[0].read_result() if folders and entry.state != "pruned" else None
        )
        results = [first] if first else []
    held_out = [score(r, "val") for r in results]
    tested = {run.folder for run in runs}
    failed: dict[str, list[str]] = {}
    for (seed, run_id), run in zip(entry.runs.items(), folders, strict=True):
        if run_id in manifest.failures and run not in tested:
            failed.setdefault(manifest.failures[run_id], []).append(str(seed))
    causes = [f"{cause} (seed {', '.join(seeds)})" for cause, seeds in failed.items()]
    progress = "done" if len(runs) == len(folders) else "pending"
    labels = {axis.name: axis.label for axis in manifest.axes}
    return Cell(
        at=entry.at,
        name=", ".join(f"{labels[name]} = {level}" for name, level in entry.at.items()),
        status="failed" if causes else entry.state or progress,
        reason="; ".join(causes) or entry.reason,
        runs=runs,
        folders=folders,
        interval=stats.interval(np.stack([r.credit for r in runs])) if runs else None,
        validation=100 * statistics.fmean(held_out) if _all_known(held_out) else None,
        paper=entry.paper,
        tuned=entry.tuned,
    )


def _all_known(values: list[float | None]) -> TypeGuard[list[float]]:
    return bool(values) and None not in values


def _winner(summary: Summary) -> Cell | None:
    """The best finished cell on validation photos, if all were scored on the same."""
    done = [cell for cell in summary.cells if cell.status == "done"]
    if summary.manifest.search:
        return next(iter(done), None)
    data = {cell.runs[0].result["data"]["train_fingerprint"] for cell in done}
    if len(done) < 2 or len(data) > 1 or not _all_known([c.validation for c in done]):
        return None
    # A tie goes to the default.
    return max(done, key=lambda c: (round(c.validation or 0, 4), c.is_default))
