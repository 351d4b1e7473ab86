"""A sweep in W&B: its summary run, and a saved workspace that shows its runs."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fgvc_lightning.files import read_csv, write_text
from fgvc_lightning.report.publish import FIGURES
from fgvc_lightning.report.results import Summary
from fgvc_lightning.training.mirror import Mirror, Tracking, new_id, stored_id

# What a workspace is made from, kept until there is a server to save it to.
VIEW = "wandb/view.json"
_CURVES = {
    "Validation": ("val/top1", "val/top3", "val/loss", "val/false_true_rate"),
    "Loss terms": ("train/",),
    "Gradient shares": ("gradient_share/",),
}


def log_summary(
    summary: Summary, plots: Mapping[str, str], tracking: Mapping[str, Any]
) -> bool:
    """Add the table, and the plots (name: caption), to the sweep's one summary run."""
    import wandb

    manifest, folder = summary.manifest, summary.folder
    settings = Tracking(**{**tracking, "name": f"{manifest.name} summary"})
    settings.group = settings.group or manifest.name
    run_id = stored_id(folder) or new_id(folder)
    write_text(folder / VIEW, json.dumps(_view(summary, plots, settings, run_id)))

    def log(run: Any) -> None:
        tables = {
            f"sweep/{name}": wandb.Table(*_typed_table(rows))
            for name in ("effects", "table")
            if (rows := read_csv(folder / f"{name}.csv"))
        }
        pictures = {
            f"sweep/{name}": wandb.Image(folder / FIGURES / f"{name}.png", caption=text)
            for name, text in plots.items()
        }
        run.log({**tables, **pictures})
        for effect in summary.effects:
            found = effect.comparison
            run.summary[f"effects/{effect.name}"] = {
                "estimate": found.difference,
                "margin": found.margin if found.seeds > 1 else None,
                "verdict": effect.verdict,
            }
        run.summary["verdict"] = summary.verdict

    # A table waits here for its upload; by default that would be in the user's home.
    elsewhere = "WANDB_DATA_DIR" in os.environ
    os.environ.setdefault("WANDB_DATA_DIR", str(folder / "wandb"))
    try:
        mirror = Mirror(
            folder,
            settings,
            job_type="summary",
            notes="\n".join([summary.verdict, *summary.notes]),
            config={"sweep": manifest.name, "command": manifest.command},
        )
        mirror.send(log)
        mirror.close()
    finally:
        if not elsewhere:
            del os.environ["WANDB_DATA_DIR"]
    return not mirror.failed


def _typed_table(rows: list[dict[str, str]]) -> tuple[Any, Any]:
    columns = (_typed([row[key] for row in rows]) for key in rows[0])
    return list(rows[0]), [list(row) for row in zip(*columns, strict=True)]


def _typed(column: list[str]) -> list[Any]:
    """Numbers if all are, because a W&B column has one type."""
    with suppress(ValueError):
        return [float(text) if text else None for text in column]
    return column


def _view(
    summary: Summary, plots: Mapping[str, str], settings: Tracking, run_id: str
) -> dict[str, Any]:
    metrics = sorted({key for run in summary.runs for key in run.result["metrics"]})
    # By id, because a run that two sweeps share lies in the first one's group.
    ids = [stored_id(folder.path) for cell in summary.cells for folder in cell.folders]
    return {
        "name": summary.manifest.name,
        "project": settings.project,
        "entity": settings.entity,
        "runs": [run_id, *filter(None, ids)],
        "axes": [axis.name for axis in summary.axes],
        "tables": ["sweep/effects", "sweep/table"][not summary.effects :],
        "plots": [f"sweep/{name}" for name in plots],
        "curves": {
            name: [key for key in metrics if key.startswith(prefixes)]
            for name, prefixes in _CURVES.items()
        },
    }


def build_workspace(folder: Path, default_entity: str) -> Any:
    """The sweep's `wandb_workspaces` view. Building it needs no server."""
    import wandb_workspaces.reports.v2 as wr
    import wandb_workspaces.workspaces as ws

    view = json.loads((folder / VIEW).read_bytes())
    sections: dict[str, list[Any]] = {
        "Result": [
            *(
                wr.WeavePanelSummaryTable(table_name=name)
                for name in view.get("tables", ["sweep/table"])
            ),
            *(wr.MediaBrowser(media_keys=[key]) for key in view["plots"]),
            wr.BarPlot(title="test/top1", metrics=["test/top1"]),
        ],
        **{
            name: [wr.LinePlot(title=key, x="epoch", y=[key]) for key in keys]
            for name, keys in view["curves"].items()
        },
        "Heat maps": [wr.MediaBrowser(media_keys=["maps/grad_cam"])],
    }
    return ws.Workspace(
        entity=view["entity"] or default_entity,
        project=view["project"],
        name=view["name"],
        sections=[
            ws.Section(name=name, panels=panels, is_open=True)
            for name, panels in sections.items()
            if panels
        ],
        runset_settings=ws.RunsetSettings(
            filters=ws.And(ws.Metric("ID").isin(view["runs"])),
            groupby=[ws.Config(axis) for axis in view["axes"]],
        ),
    )
