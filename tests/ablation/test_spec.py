import pytest

from fgvc_lightning.ablation import spec
from fgvc_lightning.errors import UserError
from tests.sweeping import SKILLS, write_spec

SPACE = {"lr": {"key": "model.lr", "low": 0, "high": 1, "log": True}}


def test_the_papers_tables_are_packaged():
    specs = {name: spec.load(spec.find(name)) for name in spec.papers_tables()}
    published = {name: len(found.published()) for name, found in specs.items()}
    assert published == {
        **{"k": 4, "beta": 16, "gamma": 15, "gcn-depth": 5},
        **{"sfinet-components": 4, "sfinet-datasets": 8},
        **{"lambda-d": 1, "temperature": 1},
        **{"herbs-components": 3, "herbs-structures": 2},
    }
    assert specs["gamma"].published()["0.3", "0.1"] == 91.76
    assert specs["lambda-d"].axes["lambda_d"].values == [i / 2 for i in range(19)]
    assert specs["temperature"].axes["temperature"].values == [
        2**i for i in range(-1, 9)
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"axes": SKILLS, "seed": [1]}, "seed: unknown key"),
        ({}, "either `axes` or `search`"),
        ({"axes": {"a": {"key": "x"}}}, "axes.a: give `key` and `values`"),
        ({"axes": {"a": {"key": "x", "values": []}}}, "axes.a.values"),
        ({"axes": {"a": {"key": "x", "values": [1, 1]}}}, "listed twice"),
        ({"axes": {"mean": SKILLS["skill"]}}, "cannot be called mean"),
        ({"axes": {**SKILLS, "b": SKILLS["skill"]}}, "b sets model.skill"),
        ({"axes": SKILLS, "set": {"model.init_args.skill": 1}}, "set elsewhere"),
        ({"axes": {"a": {"key": "seed_everything", "values": [1]}}}, "set elsewhere"),
        ({"axes": SKILLS, "seeds": [1, 1]}, "a seed is listed twice"),
        ({"axes": SKILLS, "default": {"skill": 0.5}}, "no value 0.5, only 0.3, 0.7"),
        ({"axes": SKILLS, "skip": [{"where": {"k": 1}}]}, "no axis called k"),
        ({"axes": SKILLS, "paper": [1]}, "2 entries along skill"),
        ({"axes": SKILLS, "paper": [[1], [2]]}, "must hold numbers"),
        ({"search": {"trials": 3, "space": SPACE}}, "`log` needs `low` above 0"),
        (
            {"axes": {k: {"key": k, "values": list(range(101))} for k in "ab"}},
            "the limit is 10,000",
        ),
    ],
)
def test_a_bad_file_is_refused_in_one_line(tmp_path, content, message):
    with pytest.raises(UserError, match=message) as refused:
        spec.load(write_spec(tmp_path, **content))
    assert "toy.yaml" in str(refused.value) and "\n" not in str(refused.value)


def test_a_file_from_a_windows_editor_reads_the_same(tmp_path):
    original = spec.packaged()["gamma"]
    text = original.read_text(encoding="utf-8").replace("\n", "\r\n")
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "gamma.yml").write_bytes(text.encode(encoding))
        assert spec.load(tmp_path / "gamma.yml") == spec.load(original)


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(
        UserError, match="gama is neither a file nor one of: beta, gamma"
    ):
        spec.find("gama")
