"""Trends, the published pattern, other metrics, and seeds that are added on demand."""

import numpy as np
import pytest

from fgvc_lightning.errors import UserError
from fgvc_lightning.report.summary import load_summary
from tests import toy_engine
from tests.report.fake_sweeps import write_sweep
from tests.sweeping import SKILLS, logs, run, table, write_spec

GRID = {"a": ["0", "1", "3"], "b": ["x", "y"]}
TAGS = {"tag": {"key": "model.tag", "values": ["a", "b", "c"]}}


def planted(out, axes, accuracies, *, photos=4000, luck=0.02, **options):
    """A sweep whose cells share their photos' difficulty, as paired runs do."""
    folder, rng = write_sweep(out, axes, seeds=3, **options), np.random.default_rng(0)
    difficulty = rng.random(photos)
    for cell, accuracy in zip(load_summary(folder).cells, accuracies, strict=True):
        for each in cell.runs:
            right = difficulty + luck * rng.normal(size=photos) < accuracy / 100
            toy_engine.write_run(
                each.folder.path, right.tolist(), each.result["config"]
            )
    return load_summary(folder)


def test_effects_are_those_of_least_squares_even_with_a_gap(tmp_path):
    summary = planted(tmp_path, GRID, [70, 70, 72, 0, 76, 76], states={3: "skipped"})

    cells = [cell for cell in summary.cells if cell.runs]
    design = [[1, float(cell.at["a"]), cell.at["b"] == "y"] for cell in cells]
    means = [cell.interval.mean for cell in cells]
    slope = np.linalg.lstsq(np.array(design, float), means)[0][1]
    trend, choice = summary.effects
    assert (trend.name, trend.verdict) == ("a", "higher")
    assert trend.comparison.difference == pytest.approx(3 * slope)
    assert choice.comparison.difference == pytest.approx(
        (means[1] - means[0] + means[4] - means[3]) / 2
    )
    assert choice.verdict.startswith("no difference larger than 0.")
    assert summary.verdict.startswith("Effects on top-1. a from 0 to 3: +")


def test_a_trend_is_found_where_no_cell_differs(tmp_path):
    axes = {"a": list("01234"), "b": list("0123")}
    scores = [70 + 0.3 * a for a in range(5) for _ in range(4)]

    summary = planted(tmp_path, axes, scores, luck=0.1)

    assert summary.effects[0].verdict == "higher"
    assert not any(found.differs for found in summary.comparisons)


def test_doubling_levels_have_a_trend_in_their_logarithm(tmp_path):
    summary = planted(tmp_path, {"t": ["1", "2", "4", "8", "16"]}, [60, 62, 64, 66, 68])

    assert summary.effects[0].comparison.difference == pytest.approx(8, abs=0.7)


def test_losses_where_the_paper_has_gains_disagree_whatever_the_slope(tmp_path):
    summary = planted(tmp_path, {"rows": list("abcd")}, [85, 65, 75, 85], paper=True)

    paper = summary.effects[-1]
    assert paper.comparison.difference > paper.comparison.margin
    assert (paper.verdict, len(paper.opposed)) == ("disagrees", 2)
    assert "2 of our cells differ from the default in the opposite" in summary.verdict


@pytest.mark.parametrize(
    ("share", "photos", "verdict"),
    [
        (1, 20000, "agrees"),
        (0, 20000, "disagrees"),
        (-1, 20000, "disagrees"),
        (1, 100, "undecided"),
    ],
)
def test_the_published_pattern_is_judged(tmp_path, share, photos, verdict):
    scores = [70 + share * index / 10 for index in range(8)]

    summary = planted(
        tmp_path,
        {"a": list("01234567")},
        scores,
        photos=photos,
        paper=True,
        paper_setting="CUB, one run",
    )

    paper = summary.effects[-1]
    assert (paper.name, paper.verdict) == ("paper", verdict)
    assert abs(paper.comparison.difference - share) < paper.comparison.margin
    for words in ("Ours is toy data", "the paper's is CUB", "single runs"):
        assert words in summary.verdict
    assert (summary.effects[0].verdict == "cannot tell") == (photos == 100)


def test_an_effect_that_is_one_comparison_has_its_margin(tmp_path):
    summary = planted(tmp_path, {"b": ["x", "y", "z"]}, [70, 75, 70])

    assert [effect.name for effect in summary.effects] == ["b: y", "b: z"]
    for effect, cell in zip(summary.effects, summary.comparisons, strict=True):
        assert effect.comparison.margin == cell.margin


def test_a_margin_adds_seeds_and_a_repeat_trains_nothing(tmp_path, capsys):
    spec = write_spec(tmp_path, axes=TAGS)

    assert run(spec, "--margin", 9) == 0

    rows, before = table(spec), logs(spec)
    assert int(rows[0]["runs"]) > 3
    assert np.median([float(row["margin"]) for row in rows[1:]]) <= 9
    assert run(spec, "--margin", 9) == 0
    assert (table(spec), logs(spec)) == (rows, before)
    assert (
        max(
            map(
                len,
                capsys.readouterr()
                .out.split("Tables:")[0]
                .split("To rep")[0]
                .splitlines(),
            )
        )
        <= 100
    )


def test_too_few_photos_are_named_before_or_after_the_first_round(tmp_path, capsys):
    spec = write_spec(tmp_path, axes=SKILLS)
    with pytest.raises(UserError, match="200 test photos are too few"):
        run(spec, "--margin", 0.5)
    assert not (tmp_path / "out").exists()

    assert run(spec, "--margin", 1.8) == 1
    assert "--margin 1.8" in capsys.readouterr().out and len(logs(spec)) == 6


def test_a_dry_run_says_what_the_table_will_see(tmp_path, capsys):
    def foreseen(*arguments):
        capsys.readouterr()
        run(spec, "--dry-run", *arguments)
        text = " ".join(capsys.readouterr().out.split())
        return float(text.split("will be about ")[1].split()[0])

    spec = write_spec(tmp_path, axes=TAGS)
    assert foreseen("--seeds", 10) < foreseen()
    run(spec)
    expected = foreseen("--seeds", 10)
    run(spec, "--seeds", 10)
    assert float(table(spec)[1]["margin"]) == pytest.approx(expected, rel=0.4)
