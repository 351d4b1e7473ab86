"""Grids whose cells each choose an option on validation photos."""

from unittest.mock import Mock

import pytest

from fgvc_lightning.ablation import launch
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


@pytest.mark.parametrize(("spare", "trained_again"), [(50, 0), (10**30, 3)])
def test_a_winner_trains_again_only_if_the_disk_had_no_room_for_it(
    spare, trained_again, tmp_path, monkeypatch
):
    def start(*arguments, **options):
        _, folder, test, _ = arguments[1]
        if test:
            lacking.append(not (folder / "last.ckpt").exists())
        return real(*arguments, **options)

    real, lacking = launch.Launch, []
    monkeypatch.setattr(
        "fgvc_lightning.ablation.driver.launch", Mock(wraps=launch, Launch=start)
    )
    monkeypatch.setattr("fgvc_lightning.ablation.grid.SPARE_CHECKPOINTS", spare)

    assert (
        run(write_spec(tmp_path, axes=TAGS, tune=TUNE, seeds=[0]), "--keep=none") == 0
    )

    assert (len(lacking), sum(lacking)) == (3, trained_again)
    assert not list(tmp_path.glob("out/runs/*/last.ckpt"))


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
