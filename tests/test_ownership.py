"""No command replaces a file that it did not write."""

import pytest

from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import write_text
from tests import fakes, sweeping
from tests.experiment.runs import contents, fit, score
from tests.models import run


@pytest.fixture
def photos(tmp_path):
    return fakes.class_folders(tmp_path / "photos")


def test_only_the_owner_replaces_a_file_and_only_until_it_is_edited(tmp_path):
    path = tmp_path / "names.csv"
    for text in ("first", "second"):
        write_text(path, text, "predict")
    with pytest.raises(UserError, match="did not write it"):
        write_text(path, "other", "export")
    path.write_text("second, corrected")
    with pytest.raises(UserError, match="changed since"):
        write_text(path, "third", "predict")
    assert path.read_text() == "second, corrected"


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("split.csv", "path,label,split,group"),
        ("history.csv", "epoch,seconds"),
        ("predictions.csv", "path,label,predicted,confidence"),
        ("groups.csv", "class,group"),
        ("config.yaml", "format: 1"),
        ("result.json", '{"format": 1}'),
    ],
)
def test_fit_leaves_a_users_file(name, header, tmp_path, capsys):
    (tmp_path / name).write_text(f"{header}\r\n")
    before = contents(tmp_path)

    fit(tmp_path, code=2)

    assert str(tmp_path) in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.usefixtures("no_report_page")
def test_test_leaves_its_input_and_an_edited_table(photos, tmp_path, capsys):
    folder = fit(tmp_path / "run", "--data.root", photos)
    folder.groups.write_text("class,group\nauk,Auks\n")
    score(folder, "--groups", folder.groups, code=2)
    assert "input" in capsys.readouterr().err
    assert folder.groups.read_text() == "class,group\nauk,Auks\n"

    folder.groups.unlink()
    score(folder)
    score(folder)
    folder.predictions.write_text(
        edited := folder.predictions.read_text() + "a,b,c,1\n"
    )
    score(folder, code=2)
    assert folder.predictions.read_text() == edited


@pytest.mark.parametrize(
    "name", ["table.tex", "table.csv", "report.html", "sweep.json"]
)
def test_a_sweep_leaves_a_users_file_before_it_trains(name, tmp_path):
    spec = sweeping.write_spec(tmp_path, axes=sweeping.SKILLS)
    mine = fakes.write_lines(tmp_path / "out/toy" / name, ["mine"])

    with pytest.raises(UserError, match=name):
        sweeping.run(spec)

    assert contents(tmp_path / "out") == {mine: b"mine\n"}


def test_data_check_leaves_a_users_file(photos, tmp_path):
    mine = fakes.write_lines(tmp_path / "problems.csv", ["mine"])

    run("data", "check", photos, "--out", tmp_path, code=2)

    assert mine.read_text() == "mine\n"


def test_an_out_inside_the_dataset_is_refused(photos, fgvc, capsys):
    before = contents(photos)

    fit(photos / "auk" / "run", "--data.root", photos, code=2)
    done = fgvc(
        "sweep", "gamma", "--data.root", ".", "--preset=demo", cwd=photos, code=2
    )

    assert "inside the dataset" in capsys.readouterr().err
    assert "inside the dataset" in done.stderr
    assert contents(photos) == before


def test_results_that_lie_in_a_dataset_are_no_class(photos, tmp_path):
    folder = fit(photos / "results" / "demo")
    one = fakes.photo(tmp_path / "new.jpg", 99)
    run(
        "heatmap",
        "--ckpt_path",
        folder.checkpoint,
        "--images",
        one,
        "--out",
        photos / "maps",
    )

    assert list(photos.glob("results/demo/figures/*.png"))
    assert read_dataset(photos).class_names == ["auk", "gull", "tern"]
