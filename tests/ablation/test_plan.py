from pathlib import Path

import pytest

from fgvc_lightning.ablation.plan import Plan
from fgvc_lightning.ablation.spec import Spec
from fgvc_lightning.errors import UserError
from tests import toy_engine
from tests.sweeping import SKILLS

METHODS = {"method": {"choices": {"Plain": {"model": "Plain"}, "Toy": {}}}}
BACKBONES = {
    "backbone": {
        "key": "model.backbone",
        "values": {"Big": "big", "Wide": "wide"},
        "extra": {"Wide": {"data.image_size": 448}},
        "in_demo": False,
    }
}
DATASETS = {"data": {"key": "data.dataset", "values": {"CUB": "cub", "Dogs": "dogs"}}}


def plan(axes, overrides=(), **content):
    spec = Spec(base="toy", axes=axes, **{"seeds": [0], **content})
    return Plan(spec, Path("out/toy"), dict(overrides), toy_engine)


def settings(found, section, key):
    configs = [run.config[section] for run in found.runs]
    return [config.get("init_args", config).get(key) for config in configs]


def test_every_cell_has_its_first_seed_before_any_has_its_second():
    found = plan(SKILLS, seeds=[5, 2])
    assert [run.config["seed_everything"] for run in found.runs] == [5, 5, 2, 2]


def test_the_default_is_the_cell_with_the_bases_own_settings():
    assert [cell.reference for cell in plan(SKILLS).manifest.cells] == [1, 1]


def test_an_axis_that_the_default_leaves_out_is_compared_within_each_level():
    found = plan({**SKILLS, **METHODS}, default={"method": "Plain"})
    assert [cell.reference for cell in found.manifest.cells] == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("typed", "level", "paper"), [("3e-1", "0.3", 1), ("0.5", "0.5", None)]
)
def test_an_override_narrows_its_axis(typed, level, paper):
    found = plan(SKILLS, {"model.skill": typed}, paper=[1, 2], default={"skill": 0.7})
    (cell,) = found.manifest.cells
    assert (cell.at, cell.paper, cell.reference) == ({"skill": level}, paper, 0)
    assert settings(found, "model", "skill") == [float(level)]


def test_an_override_of_a_named_row_is_refused():
    with pytest.raises(UserError, match="--model clashes with method"):
        plan(METHODS, {"model": "Toy"})


def test_cells_that_would_be_one_run_are_refused():
    axes = {"a": {"choices": {"usual": {}, "same": {"model.skill": 0.7}}}}
    with pytest.raises(
        UserError, match=r"\(a usual\) and \(a same\) would be the same"
    ):
        plan(axes)


def test_an_option_that_one_model_lacks_goes_to_the_others_and_says_so():
    found = plan(METHODS, {"model.depth": "3"})
    assert settings(found, "model", "depth") == [None, 3]
    assert "Plain has no option model.depth" in found.manifest.notes[0]


@pytest.mark.parametrize("axes", [SKILLS, {"m": {"key": "model", "values": ["Plain"]}}])
def test_an_option_that_no_cell_has_is_refused(axes):
    with pytest.raises(UserError, match=r"model\.dept"):
        plan(axes, {"model.dept": "3"})


def test_backbones_in_the_demo_at_full_size_and_overridden():
    assert settings(plan(BACKBONES), "model", "backbone") == ["toy"]
    assert settings(plan(BACKBONES, {"data.root": "x"}), "data", "image_size") == [
        8,
        448,
    ]
    small = plan(BACKBONES, {"data.root": "x", "data.image_size": "64"})
    assert settings(small, "data", "image_size") == [64, 64]
    (cell,) = plan(BACKBONES, {"model.backbone": "big"}).manifest.cells
    assert cell.at == {"backbone": "Big"}


def test_a_missing_benchmark_is_absent_and_other_data_keeps_its_own_name(tmp_path):
    def states(overrides):
        return {c.at["data"]: c.state for c in plan(DATASETS, overrides).manifest.cells}

    absent = {"CUB": "absent", "Dogs": "absent"}
    assert states({}) == {**absent, "generated images": ""}
    assert states({"data.root": str(tmp_path)}) == {**absent, tmp_path.name: ""}
    (tmp_path / "dogs").mkdir()
    assert states({"data.root": str(tmp_path)}) == {"CUB": "absent", "Dogs": ""}
