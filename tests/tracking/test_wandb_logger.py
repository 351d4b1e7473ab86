"""What real training runs leave in W&B's offline files."""

import html
import os
import re
import shlex

import pytest
import torch
from PIL import Image
from pytorch_lightning import Callback

from fgvc_lightning.cli.main import main
from fgvc_lightning.runs import RunFolder
from fgvc_lightning.tracking import wandb_logger
from fgvc_lightning.training.checkpoint import RECORD
from tests.wandb_files import read_parts

TINY = [
    *("--model=SFINet", "--data.image_size=32", "--data.generated_per_class=8"),
    *("--trainer.max_epochs=2", "--trainer.log_every_n_steps=2"),
    "--trainer.enable_progress_bar=false",
]
STOPPABLE = "--trainer.callbacks+=tests.tracking.test_wandb_logger.Stop"


class Stop(Callback):
    def on_train_epoch_start(self, trainer, module):
        if str(trainer.current_epoch) == os.environ.get("STOP_AT_EPOCH"):
            raise OSError("stopped")


def fit(folder, *arguments):
    return main(["fit", *TINY, f"--out={folder}", *arguments])


def weights(folder):
    return torch.load(folder / "last.ckpt", weights_only=True)["state_dict"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Stopped after its first epoch, resumed, then tested."""
    folder = tmp_path_factory.mktemp("tracked")
    cell = ["--tracking.group=gamma", '--tracking.axes={"g": "0.1", "method": "MFF"}']
    cell.append("--tracking.entity=lab")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STOP_AT_EPOCH", "1")
        assert fit(folder, STOPPABLE, *cell) == 1
    assert fit(folder, STOPPABLE, *cell) == 0
    assert main(["test", f"--ckpt_path={folder / 'last.ckpt'}"]) == 0
    return RunFolder(folder)


def test_resuming_and_testing_continue_one_run(run):
    parts = read_parts(run.path)
    assert [part.exit_codes for part in parts] == [[1], [0], [0]]
    assert len({part.run.run_id for part in parts}) == 1
    places = {(p.run.entity, p.run.run_group, p.run.job_type) for p in parts}
    assert places == {("lab", "gamma", "train")}
    for config in (part.config for part in parts):
        assert (config["g"], config["method"], config["model_k"]) == (0.1, "MFF", 4)
        assert config["trainer_max_epochs"] == 2
        assert not any("." in key for key in config)


def test_every_recorded_number_is_logged_at_its_epoch(run):
    rows = [row for part in read_parts(run.path) for row in part.rows]
    for expected in run.read_history():
        epoch = [row for row in rows if row.get("epoch") == expected["epoch"]]
        logged = {key: value for row in epoch for key, value in row.items()}
        del expected["seconds"]
        assert {key: logged[key] for key in expected} == pytest.approx(expected)
    assert [row["step"] for row in rows if "step/filter" in row] == [2, 4, 6]
    score = run.read_result()["metrics"]["test/top1"]
    assert rows[-1]["test/top1"] == pytest.approx(score)


def test_heat_maps_are_logged(run):
    part = read_parts(run.path)[1]
    for name in ("grad_cam", "class_map", "dropped_as_ambiguous"):
        with Image.open(part.files / part.rows[-1][f"maps/{name}.path"]) as picture:
            assert picture.size == (32 * wandb_logger.HEAT_MAP_PHOTOS, 32)


def test_the_pages_command_gives_the_same_run_with_or_without_tracking(
    run, tmp_path, monkeypatch
):
    page = (run.path / "report.html").read_text()
    command, settings = (
        html.unescape(re.sub("</?span>", "", text))
        for text in re.findall(r"<pre id=\S+?>(.*?)</pre>", page, re.DOTALL)
    )
    monkeypatch.chdir(tmp_path)
    (tmp_path / "settings.yaml").write_text(settings)
    for line in command.splitlines():
        assert main([*shlex.split(line)[1:], "--tracking.mode=disabled"]) == 0
    again = RunFolder(tmp_path / "again")
    assert not (again.path / "wandb").exists()
    assert again.read_predictions() == run.read_predictions()
    torch.testing.assert_close(weights(again.path), weights(run.path), rtol=0, atol=0)


def test_a_bare_checkpoint_is_scored_as_a_run_of_its_own(run, tmp_path):
    checkpoint = torch.load(run.checkpoint, weights_only=True)
    for key in ("config", "settings", "data", "protocol", "seen"):
        del checkpoint[RECORD][key]
    torch.save(checkpoint, bare := tmp_path / "bare.ckpt")
    root = run.read_result()["data"]["test_root"]
    assert main(["test", f"--ckpt_path={bare}", f"--data.root={root}"]) == 0
    (part,) = read_parts(tmp_path)
    assert (part.run.job_type, part.config["data_root"]) == ("evaluate", root)
    assert "test photos correctly" in (tmp_path / "report.html").read_text()


def test_other_runs_get_other_ids(run, tmp_path, monkeypatch):
    monkeypatch.setenv("STOP_AT_EPOCH", "0")
    for seed in (0, 0, 1):
        assert fit(tmp_path, STOPPABLE, f"--seed_everything={seed}") == 1
    first, again, other = (part.run.run_id for part in read_parts(tmp_path))
    assert first == again
    assert len({first, other, read_parts(run.path)[0].run.run_id}) == 3


def test_failing_heat_maps_or_page_cost_no_result(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(wandb_logger, "sample_overlays", lambda *_: 1 / 0)
    (tmp_path / "report.html").write_text("mine")
    assert fit(tmp_path, "--trainer.max_epochs=1") == 0
    assert RunFolder(tmp_path).read_result()
    assert capsys.readouterr().err.count("warning: ") == 2


def test_two_processes_with_loader_workers_log_once(tmp_path, fgvc):
    options = ("--trainer.devices=2", "--data.num_workers=1", "--trainer.max_epochs=1")
    done = fgvc("fit", *TINY, "--out", tmp_path, *options)
    (part,) = read_parts(tmp_path)
    assert [row["epoch"] for row in part.rows if "train/loss" in row] == [1]
    assert "maps/grad_cam.path" in part.rows[-1]
    assert "wandb" not in (done.stdout + done.stderr).lower()
    assert done.stdout.count("report.html") == 1
