"""What release 0.1.0 wrote still opens, predicts and reports.

The archive holds its output on drawn photos: a run on bursts with a colour profile,
whose split and pixels would differ today, and a sweep of the three methods.
"""

import shutil
import tarfile
from pathlib import Path

import pytest

from fgvc_lightning import Predictor, load_summary
from fgvc_lightning.files import read_csv
from fgvc_lightning.runs import RunFolder
from tests import fakes
from tests.experiment.runs import QUIET, score, tag
from tests.models import run


@pytest.fixture
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).parent / "stored/0.1.0.tar.xz") as archive:
        archive.extraction_filter = lambda member, _: member
        archive.extractall(tmp_path)
    for name in ("run/config.yaml", "run/split.csv"):
        content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(content.replace(b"/stored", bytes(tmp_path)))
    monkeypatch.chdir(tmp_path)
    return RunFolder(tmp_path / "run")


def assert_same_predictions(found, expected):
    assert [row["path"] for row in found] == [row["path"] for row in expected]
    for new, old in zip(found, expected, strict=True):
        assert new["predicted"] == old["predicted"]
        assert float(new["confidence"]) == pytest.approx(
            float(old["confidence"]), abs=1e-3
        )


def test_a_checkpoint_predicts_as_it_did(stored):
    found = [
        {**vars(each), "path": str(each.path)}
        for each in Predictor(stored.checkpoint).predict("photos")
    ]

    assert_same_predictions(found, read_csv(Path("names.csv")))


def test_a_run_is_tested_as_it_was_and_reports(stored):
    before = stored.read_predictions()

    score(stored, "--data.root=photos")
    run("report", stored.path)

    assert_same_predictions(stored.read_predictions(), before)
    assert "8 of 8 test photos" in (stored.path / "report.html").read_text()


def test_a_run_gains_its_class_tables_from_a_report(stored):
    run("report", stored.path)

    rows = read_csv(stored.per_class)
    assert [row["class"] for row in rows] == stored.read_result()["classes"]
    assert sum(int(row["photos"]) for row in read_csv(stored.confusion)) == 8


def test_a_checkpoint_is_shared_without_paths_and_knows_its_photos(stored):
    shared = Path("shared/model.ckpt")
    fakes.photo(Path("photos", stored.read_result()["classes"][0], "new.jpg"), 999)
    run("export", "--ckpt_path", stored.checkpoint, "--out", shared)
    run(
        "test",
        "--ckpt_path",
        shared,
        "--data.root=photos",
        "--out",
        shared.parent,
        *QUIET,
    )

    assert b"/stored" in stored.checkpoint.read_bytes()
    assert b"/stored" not in shared.read_bytes()
    new, old = (
        list(Predictor(c).predict("photos")) for c in (shared, stored.checkpoint)
    )
    assert new == old
    # The photos that it held out are frames of its training photos' bursts.
    (tested,) = RunFolder(shared.parent).read_predictions()
    assert tested["path"].endswith("new.jpg")


def test_a_run_resumes_with_its_own_split_and_pixels(stored):
    split, before = read_csv(stored.split), stored.read_result()
    stored.result.unlink()

    run("fit", "--ckpt_path", stored.checkpoint, *QUIET)

    assert read_csv(stored.split) == split
    after = stored.read_result()
    assert after["metrics"].items() <= before["metrics"].items()
    assert after["data"].items() <= before["data"].items()


def test_a_runs_tagged_photos_are_known_by_its_split_or_refused(stored, capsys):
    tag(Path("photos"))
    score(stored, "--data.root=photos", "--out=second")
    assert_same_predictions(
        RunFolder(Path("second")).read_predictions(), stored.read_predictions()
    )

    stored.split.unlink()
    score(stored, "--data.root=photos", "--out=third", code=2)
    assert "split.csv" in capsys.readouterr().err


def test_a_sweep_reports_and_has_nothing_to_train(stored, fgvc):
    table = read_csv(Path("results/methods/table.csv"))

    run("report", "results/methods")
    done = fgvc("sweep", "methods.yaml", "--data.root=cub")

    assert "3 runs, 0 to do" in done.stdout
    for old, new in zip(
        table, read_csv(Path("results/methods/table.csv")), strict=True
    ):
        assert old.items() <= new.items()


def test_revision_1_still_gives_the_same_numbers(stored, fgvc):
    """If this fails after an edit, raise that part's revision in code_version.py."""
    before = {
        r.folder.path.name: r.folder.read_history()
        for r in load_summary(Path("results/methods")).runs
    }
    shutil.rmtree("results")

    fgvc("sweep", "methods.yaml", "--data.root=cub", "--preset_edition=1")

    for name, rows in before.items():
        again = RunFolder(Path("results/runs", name)).read_history()
        assert [row["train/loss"] for row in again] == pytest.approx(
            [row["train/loss"] for row in rows], rel=0.01
        )
