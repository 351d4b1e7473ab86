"""Brings a folder's page, plots and W&B summary up to date, and no more than that."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fgvc_lightning import __version__
from fgvc_lightning.ablation.manifest import FILE_NAME, sweep_runs
from fgvc_lightning.errors import require
from fgvc_lightning.files import write_text
from fgvc_lightning.locks import locked
from fgvc_lightning.runs import FIGURES, PAGE, RunFolder


def publish(
    folder: Path,
    tracking: Mapping[str, Any] | None = None,
    *,
    force: bool = False,
    metric: str | None = None,
) -> Path:
    """Write the page of a run or of a sweep's OUT/NAME, and return its path.

    Args:
        folder: The run's or the sweep's folder.
        tracking: A sweep's `tracking` settings; with them it gets a W&B summary run.
        force: Write a sweep's page even if none of its results has changed.
        metric: Another per-photo score to make a sweep's table of.
    """
    if (folder / FILE_NAME).exists():
        with locked(folder / ".lock"):  # Sweeps side by side end together.
            _publish_sweep(folder, tracking, force, metric)
    else:
        require(not metric, f"--metric is for a sweep, and {folder} is none")
        run = RunFolder(folder)
        require(
            run.result.exists() or run.config.exists(),
            f"{folder} is neither a run's folder nor a sweep's OUT/NAME",
        )
        from fgvc_lightning.report.page import write_run_page

        write_run_page(run)
    return folder / PAGE


def _publish_sweep(
    folder: Path, tracking: Mapping[str, Any] | None, force: bool, metric: str | None
) -> None:
    state = _state(folder) + (metric or "")
    drawn, logged = folder / FIGURES / ".state", folder / "wandb" / ".state"
    logged_state = json.dumps([state, tracking], sort_keys=True)
    if tracking and (tracking["mode"] == "disabled" or _holds(logged, logged_state)):
        tracking = None
    if _holds(drawn, state) and (folder / PAGE).exists() and not (tracking or force):
        return

    from fgvc_lightning.report.page import write_sweep_page
    from fgvc_lightning.report.summary import load_summary
    from fgvc_lightning.report.tables import write_tables

    summary = load_summary(folder, metric)
    write_tables(summary)
    plots = {plot.name: plot.caption for plot in write_sweep_page(summary)}
    write_text(drawn, state)
    if tracking and summary.runs:
        from fgvc_lightning.tracking.dashboard import log_summary

        if log_summary(summary.folder, summary.verdict, summary.notes, plots, tracking):
            write_text(logged, logged_state)


def _state(folder: Path) -> str:
    """Changes whenever the manifest or a run's result does."""
    digest = hashlib.sha256(__version__.encode() + (folder / FILE_NAME).read_bytes())
    for run in sweep_runs(folder):
        digest.update(run.result.read_bytes() if run.result.exists() else b"none")
    return digest.hexdigest()


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_bytes() == text.encode()
