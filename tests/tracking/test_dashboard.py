"""A sweep's summary run and workspace."""

import json

import pytest
from filelock import FileLock

from fgvc_lightning.cli.main import main
from fgvc_lightning.report.publish import publish
from fgvc_lightning.report.summary import load_summary
from fgvc_lightning.tracking.wandb_client import Tracking, WandbClient, stored_id
from tests.report.fake_sweeps import write_sweep
from tests.wandb_files import read_parts, serve

server = pytest.fixture(serve, name="server")

OFFLINE = {"mode": "offline", "project": "birds"}


def test_one_summary_run_holds_the_latest_table(tmp_path):
    axes, metrics = {"k": ["1", "2"]}, {"train/loss": 1.0}
    folder = write_sweep(tmp_path, axes, seeds=1, paper=True, metrics=metrics)
    publish(folder, {"mode": "disabled"})
    assert read_parts(folder) == []
    publish(folder, OFFLINE)
    publish(folder, OFFLINE)
    assert main(["report", str(tmp_path)]) == 0
    assert len(read_parts(folder)) == 1

    publish(write_sweep(tmp_path, axes, seeds=3, paper=True), OFFLINE)
    first, part = read_parts(folder)
    assert first.run.run_id == part.run.run_id
    assert (part.run.run_group, part.run.job_type) == ("sweep", "summary")
    summary, (row,) = load_summary(folder), part.rows
    assert part.summary["verdict"] == summary.verdict
    effects = json.loads((part.files / row["sweep/effects.path"]).read_text())
    assert [values[0] for values in effects["data"]] == ["k", "paper"]
    table = json.loads((part.files / row["sweep/table.path"]).read_text())
    assert table["columns"][:6] == ["k", "runs", "mean", "low", "high", "paper"]
    for values, cell in zip(table["data"], summary.cells, strict=True):
        found = [cell.interval.mean, *cell.interval.bounds, cell.paper]
        assert values[:6] == pytest.approx([int(cell.at["k"]), 3, *found], abs=1e-4)
    for key in json.loads((folder / "wandb/view.json").read_text())["plots"]:
        assert (part.files / row[f"{key}.path"]).stat().st_size > 1000


def test_sync_sends_a_sweeps_runs_and_workspace_once(server, tmp_path, capfd):
    folder = write_sweep(tmp_path, {"k": ["1", "2"]}, metrics={"train/filter": 1.0})
    done, training, other = (tmp_path / "runs" / n for n in ("0-0", "1-0", "other"))
    for run in (done, training, other):
        WandbClient(run, Tracking(project="birds")).close()
    publish(folder, OFFLINE)
    assert main(["sync", str(folder), "--dry-run"]) == 0
    assert "3 runs, 1 workspaces" in capfd.readouterr().out
    assert server.requests == []

    with FileLock(training / ".lock"):
        assert main(["sync", str(folder)]) == 0
        assert set(server.runs) == {stored_id(folder), stored_id(done)}
        requests = len(server.requests)
        assert main(["sync", str(folder)]) == 0
        assert len(server.requests) == requests
    (view,) = server.views
    assert (view["entityName"], view["projectName"]) == ("team", "birds")
    for wanted in (
        stored_id(folder),
        stored_id(done),
        "train/filter",
        "sweep/score",
        "sweep/effects",
    ):
        assert wanted in view["spec"]
    assert stored_id(other) not in view["spec"]


def test_sync_names_what_is_missing(server, tmp_path, monkeypatch, capfd):
    assert main(["sync", str(tmp_path)]) == 2
    assert "holds no W&B runs" in capfd.readouterr().err
    WandbClient(tmp_path, Tracking()).close()
    monkeypatch.delenv("WANDB_API_KEY")
    assert main(["sync", str(tmp_path)]) == 2
    assert "API key" in capfd.readouterr().err
    assert server.runs == {}
