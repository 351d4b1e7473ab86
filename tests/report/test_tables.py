import shutil
import subprocess

import pytest

from fgvc_lightning.ablation import spec as specs
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_csv
from fgvc_lightning.report import latex, tables
from fgvc_lightning.report.layout import Layout
from fgvc_lightning.report.summary import load_summary
from tests.report.fake_sweeps import write_sweep
from tests.sweeping import SKILLS, run, table, write_spec
from tests.toy_engine import write_run

AWKWARD = ["[x] *y*", r"a|b & 50% $1 #2 _{^}~ \input{x}", "=1+1", "é γ₁ 鳥 🐦\n<b>"]


@pytest.fixture
def swept(tmp_path):
    def sweep(*arguments, **content):
        spec = write_spec(tmp_path, **{"axes": SKILLS, **content})
        run(spec, *arguments)
        return load_summary(tmp_path / "out/toy"), table(spec)

    return sweep


def compile_latex(folder, text, preamble=""):
    if shutil.which("pdflatex") is None:
        pytest.skip("pdflatex is not installed")
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{text}"
    document += r"\end{document}"
    (folder / "paper.tex").write_text(document, encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_a_real_difference_is_named_and_the_csv_has_the_numbers(swept):
    summary, (low, default) = swept(paper=[None, 92.64], paper_setting="CUB, Swin-L")
    assert list(low)[:6] == ["skill", "runs", "mean", "low", "high", "paper"]
    assert float(low["low"]) < float(low["mean"]) < float(low["high"]) < 50
    assert (low["differs"], low["paper"], default["paper"]) == ("True", "", "92.64")
    assert "1 of 1 cells differs from the default: skill = 0.3" in summary.verdict
    (effect,) = read_csv(summary.folder / "effects.csv")
    assert effect == {
        "effect": "skill",
        "estimate": low["difference"].removeprefix("-"),
        "margin": low["margin"],
        "verdict": "higher",
    }
    text = (summary.folder / "table.md").read_text()
    assert "(demo)" in text and "in its own setting (CUB, Swin-L)" in text


def test_equal_cells_get_the_smallest_visible_difference(swept):
    summary, _ = swept(axes={"tag": {"key": "model.tag", "values": ["a", "b", "c"]}})
    assert "No cell differs from the default; differences under" in summary.verdict
    assert "cannot be seen with 3 seeds" in summary.verdict


def test_one_seed_claims_nothing(swept):
    summary, rows = swept("--seeds", 1)
    assert summary.verdict.startswith("One seed cannot show")
    assert {row[key] for row in rows for key in ("low", "high", "differs")} == {""}


def test_the_test_photos_never_choose_the_winner(swept):
    summary, _ = swept("--seeds", 1)
    (loser,) = summary.cells[0].runs
    write_run(
        loser.folder.path, [True] * 200, loser.result["config"], {"val/top1": 0.3}
    )
    assert load_summary(summary.folder).winner.at == {"skill": "0.7"}
    summary, _ = swept("--data.val_fraction", 0)
    assert summary.winner is None and "No winner is named" in summary.verdict


def test_cells_tested_on_other_photos_are_not_compared(swept):
    summary, _ = swept("--seeds", 1)
    (moved,) = summary.cells[0].runs
    write_run(
        moved.folder.path, [True] * 200, moved.result["config"], fingerprint="new"
    )
    assert load_summary(summary.folder).cells[0].comparison is None


def test_predictions_that_do_not_give_the_score_are_refused(swept):
    summary, _ = swept("--seeds", 1)
    path = summary.runs[0].folder.predictions
    path.write_text(path.read_text().replace(",b,", ",a,"))
    with pytest.raises(UserError, match="does not give the score"):
        load_summary(summary.folder)


def test_users_text_stays_text(swept, tmp_path):
    rows = {"key": "model.tag", "label": AWKWARD[1], "values": AWKWARD}
    summary, found = swept(title=AWKWARD[1], axes={"tag": rows, **SKILLS}, seeds=[0])
    assert [row["tag"] for row in found[::2]] == AWKWARD
    assert "\n'=1+1," in (summary.folder / "table.csv").read_text()
    lines = (summary.folder / "table.md").read_text().splitlines()
    bars = [
        line.replace(r"\|", "").count("|") for line in lines if line.startswith("|")
    ]
    assert bars == [4] * 6 and not any("<b>" in line for line in lines)
    compile_latex(tmp_path, (summary.folder / "table.tex").read_text())


def test_latex_compiles_for_every_character_and_a_long_table(tmp_path):
    characters = [
        chr(code) for code in (*range(0x600), *range(0x2000, 0x2300), 0x1F426)
    ]
    rows = [[character, character * 2] for character in characters]
    rows.append(["鳥" * 5000, "x" * 5000])
    compile_latex(
        tmp_path,
        latex.table("鳥" * 5000, "鳥}%", Layout(["[", "*"], rows, "鳥" * 9000)),
    )


@pytest.mark.parametrize("name", specs.packaged())
def test_each_packaged_table_fits_a_column_and_a_terminal(tmp_path, name):
    axes = specs.load(specs.find(name)).axes
    levels = {axis.label or key: list(axis.levels()) for key, axis in axes.items()}
    summary = load_summary(write_sweep(tmp_path, levels, seeds=3, paper=True))
    if any(axis.choices for axis in axes.values()):
        for index, cell in enumerate(summary.cells):
            cell.parameters, cell.gmac = 195_000_000 + index, 104.0 + index

    tables.write_tables(summary)

    text = (summary.folder / "table.tex").read_text()
    assert r"\label{tab:sweep}" in text and r"\label{tab:sweep-published}" in text
    assert "90.10" not in text.partition(r"\end{table")[0]
    assert "table*" not in text and "differs from the default;" not in text
    assert "Overfull \\hbox" not in compile_latex(tmp_path, text, r"\textwidth=237pt")
    assert max(map(len, tables.terminal(summary).splitlines())) <= 100
