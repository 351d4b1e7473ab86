"""Sweeps with the real networks. tests/ablation covers the rest on a toy engine."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import kills
from fgvc_lightning import HERBS, load_model, load_summary
from fgvc_lightning.ablation import launch, spec
from fgvc_lightning.ablation.plan import Plan
from fgvc_lightning.cli.main import main
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment import engine
from fgvc_lightning.files import read_csv
from tests import fakes

SMALL = ["--data.image_size=32", "--trainer.max_epochs=1", "--seeds=1"]
GENERATED = [*SMALL, "--data.generated_per_class=8", "--data.generated_test_photos=0"]


@pytest.fixture(scope="module", autouse=True)
def own_fork_server():
    launch.stop_server()  # One that the toy engine started has not imported torch.


def sweep(name, out, *arguments):
    return main(["sweep", str(name), "--out", str(out), *map(str, arguments)])


def plan(name, **overrides):
    return Plan(spec.load(spec.find(name)), Path("out") / name, overrides, engine)


def test_every_packaged_sweep_is_a_demo_and_they_share_their_runs():
    plans = {name: plan(name) for name in spec.papers_tables()}
    ids = {name: {run.id for run in found.runs} for name, found in plans.items()}
    assert {name: len(found) // 3 for name, found in ids.items()} == {
        **{"k": 4, "beta": 16, "gamma": 15, "gcn-depth": 5},
        **{"sfinet-components": 4, "sfinet-datasets": 2},
        **{"lambda-d": 19, "temperature": 10},
        **{"herbs-components": 5, "herbs-structures": 5},
    }
    sfinet = [ids[n] for n in ("k", "beta", "gamma", "gcn-depth", "sfinet-components")]
    assert len(set.intersection(*sfinet)) == 3 and len(set.union(*sfinet)) == 3 * 40
    assert len(ids["lambda-d"] & ids["temperature"] & ids["herbs-components"]) == 3
    for found in plans.values():
        for run in found.runs[: len(found.runs) // 3]:
            assert run.config["model"]["init_args"]["backbone"] == "tiny_resnet_drawn"
            engine.check(run.config, found.folder.parent)


def test_a_baseline_row_trains_with_its_tables_recipe(tmp_path):
    root = str(fakes.class_folders(tmp_path / "photos"))
    runs = plan("herbs-components", **{"data.root": root}).runs
    assert {run.config["trainer"]["max_epochs"] for run in runs} == {80}
    sizes = {run.at["backbone"]: run.config["data"]["image_size"] for run in runs}
    assert sizes == {"Swin-B": 384, "Swin-L": 384, "ResNet-50": 448}


def test_a_row_goes_without_a_config_files_option_that_its_model_lacks(tmp_path):
    config = tmp_path / "narrow.yaml"
    config.write_text("model: {width: 8, lr: 0.25}")

    runs = plan("sfinet-components", config=str(config)).runs

    options = [run.config["model"]["init_args"] for run in runs[:4]]
    assert [each.get("width") for each in options] == [None, 8, 8, 8]
    assert {each["lr"] for each in options} == {0.25}
    config.write_text("model: {widht: 8}")
    with pytest.raises(UserError, match=r"no option --model\.widht"):
        plan("sfinet-components", config=str(config))


def test_benchmarks_are_found_in_one_folder(tmp_path):
    fakes.cub(tmp_path / "birds/CUB_200_2011")
    fakes.dogs(tmp_path / "dogs")
    cells = plan("sfinet-datasets", **{"data.root": str(tmp_path)}).manifest.cells
    assert [cell.state for cell in cells] == [""] * 4 + ["absent"] * 4
    fakes.cub(tmp_path / "again")
    engine.forget_data()
    with pytest.raises(UserError, match="holds cub twice"):
        plan("sfinet-datasets", **{"data.root": str(tmp_path)})


@pytest.mark.parametrize(
    "name", ["sfinet-components", "herbs-components", "herbs-structures"]
)
def test_every_component_row_trains_on_two_processes(name, tmp_path_factory):
    out = tmp_path_factory.getbasetemp() / "components"
    options = ["--trainer.devices", 2, "--tracking.mode", "disabled"]
    assert sweep(name, out, *GENERATED, *options) == 0
    assert {row["status"] for row in read_csv(out / name / "table.csv")} == {"done"}
    for path in out.glob("runs/*/result.json"):
        assert "on 2 ×" in json.loads(path.read_text())["protocol"]["training"]


def test_a_diverging_cell_fails_alone(tmp_path):
    path = tmp_path / "lr.yaml"
    path.write_text("base: sfinet\naxes: {lr: {key: model.lr, values: [1e30, 1e-3]}}")
    assert sweep(path, tmp_path, *GENERATED) == 1
    bad, good = read_csv(tmp_path / "lr/table.csv")
    assert bad["status"].startswith("failed: diverged") and good["status"] == "done"


def test_a_search_tests_its_winner_alone(tmp_path):
    path = tmp_path / "search.yaml"
    space = {"lr": {"key": "model.lr", "low": 1e-4, "high": 1e-2, "log": True}}
    content = {"base": "baseline", "search": {"trials": 2, "space": space}}
    path.write_text(json.dumps(content))
    assert sweep(path, tmp_path, *GENERATED) == 0
    assert len(list(tmp_path.glob("runs/*/result.json"))) == 2
    assert len(list(tmp_path.glob("runs/*/predictions.csv"))) == 1
    assert "Only this trial was tested" in (tmp_path / "search/report.html").read_text()


def test_moved_photos_reuse_a_run_and_changed_ones_do_not(tmp_path, capsys):
    def to_do(root):
        sweep("k", tmp_path, *options, "--data.root", root, "--dry-run")
        return int(capsys.readouterr().out.split("1 runs, ")[-1][0])

    options = [*SMALL, "--preset=demo", "--model.backbone=tiny_resnet", "--model.k=2"]
    options += ["--data.batch_size=4"]
    root = fakes.class_folders(tmp_path / "photos")
    assert sweep("k", tmp_path, *options, "--data.root", root) == 0
    moved = shutil.move(root, tmp_path / "moved")
    assert to_do(moved) == 0
    next(moved.rglob("*.jpg")).unlink()
    assert to_do(moved) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gamma", "--model.gama1", "0.1"], "did you mean --model.gamma1"),
        (["gamma", "--model.gamma1", "0.25"], "gamma2 0.15, gamma1 0.25: "),
        (["k", "--data.generated_classes", "5"], "k 6: "),
        (["k", "--data.root", "missing"], "missing does not exist"),
        (["k", "--trainer.devices", "[0,1]"], "is a count in a sweep"),
        (["k", "--trainer.devices", "3"], "batch"),
        (["sfinet-components", "--model.use_sir", "false"], "clashes with method"),
        (["sfinet-datasets", "--data.root", "missing"], "missing does not exist"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(
    tmp_path, capsys, arguments, message
):
    assert sweep(arguments[0], tmp_path / "out", *GENERATED, *arguments[1:]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_help_and_usage_errors_import_nothing_heavy():
    for arguments in (["--help"], ["gamma", "--workers", "0"], ["gamma", "--dryrun"]):
        command = [sys.executable, "-X", "importtime", "-m", "fgvc_lightning", "sweep"]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True)
        assert "usage: fgvc sweep" in done.stdout + done.stderr
        assert not any(name in done.stderr for name in ("torch", "optuna", "numpy"))


def test_the_slurm_script_starts_one_sweep_a_node(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    done = subprocess.run(
        ["bash", Path(__file__).parents[2] / "docs/sweep.slurm", "k", "--out", "a b"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.splitlines()[-5:] == ["fgvc", "sweep", "k", "--out", "a b"]


@pytest.mark.skipif(sys.platform != "linux", reason="finds the ranks through /proc")
def test_random_kills_change_nothing(tmp_path):
    struck = kills.check(tmp_path, kills=4, pause=1, seeds=1, workers=2)
    assert any("driver" in kind for kind in struck)


def test_the_study_gives_every_row_the_same_search():
    study = plan("study")

    rates = {}
    for run in study.candidates:
        rates.setdefault(str(run.at), []).append(run.config["model"]["init_args"]["lr"])
    assert list(rates.values()) == [[3e-4, 1e-3, 3e-3]] * 20
    assert not any(run.test for run in study.candidates)
    assert len(study.runs) == 20 * 3


class MyHERBS(HERBS):
    pass


@pytest.mark.parametrize(
    ("shared", "epochs", "note"),
    [
        (
            {},
            [60, 60, 80, 80],
            "sfinet for Baseline, SFINet; herbs for HERBS, MyHERBS.",
        ),
        (
            {"recipe": "sfinet"},
            [60] * 4,
            "sfinet for Baseline, SFINet, HERBS, MyHERBS.",
        ),
    ],
)
def test_a_methods_recipe_follows_it_unless_one_is_set(shared, epochs, note, tmp_path):
    models = ["Baseline", "SFINet", "HERBS", f"{__name__}.MyHERBS"]
    axes = {"method": {"key": "model", "values": models}}
    content = spec.Spec(base="sfinet", set=shared, axes=axes, seeds=[0])

    found = Plan(content, tmp_path / "methods", {"preset": "paper"}, engine)

    assert [run.config["trainer"]["max_epochs"] for run in found.runs] == epochs
    assert f"Recipe: {note}" in found.manifest.notes


@pytest.mark.parametrize("preset", ["paper", "demo"])
def test_a_subclass_has_its_bases_recipe_and_preset(preset):
    own, base = (
        engine.resolve([f"--model={model}", f"--preset={preset}"])
        for model in (f"{__name__}.MyHERBS", "HERBS")
    )

    assert own.pop("model")["init_args"] == base.pop("model")["init_args"]
    assert own == base


def test_any_per_photo_score_makes_the_table_without_training(tmp_path, capsys):
    def column(name):
        return [row[name] for row in read_csv(folder / "table.csv")]

    folder, options = (
        tmp_path / "sfinet-components",
        [*GENERATED, "--tracking.mode=disabled"],
    )
    assert sweep(folder.name, tmp_path, *options) == 0
    runs = load_summary(folder).runs
    sizes = list(map(int, column("parameters")))
    kept = load_model(runs[0].folder.checkpoint)
    assert sizes[0] == sum(parameter.numel() for parameter in kept.parameters())
    assert (
        sizes == sorted(sizes)
        and float(column("gmac")[-1]) > float(column("gmac")[0]) > 0
    )

    assert sweep(folder.name, tmp_path, *options, "--metric", "top-3") == 0
    assert "0 to do" in capsys.readouterr().out
    stated = [100 * run.result["metrics"]["test/top3"] for run in runs]
    assert list(map(float, column("mean"))) == pytest.approx(stated, abs=1e-3)

    assert main(["report", str(folder), "--metric", "log-loss"]) == 0
    assert column("metric") == ["log_loss"] * 4 and 0 < float(column("mean")[0]) < 3
    assert "Lower is better" in (folder / "report.html").read_text()
    assert main(["report", str(folder), "--metric", "logs"]) == 2
    assert "choose from top1" in capsys.readouterr().err


def test_a_sweep_keeps_the_preset_that_it_began_with(tmp_path, capsys):
    options = [*GENERATED, "--model.k=3", "--tracking.mode=disabled"]
    assert sweep("k", tmp_path, *options, "--preset_edition=1") == 0
    for path in [tmp_path / "k/sweep.json", *tmp_path.glob("runs/*/config.yaml")]:
        text = path.read_text().replace(" --preset_edition 1", "")
        path.write_text(text.replace("preset_edition: 1\n", ""))
    (tmp_path / "k/.fgvc-files").unlink()
    (tmp_path / "k/effects.csv").unlink()
    capsys.readouterr()

    assert sweep("k", tmp_path, *options) == 0

    assert "0 to do" in capsys.readouterr().out
