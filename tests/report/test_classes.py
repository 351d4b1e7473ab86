"""The files and the part of the page that are about single classes."""

import pytest
from scipy.stats import binomtest

from fgvc_lightning.files import read_csv
from fgvc_lightning.report.classes import ENOUGH
from fgvc_lightning.report.stats import exact_interval
from tests import fakes
from tests.experiment.runs import fit, score
from tests.models import run
from tests.report.fake_sweeps import write_test


def test_test_lists_every_class_even_one_without_test_photos(tmp_path):
    photos = fakes.class_folders(tmp_path / "photos", splits=("train", "test"))
    fakes.photo(photos / "train/=rare/0.jpg", 99, 4)
    folder = fit(tmp_path / "run", "--data.root", photos, "--data.val_fraction=0")
    assert not folder.per_class.exists()

    score(folder)

    rows = read_csv(folder.per_class)
    assert [(r["class"], r["training_photos"], r["test_photos"]) for r in rows] == [
        ("=rare", "1", "0"),
        *((name, "6", "6") for name in ("auk", "gull", "tern")),
    ]
    assert "\n'=rare," in folder.per_class.read_text()
    assert "Not tested at all: =rare" in (folder.path / "report.html").read_text()
    right = sum(int(row["right"]) for row in rows)
    assert right / 18 == pytest.approx(folder.read_result()["metrics"]["test/top1"])


def test_the_files_hold_the_counts_intervals_and_notes(tmp_path):
    cells = {("a", "a"): 9, ("a", "b"): 3, ("b", "b"): 8, ("b", "a"): 1, ("c", "d"): 10}
    folder = write_test(tmp_path, "abcde", cells)

    run("report", folder.path)

    rows = read_csv(folder.per_class)
    assert [(row["recall"], row["precision"], row["note"]) for row in rows] == [
        ("0.750000", "0.900000", ""),
        ("0.888889", "0.727273", "too few to judge recall"),
        ("0.000000", "", "too few to judge precision"),
        ("", "0.000000", "too few to judge recall"),
        ("", "", "too few to judge"),
    ]
    for name, photos in (("recall", 12), ("precision", 10)):
        ends = [float(rows[0][f"{name}_{end}"]) for end in ("low", "high")]
        assert ends == pytest.approx(binomtest(9, photos).proportion_ci(), abs=1e-6)
    found = read_csv(folder.confusion)
    assert {(r["label"], r["predicted"]): int(r["photos"]) for r in found} == cells


@pytest.mark.parametrize("right", [0, 7, 40])
def test_the_interval_is_the_exact_binomial_one(right):
    expected = binomtest(right, 40).proportion_ci()
    assert exact_interval(right, 40) == pytest.approx(tuple(expected))


def test_too_few_means_that_no_interval_is_within_a_third_of_the_scale():
    for photos in range(1, 20):
        ends = (exact_interval(right, photos) for right in range(photos + 1))
        assert (min(high - low for low, high in ends) > 1 / 3) == (photos < ENOUGH)


def test_eight_thousand_classes_make_files_that_can_be_mailed(tmp_path):
    names = [f"species {number}" for number in range(8000)]
    cells = {(name, name): 2 for name in names[1:]} | {(names[-1], names[-2]): 5}
    folder = write_test(tmp_path, names, cells)

    run("report", folder.path)

    page = (folder.path / "report.html").read_text()
    assert len(page) < 2.5e6
    assert len(read_csv(folder.per_class)) == len(read_csv(folder.confusion)) == 8000
    table, matrix = page.split('<table id="matrix">')
    assert table.count('<th scope="row">species') == 8000
    assert matrix.split("</table>")[0].count("<td") == 30 * 31
    assert matrix.split("<span>")[1].startswith(names[-2])
