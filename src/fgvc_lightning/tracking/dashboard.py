"""A sweep in W&B: its summary run, and a saved workspace that shows its runs."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from fgvc_lightning.ablation.manifest import read_manifest, sweep_runs
from fgvc_lightning.files import read_csv, write_text
from fgvc_lightning.runs import FIGURES
from fgvc_lightning.tracking.wandb_client import (
    Tracking,
    WandbClient,
    new_id,
    stored_id,
)

# What a workspace is made from, kept until there is a server to save it to.
VIEW = "wandb/view.json"
_CURVES = {
    "Validation": ("val/top1", "val/top3", "val/loss", "val/false_true_rate"),
    "Loss terms": ("train/",),
    "Gradient shares": ("gradient_share/",),
}


def log_summary(
    folder: Path,
    verdict: str,
    notes: list[str],
    plots: Mapping[str, str],
    tracking: Mapping[str, Any],
) -> bool:
    """Add the table, and the plots (name: caption), to the sweep's one summary run."""
    import wandb

    manifest = read_manifest(folder)
    settings = Tracking(**{**tracking, "name": f"{manifest.name} summary"})
    settings.group = settings.group or manifest.name
    run_id = stored_id(folder) or new_id(folder)
    write_text(folder / VIEW, json.dumps(_view(folder, plots, settings, run_id)))
    effects = read_csv(folder / "effects.csv")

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
        for name, *values in _typed_table(effects)[1] if effects else []:
            keys = ("estimate", "margin", "verdict")
            run.summary[f"effects/{name}"] = dict(zip(keys, values, strict=True))
        run.summary["verdict"] = verdict

    # A table waits here for its upload; by default that would be in the user's home.
    elsewhere = "WANDB_DATA_DIR" in os.environ
    os.environ.setdefault("WANDB_DATA_DIR", str(folder / "wandb"))
    try:
        client = WandbClient(
            folder,
            settings,
            job_type="summary",
            notes="\n".join([verdict, *notes]),
            config={"sweep": manifest.name, "command": manifest.command},
        )
        client.send(log)
        client.close()
    finally:
        if not elsewhere:
            del os.environ["WANDB_DATA_DIR"]
    return not client.failed


def _typed_table(rows: list[dict[str, str]]) -> tuple[Any, Any]:
    columns = (_typed([row[key] for row in rows]) for key in rows[0])
    return list(rows[0]), [list(row) for row in zip(*columns, strict=True)]


def _typed(column: list[str]) -> list[Any]:
    """Numbers if all are, because a W&B column has one type."""
    with suppress(ValueError):
        return [float(text) if text else None for text in column]
    return column


def _view(
    folder: Path, plots: Mapping[str, str], settings: Tracking, run_id: str
) -> dict[str, Any]:
    manifest, runs = read_manifest(folder), sweep_runs(folder)
    results = filter(None, (run.read_result() for run in runs))
    metrics = sorted({key for result in results for key in result["metrics"]})
    # By id, because a run that two sweeps share lies in the first one's group.
    ids = [stored_id(run.path) for run in runs]
    return {
        "name": manifest.name,
        "project": settings.project,
        "entity": settings.entity,
        "runs": [run_id, *filter(None, ids)],
        "axes": [axis.name for axis in manifest.axes],
        "tables": [
            f"sweep/{n}" for n in ("effects", "table") if read_csv(folder / f"{n}.csv")
        ],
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
