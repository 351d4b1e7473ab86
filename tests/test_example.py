"""examples/my-method, from its folder and as an installed package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fgvc_lightning.files import read_csv
from tests import fakes
from tests.models import QUICK

EXAMPLE = Path(__file__).parents[1] / "examples/my-method"
# Keeps the working folder off the import path, as the `fgvc` script does.
SAFE = {"PYTHONSAFEPATH": "1"}


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(EXAMPLE, tmp_path / "my-method")


def test_a_method_works_from_its_folder(folder, fgvc):
    def run(*arguments, **options):
        return fgvc(*arguments, cwd=folder, env=os.environ | SAFE, **options)

    model, checkpoint = "--model=mymethod.Peak", "--ckpt_path=run/last.ckpt"
    photo = next(fakes.class_folders(folder / "photos").rglob("*.jpg"))

    assert "--model mymethod.Peak" in run("fit", model, *QUICK, "--out=run").stdout
    assert "Add --model mymethod.peak.Peak" in run("test", checkpoint, code=2).stderr
    assert "val/top1" in run("validate", checkpoint, model).stdout
    assert "bird-" in run("predict", checkpoint, model, "--images", photo).stdout
    run("heatmap", checkpoint, model, "--images", photo, "--out=maps.png")
    run("sweep", "compare.yaml", *QUICK, "--seeds=1")

    config = json.loads((folder / "run/result.json").read_text())["config"]
    own = config["model"]["init_args"]
    assert (config["recipe"], own["tokens"], own["label_smoothing"]) == (
        "sfinet+Peak",
        2,
        0.1,
    )
    rows = read_csv(folder / "results/compare/table.csv")
    assert [row["status"] for row in rows] == ["done"] * 5


def test_an_installed_herbs_subclass_needs_no_option(folder, tmp_path, fgvc):
    def run(*arguments):
        return fgvc(
            *arguments, cwd=tmp_path, env=os.environ | SAFE | {"PYTHONPATH": str(site)}
        )

    site, checkpoint = tmp_path / "site-packages", "--ckpt_path=run/last.ckpt"
    install = [
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
        "--target",
    ]
    subprocess.run([sys.executable, "-m", "pip", *install, site, folder], check=True)
    photos = fakes.class_folders(tmp_path / "photos")
    (tmp_path / "w.yaml").write_text(
        "base: herbs\nset: {model: JigsawHERBS}\n"
        "axes: {w: {key: model.jigsaw, values: [0, 1]}}"
    )

    run("fit", "--model=JigsawHERBS", *QUICK, "--out=run")
    run("test", checkpoint)
    run("predict", checkpoint, "--images", photos, "--out=names.csv")
    run("export", checkpoint, "--out=model.onnx")
    run("sweep", "w.yaml", *QUICK, "--seeds=1")

    result = json.loads((tmp_path / "run/result.json").read_text())
    metrics = result["metrics"]
    assert result["config"]["recipe"] == "herbs"
    assert metrics["test/top1"] <= metrics["test/top2"] <= metrics["test/top3"]
    assert metrics["gradient_share/jigsaw"] > 0
    assert read_csv(tmp_path / "names.csv") and (tmp_path / "model.onnx").stat().st_size
    assert [row["runs"] for row in read_csv(tmp_path / "results/w/table.csv")] == [
        "1",
        "1",
    ]
