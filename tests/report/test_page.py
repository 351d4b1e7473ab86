import json
import os
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import sync_playwright

from fgvc_lightning.cli.main import main
from fgvc_lightning.files import read_csv, write_csv
from fgvc_lightning.report import figures, sweep_figures
from fgvc_lightning.report.confusions import confused_pairs
from fgvc_lightning.report.publish import publish
from fgvc_lightning.report.summary import load_summary
from fgvc_lightning.runs import PREDICTION_COLUMNS, RunFolder
from fgvc_lightning.training.superclass_scores import SuperclassScore
from tests import fakes, toy_engine
from tests.report.fake_sweeps import write_run, write_sweep, write_test

NAMES = ['<img src=x id="injected">', "$\\frac{$ & {{ 7 * 7 }} 鳥 " + "long_" * 30]
GRID = {"γ₂": ["0.15", "0.2", "0.25", "0.3"], "γ₁": ["0.05", "0.1", "0.15", "0.2"]}
OFFLINE = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]


@pytest.fixture(scope="module")
def visit():
    """Open a copy of a page, alone in its folder, and check it wide and narrow."""
    chromium = shutil.which("chromium")
    if chromium is None:
        assert os.environ.get("CI") != "true", "CI needs Chromium"
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)

        def open_page(path):
            alone = path.parent / "sent" / path.name
            alone.parent.mkdir(exist_ok=True)
            shutil.copy(path, alone)
            page, requests, errors = browser.new_page(), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", errors.append)
            page.goto(alone.as_uri())
            assert [url for url in requests if url[:5] != "data:"] == [alone.as_uri()]
            assert not errors
            assert page.evaluate("[...document.images].every(i => i.naturalWidth)")
            for width in (1200, 340):
                page.set_viewport_size({"width": width, "height": 700})
                assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield open_page


def cells_of(table):
    return [
        row.locator("th, td").all_inner_texts() for row in table.locator("tr").all()
    ]


@pytest.fixture
def run(tmp_path):
    """Three of the first class's five photos are taken for the second."""
    run = RunFolder(tmp_path / "run")
    write_run(run, 0, {"test/head/stage1": 0.25})
    guesses = [(0, 1)] * 3 + [(0, 0)] * 2 + [(1, 1)] * 4 + [(1, 0)]
    rows = [
        (f'{n}"><b>\udcff.jpg', NAMES[label], NAMES[guess], 0.5 + n / 100)
        for n, (label, guess) in enumerate(guesses)
    ]
    for number, (name, *_) in enumerate(rows):
        fakes.photo(tmp_path / "photos" / name, number)
    write_csv(run.predictions, PREDICTION_COLUMNS, rows)
    group = SuperclassScore(NAMES[0], 2, 10, 0.6, 0.58, 0)
    write_csv(run.path / "groups.csv", SuperclassScore._fields, [group])
    result = run.read_result()
    result["metrics"]["test/top1"] = 0.6
    result["data"] |= {"test_root": str(tmp_path / "photos"), "counts": {"test": 10}}
    run.write_result(
        {**result, "classes": [*NAMES, "rare"], "protocol": {"data": NAMES[0]}}
    )
    return run


def test_a_run_page_shows_names_as_text_and_survives_the_photos(run, visit, tmp_path):
    page = visit(publish(run.path))
    assert "6 of 10 test photos correctly: 60.00%" in page.inner_text(".verdict")
    assert page.locator(".pair p").all_inner_texts() == [
        f"{NAMES[0]} taken for {NAMES[1]}: 3 of 5",
        f"{NAMES[1]} taken for {NAMES[0]}: 1 of 5",
    ]
    shown = [("wrong", 2), ("wrong", 1), ("right", 4)]
    shown += [("wrong", 9), ("right", 8), ("right", 7)]
    assert page.locator(".photos figcaption").all_inner_texts() == [
        f'{outcome}, 5{n}%\n{n}"><b>?.jpg' for outcome, n in shown
    ]
    tables = map(cells_of, page.locator("table").all())
    classes, matrix, mistakes, _, groups, heads = tables
    assert [" ".join(" ".join(row).split()) for row in classes[1:]] == [
        f"{NAMES[0]} 5 40% 5–85 67% 9–99 too few to judge",
        f"{NAMES[1]} 5 80% 28–99 57% 18–90 too few to judge",
        "rare 0 – – too few to judge",
    ]
    assert [row[1:] for row in matrix] == [
        [*NAMES, "rare"],
        *(["2", "3", ""], ["1", "4", ""], ["", "", ""]),
    ]
    assert mistakes[1] == ['9"><b>?.jpg', NAMES[1], NAMES[0], "59%"]
    assert heads[1][0] == "stage1"
    assert groups[1] == [NAMES[0], "2", "10", "60.00", "58.00", "0"]
    assert page.inner_text("dd") == NAMES[0]
    assert page.locator("#injected, script").count() == 0

    shutil.rmtree(tmp_path / "photos")
    page = visit(publish(run.path))
    assert page.locator(".photos img").count() == 0
    assert "3 of 5" in page.inner_text(".pair")
    assert "no longer where" in page.inner_text("main")
    assert cells_of(page.locator("#mistakes")) == mistakes


def test_a_matrix_of_many_classes_shows_the_most_confused(tmp_path, visit):
    names = [f"a species with a very long name, {n:03}" for n in range(200)]
    cells = {(names[n], names[n + 100]): n + 1 for n in range(20)}
    cells[names[19], names[50]] = 1
    page = visit(publish(write_test(tmp_path, names, cells).path))
    header, first, *rest = cells_of(page.locator("#matrix"))
    assert header[1:3] == [names[19], names[119]] and header[-1] == "any other class"
    assert first == [names[19], "", "20", *[""] * 28, "1"] and len(rest) == 29
    assert "The 100 surest of 211 mistakes" in page.inner_text("main")
    page.set_viewport_size({"width": 1200, "height": 700})
    fits = "e => e.offsetWidth <= e.parentNode.clientWidth"
    assert page.eval_on_selector("#matrix", fits)


def test_a_grid_page_agrees_with_its_table_and_fits_a_phone(tmp_path, visit):
    states = {3: "skipped", 6: "failed", 9: "pending"}
    folder = write_sweep(tmp_path, GRID, seeds=3, states=states, paper=True)
    page = visit(publish(folder))
    shown = [
        text for row in cells_of(page.locator("table").first)[1:] for text in row[1:]
    ]
    assert [shown.pop(3)[0], shown[5][:6], shown[8][:7]] == ["–", "failed", "pending"]
    for text, row in zip(shown, read_csv(folder / "table.csv"), strict=True):
        assert not row["mean"] or text.startswith(f"{float(row['mean']):.2f} ± ")
        assert f"{float(row['paper']):.2f}" in page.locator("table").nth(1).inner_text()
    assert page.inner_text(".verdict").split() == load_summary(folder).verdict.split()
    assert page.inner_text("#command") == "fgvc sweep sweep.yaml"
    assert "out of memory" in page.inner_text("main")
    assert page.eval_on_selector(".scroll", "e => e.scrollWidth <= e.clientWidth")
    names = page.eval_on_selector_all(".plots figure", "all => all.map(e => e.id)")
    assert names[:5] == ["trend1", "trend2", "score-grid", "score", "differences"]
    for name in names:
        assert (folder / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")
        assert (folder / f"figures/{name}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error::UserWarning")  # A missing glyph, a collapsed plot.
def test_a_sweep_page_shows_levels_as_text(tmp_path, visit):
    axes = {NAMES[1]: NAMES, "other": ["50 (<i>)"], "third": ["a\x07"]}
    page = visit(publish(write_sweep(tmp_path, axes, title=NAMES[0], command=NAMES[0])))
    table = cells_of(page.locator("table").first)
    assert [row[0] for row in table] == [NAMES[1], *NAMES]
    assert page.title() == page.inner_text("h1") == NAMES[0]
    assert page.locator("#injected, script, i").count() == 0


def plots_of(folder):
    with figures.style():
        return {p.name: p for p in sweep_figures.sweep_plots(load_summary(folder))}


def test_the_temperature_curves_plot_each_score_with_its_interval(tmp_path):
    metrics = {"test/top3": 0.95, "test/false_true_rate": 0.02}
    levels = ["64", "0.5", "2", "8", "256"]
    folder = write_sweep(tmp_path, {"T": levels}, seeds=3, metrics=metrics)
    plots, cells = plots_of(folder), load_summary(folder).cells
    cells.sort(key=lambda cell: float(cell.at["T"]))
    for name, key in (("score", "top1"), ("top3",) * 2, ("false_true_rate",) * 2):
        (axes,) = plots[name].figure.axes
        curve, default = axes.lines
        scores = [[r.result["metrics"][f"test/{key}"] for r in c.runs] for c in cells]
        assert axes.get_xscale() == "log"
        assert curve.get_xdata() == pytest.approx([0.5, 2, 8, 64, 256])
        assert curve.get_ydata() == pytest.approx([100 * sum(s) / 3 for s in scores])
        assert default.get_xdata() == pytest.approx([64])
    bars = plots["score"].figure.axes[0].collections[0].get_segments()
    assert [tuple(bar[:, 1]) for bar in bars] == [c.paired.bounds for c in cells]


def test_a_search_plots_no_test_score(tmp_path):
    axes = {"lr": ["0.001", "0.1"], "optimizer": ["sgd", "adamw"]}
    states = {1: "tried", 2: "pruned", 3: "tried"}
    plots = plots_of(write_sweep(tmp_path, axes, search=True, states=states))
    assert list(plots) == ["search", "search-axis1", "search-axis2"]
    assert list(plots["search"].figure.axes[0].lines[1].get_xdata()) == [1, 2, 4]
    assert all("validation" in p.figure.axes[0].get_ylabel() for p in plots.values())


def test_a_thousand_cells_of_one_seed_make_a_page_that_can_be_mailed(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # For the 3,000 files of input.
    axes = {"a": list(map(str, range(40))), "b": [f"kind {n}" for n in range(25)]}
    page = publish(write_sweep(tmp_path, axes, seeds=1))
    assert page.stat().st_size < 2e6
    assert page.read_text().count('<th scope="row">39<') == 25


def test_a_sweep_without_results_says_so(tmp_path):
    states = {0: "failed", 1: "absent"}
    page = publish(write_sweep(tmp_path, {"k": ["1", "2"]}, states=states)).read_text()
    assert "No run has finished." in page
    assert "out of memory" in page


def test_only_a_change_makes_a_new_page_and_no_old_plot_stays(tmp_path):
    folder = write_sweep(tmp_path, {"k": ["1", "2"]})
    page = publish(folder)
    written = page.stat().st_mtime_ns
    code = (
        "import pathlib, sys; from fgvc_lightning.report.publish import publish;"
        "publish(pathlib.Path(sys.argv[1]));"
        "assert not {'matplotlib', 'wandb', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, folder], check=True)
    assert page.stat().st_mtime_ns == written

    (folder / "figures/mine.png").touch()
    config = json.loads((tmp_path / "runs/1-0/result.json").read_text())["config"]
    toy_engine.write_run(tmp_path / "runs/1-0", [True] * 60, config)
    (tmp_path / "runs/1-1/result.json").unlink()
    assert "100.00" in publish(folder).read_text()
    assert not (folder / "figures/differences.png").exists()
    assert (folder / "figures/mine.png").exists()


@pytest.mark.parametrize(
    "name", ["report.html", "figures/loss.png", "per-class.csv", "confusion.csv"]
)
def test_someone_elses_files_are_not_replaced(run, name, capsys):
    (run.path / name).parent.mkdir(exist_ok=True)
    (run.path / name).write_text("mine")
    assert main(["report", str(run.path)]) == 2
    assert "did not write it" in capsys.readouterr().err
    assert (run.path / name).read_text() == "mine"


def test_a_folder_without_a_result_is_named(tmp_path, capsys):
    for folder, cause in ((tmp_path / "no", "not a folder"), (tmp_path, "neither")):
        assert main(["report", str(folder)]) == 2
        assert cause in capsys.readouterr().err
    (tmp_path / "config.yaml").touch()
    assert main(["report", str(tmp_path)]) == 2
    assert "not finished training" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


def test_the_photos_of_a_csv_dataset_are_found(tmp_path):
    fakes.photo(tmp_path / "photos/a.jpg", 0)
    write_csv(listing := tmp_path / "lists/all.csv", ["path"], [])
    row = {"path": "photos/a.jpg", "label": "a", "predicted": "b", "confidence": "1"}
    ((side, _),) = confused_pairs([row], str(listing))
    assert [photo.path for photo in side.photos] == ["photos/a.jpg"]
