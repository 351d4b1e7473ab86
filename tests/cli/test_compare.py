from statistics import fmean

import pytest

from fgvc_lightning.cli.main import main
from tests import fakes
from tests.experiment.runs import fit, score, tag
from tests.models import run
from tests.toy_engine import write_run


@pytest.fixture
def made(tmp_path):
    def make(right, seed=0, **options):
        folder = tmp_path / f"{right}-{seed}"
        hits = [photo < right for photo in range(200)]
        return str(write_run(folder, hits, {"seed_everything": seed}, **options))

    return make


def test_two_runs_compare_models_not_settings(made, capsys):
    assert main(["compare", made(150), made(180, seed=1)]) == 0
    printed = capsys.readouterr().out
    assert "A − B = -15.00" in printed and "models differ: B is better" in printed
    assert "luckier seed" in printed
    main(["compare", made(150), made(153)])
    assert "No difference between the two trained models" in capsys.readouterr().out


def test_seeds_are_paired_whatever_their_order(made, capsys):
    first = [made(100 + 30 * seed, seed) for seed in (0, 1, 2)]
    second = [made(80 + 30 * seed, seed) for seed in (2, 0, 1)]
    assert main(["compare", *first, "--against", *second]) == 0
    assert "The settings differ: A is better" in capsys.readouterr().out


def test_runs_that_cannot_be_paired_are_refused(made, tmp_path, capsys):
    for arguments, message in [
        ([made(1), made(2, fingerprint="other")], "no hashes"),
        ([made(1), str(tmp_path)], "holds no finished run"),
        ([made(1), made(3), "--against", made(4), made(5)], "same seeds, once each"),
    ]:
        assert main(["compare", *arguments]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.usefixtures("no_report_page")
def test_runs_are_compared_on_the_photos_that_they_share(tmp_path, capsys):
    photos = fakes.class_folders(tmp_path / "photos", splits=("train", "test"))
    first = fit(tmp_path / "first", "--data.root", photos)
    score(first)
    test = photos / "test"
    fakes.photo(test / "auk/0.jpg", 100)  # Another photo under an old name.
    fakes.photo(test / "tern/new.jpg", 101, 2)
    (test / "auk/1.jpg").rename(test / "gull/relabelled.jpg")
    (test / "auk/2.jpg").rename(test / "auk/renamed.jpg")
    second = fit(tmp_path / "second", "--data.root", photos, model="Baseline")
    score(second)
    score(first, "--out", tmp_path / "again")
    capsys.readouterr()

    run("compare", first.path, tmp_path / "again", "--metric=log_loss")
    printed = capsys.readouterr().out
    assert "share 16 of their 18 and 19 test photos, without 1 whose label" in printed
    assert "A − B = +0.0000" in printed and "paired on 16 test photos" in printed

    run("compare", first.path, second.path, "--metric=balanced")
    printed = capsys.readouterr().out
    unshared = ("auk/0.jpg", "auk/1.jpg", "new.jpg", "relabelled.jpg")
    for letter, folder in (("A", first), ("B", second)):
        rows = [
            r for r in folder.read_predictions() if not r["path"].endswith(unshared)
        ]
        recalls = [
            fmean(r["predicted"] == name for r in rows if r["label"] == name)
            for name in ("auk", "gull", "tern")
        ]
        assert f"{letter}  {100 * fmean(recalls):.2f}" in printed

    tag(test)
    score(first, "--out", tmp_path / "other")
    run("compare", first.path, tmp_path / "other", code=2)
    assert "share 0 of their 18 and 19" in capsys.readouterr().err
