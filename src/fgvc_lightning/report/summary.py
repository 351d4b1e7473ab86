"""Reads a sweep's folder, and compares its cells."""

import shlex
import statistics
from collections import defaultdict
from pathlib import Path
from typing import TypeGuard

import numpy as np

from fgvc_lightning.ablation.manifest import (
    CellEntry,
    Manifest,
    read_manifest,
    run_folder,
)
from fgvc_lightning.errors import require
from fgvc_lightning.report import stats, wording
from fgvc_lightning.report.effects import find_effects
from fgvc_lightning.report.metrics import Metric
from fgvc_lightning.report.results import Cell, Summary, TestedRun
from fgvc_lightning.runs import RunFolder, score


def load_run(folder: RunFolder, metric: str = "") -> TestedRun:
    """Read a run's `metric`, or else the score that its dataset is known by."""
    require(folder.result.exists(), f"{folder.path} holds no finished run")
    result = folder.read_result() or {}
    require(
        "test/top1" in result["metrics"],
        f"{folder.path} is not tested; run `fgvc test --ckpt_path {folder.checkpoint}`",
    )
    scoring = Metric.typed(metric or result["metric"])
    return TestedRun(folder, result, scoring, scoring.credit(folder, result))


def load_summary(folder: Path, metric: str | None = None) -> Summary:
    """Read the sweep in OUT/NAME, finished or not, by its own or another `metric`."""
    manifest = read_manifest(folder)
    if metric and Metric.typed(metric).name != manifest.metric:
        manifest.metric = metric
        manifest.notes = [note for note in manifest.notes if "--margin" not in note]
        manifest.command += "\n" + shlex.join(
            ["fgvc", "report", str(folder), "--metric", metric]
        )
    return summarise(folder.resolve(), manifest)


def summarise(folder: Path, manifest: Manifest) -> Summary:
    """Read and compare the runs that `manifest` lists."""
    cells = [_load_cell(folder, manifest, entry) for entry in manifest.cells]
    summary = analyse(
        Summary(folder, manifest, cells, Metric.typed(manifest.metric or "top1"))
    )
    summary.winner = _winner(summary)
    summary.verdict = wording.verdict(summary)
    summary.notes = wording.notes(summary)
    return summary


def analyse(summary: Summary) -> Summary:
    """Fill in the intervals, comparisons and effects from the runs' credit."""
    if summary.runs:
        summary.step = summary.scoring.step(summary.runs[0].credit)
    _add_intervals(summary)
    _add_comparisons(summary)
    summary.effects = [] if summary.manifest.search else find_effects(summary)
    return summary


def _add_intervals(summary: Summary) -> None:
    alike = defaultdict(list)
    for cell in (cell for cell in summary.cells if cell.runs):
        cell.interval = stats.interval(cell.credit(cell.seeds), summary.step)
        alike[cell.runs[0].test_set, cell.seeds].append(cell)
    for (_, seeds), cells in alike.items():
        credit = np.stack([cell.credit(seeds) for cell in cells])
        for cell, found in zip(
            cells, stats.paired_intervals(credit, summary.step), strict=True
        ):
            cell.paired = found


def _add_comparisons(summary: Summary) -> None:
    entries, compared, differences, references = summary.manifest.cells, [], [], []
    for index, (cell, entry) in enumerate(zip(summary.cells, entries, strict=True)):
        cell.is_default = entry.reference == index
        if entry.reference is None or cell.is_default:
            continue
        other = summary.cells[entry.reference]
        if entries[entry.reference].reference != entry.reference:
            cell.against = ", ".join(
                at for a, at in other.at.items() if at != cell.at[a]
            )
        seeds = cell.seeds & other.seeds
        if seeds and cell.runs[0].test_set == other.runs[0].test_set:
            differences.append(cell.credit(seeds) - other.credit(seeds))
            cell.disagreement = float((differences[-1] != 0).mean())
            references.append((entry.reference, seeds))
            compared.append(cell)
    found = stats.compare(differences, references, step=summary.step, risk=summary.risk)
    for cell, comparison in zip(compared, found, strict=True):
        cell.comparison = comparison


def _load_cell(folder: Path, manifest: Manifest, entry: CellEntry) -> Cell:
    folders = [run_folder(folder, run_id) for run_id in entry.runs.values()]
    # A search reports the test score of its winner alone.
    runs = [
        load_run(f, manifest.metric)
        for f in folders
        if not entry.state and f.is_tested()
    ]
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
    require(
        len({run.test_set for run in runs}) < 2,
        f"the runs {', '.join(str(run.folder.path) for run in runs)} are one cell's, "
        "but were tested on different photos",
    )
    return Cell(
        at=entry.at,
        name=", ".join(f"{labels[name]} = {level}" for name, level in entry.at.items()),
        status="failed" if causes else entry.state or progress,
        reason="; ".join(causes) or entry.reason,
        runs=runs,
        folders=folders,
        validation=100 * statistics.fmean(held_out) if _all_known(held_out) else None,
        paper=entry.paper,
        tuned=entry.tuned,
        parameters=entry.parameters,
        gmac=entry.gmac,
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
