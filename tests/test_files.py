import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_csv, read_yaml, replacing, write_csv


@settings(deadline=None, derandomize=True, max_examples=60, database=None)
@given(text=st.text("=+-@'\t\r\n\",1.aé", max_size=5))
def test_any_text_comes_back_from_a_csv_file(text, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "names.csv"

    write_csv(path, ["name", "number"], [[text, -1.5]])

    assert read_csv(path) == [{"name": text, "number": "-1.5"}]


def test_a_formula_is_written_as_text(tmp_path):
    write_csv(tmp_path / "a.csv", ["name"], [["=1+1"], ["-1"], ["-1+A1"]])

    assert (tmp_path / "a.csv").read_text().split() == ["name", "'=1+1", "-1", "'-1+A1"]


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("old")

    with pytest.raises(OSError, match="full"), replacing(path) as partial:
        partial.write_text("ne")
        raise OSError("full")

    assert [(p, p.read_text()) for p in tmp_path.iterdir()] == [(path, "old")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_is_read_as_people_mean_it(encoding, tmp_path):
    (tmp_path / "a.yaml").write_text("lr: 5e-4\r\nγ: no\r\n", encoding=encoding)

    assert read_yaml(tmp_path / "a.yaml") == {"lr": 0.0005, "γ": "no"}


@pytest.mark.parametrize("text", ["a: 1\na: 2", "a: [", "- a", ""])
def test_bad_yaml_names_its_file(text, tmp_path):
    (tmp_path / "a.yaml").write_text(text)

    with pytest.raises(UserError, match=r"a\.yaml"):
        read_yaml(tmp_path / "a.yaml")
