"""Grids whose cells each choose an option on validation photos."""

import pytest

from fgvc_lightning.errors import UserError
from tests.sweeping import logs, run, table, write_spec

TUNE = {"key": "model.skill", "values": [0.2, 0.9, 0.5]}
TAGS = {"tag": {"key": "model.tag", "values": ["base", "method", "control"]}}


def test_each_cell_tests_only_its_best_candidate(tmp_path):
    spec = write_spec(tmp_path, axes=TAGS, tune=TUNE, seeds=[0, 1])

    assert run(spec) == 0

    assert [row["validation"] for row in table(spec)] == ["90.0"] * 3
    printed = logs(spec)
    assert len(printed) == 3 * 4
    assert len(list(tmp_path.glob("out/runs/*/predictions.csv"))) == 3 * 2
    assert (tmp_path / "out/toy/table.md").read_text().count("| 0.9 ") == 3

    assert run(spec) == 0
    assert logs(spec) == printed


def test_a_candidate_that_fails_is_named_and_passed_over(tmp_path):
    tune = {"key": "model.fault", "values": ["nan", ""]}
    spec = write_spec(tmp_path, axes=TAGS, tune=tune, seeds=[0])

    assert run(spec) == 0

    assert {row["status"] for row in table(spec)} == {"done"}
    assert "trying nan (diverged" in (tmp_path / "out/toy/table.md").read_text()


def test_a_control_is_compared_with_its_own_method(tmp_path):
    skills = {"base": 0.1, "method": 0.9, "control": 0.5}
    axis = {"key": "model.skill", "values": skills, "against": {"control": "method"}}
    spec = write_spec(tmp_path, axes={"kind": axis}, default={"kind": "base"})

    run(spec)

    base, method, control = table(spec)
    for row, other in ((method, base), (control, method)):
        gap = float(row["mean"]) - float(other["mean"])
        assert float(row["difference"]) == pytest.approx(gap, abs=1e-3)
    assert "(against method)" in (tmp_path / "out/toy/table.md").read_text()


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        ({"tune": TUNE}, ["--model.skill=0.3"], "clashes with tune"),
        ({"tune": TUNE}, ["--data.val_fraction=0"], "cannot be 0"),
        ({"tune": {**TUNE, "values": [2, 0.5]}}, [], "skill must be at most 1"),
        ({"tune": {**TUNE, "key": "model.tag"}}, [], "set elsewhere"),
        ({"axes": {"t": {**TAGS["tag"], "against": {"base": "x"}}}}, [], "names x"),
    ],
)
def test_bad_tuning_is_refused_before_training(tmp_path, content, arguments, message):
    spec = write_spec(tmp_path, **{"axes": TAGS, **content})

    with pytest.raises(UserError, match=message):
        run(spec, *arguments)
    assert not logs(spec)
