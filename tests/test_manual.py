"""The manual's links lead somewhere, and its commands and examples run."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pytest

from fgvc_lightning.ablation import launch
from tests import fakes
from tests.models import run

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
# Every other command must run.
NOT_RUN = {
    "installs, or runs these tests": r"make (?!sweep-)|\.ci/run|pip install",
    "sets up the shell": r"source |export ",
    "downloads": r"fgvc data download|.* --minutes |.* benchmarks.own_photos",
    "needs an account": r"wandb login|fgvc sync \S+$",
    "needs a cluster": r"sbatch |srun |torchrun |.* postgresql://",
}
SMALL = [
    *("--data.image_size=32", "--data.batch_size=4", "--trainer.max_epochs=1"),
    *("--trainer.accelerator=cpu", "--trainer.precision=32"),
]
CONVOLUTIONAL = ["--model.backbone=tiny_resnet", "--model.pretrained=false"]
ZOOMED = ["--model.backbone=test_vit", "--model.pretrained=false", "--model.zoom=32"]
GENERATED = ["--data.generated_per_class=8", "--data.generated_test_photos=0"]
# One row of a long table is enough.
NARROWED = {
    "gamma": ["--model.gamma2=0.2", "--model.gamma1=0.1"],
    "beta": ["--model.beta_low=0.95", "--model.beta_high=1.1"],
    "k": ["--model.k=4"],
    "lambda-d": ["--model.lambda_d=5"],
    "temperature": ["--model.temperature=64"],
}
SMALL_BENCHMARKS = {
    "benchmarks.reasons": ["--photos=3"],
    "benchmarks.false_alarms": ["--repeats=2"],
}
BIRDS = [f"{number:03}.Bird_{number}" for number in range(1, 7)]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(text):
    for line in text.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        if words and not re.match("|".join(NOT_RUN.values()), " ".join(words)):
            yield words


def through_make(words):
    """The `fgvc` command that make would start."""
    settings = dict(word.split("=", 1) for word in words[2:])
    make = ["make", "--dry-run", "--silent", "--old-file=.venv/installed", *words[1:]]
    line = subprocess.check_output(
        make, cwd=ROOT, env={"PATH": os.environ["PATH"]}, text=True
    )
    found = shlex.split(line.replace("$FGVC_SWEEP_DATA", settings.get("DATA", "")))
    return ["fgvc", *found[1:]]


def made_small(words):
    """The arguments of `fgvc`, with a tiny model wherever they would train one."""
    text, action = " ".join(words), words[1]
    if action not in ("fit", "sweep") and "--labels" not in words:
        return words[1:]
    extra = [*SMALL, *(ZOOMED if re.search("fast|--labels", text) else CONVOLUTIONAL)]
    extra += [] if re.search("--data.root|--labels", text) else GENERATED
    if re.search("HERBS|herbs", text):
        extra += ["--model.width=8"]
    if action == "sweep":
        extra += ["--tracking.mode=disabled", *NARROWED.get(words[2], [])]
        extra += [] if re.search("--margin|--seeds", text) else ["--seeds=1"]
    if "--margin" in words:  # It needs cells to compare, and few photos resolve little.
        extra.remove("--model.gamma1=0.1")
        extra.append("--margin=90")
    return [*words[1:], *extra]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """The photos and runs that the manual's commands name."""
    launch.stop_server()  # One that the toy engine started has not imported torch.
    folder = tmp_path_factory.mktemp("manual")
    with chdir(folder):
        for name in ("CUB_200_2011", "DATASET", "data/CUB_200_2011"):
            fakes.cub(Path(name), BIRDS, train=6)
        fakes.nabirds(Path("data/nabirds"))
        fakes.dogs(Path("data/stanford_dogs"))
        fakes.cars(Path("data/stanford_cars"))
        fakes.aircraft(Path("data/fgvc-aircraft-2013b"))
        fakes.class_folders(Path("photos"), BIRDS)
        fakes.class_folders(Path("other-birds"))
        fakes.photo(Path("new-photos/1.jpg"), 1000)
        fakes.photo(Path("photo.jpg"), 1001)
        shutil.copytree(ROOT / "docs/results", "docs/results")
        shutil.copytree(ROOT / "examples", "examples")
        runs = {"RUN": ("SFINet", 0), "BASE": ("Baseline", 0)}
        runs |= {f"A{seed}": ("SFINet", seed) for seed in range(3)}
        runs |= {f"B{seed}": ("Baseline", seed) for seed in range(3)}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("fgvc_lightning.cli.train._report", lambda folder: None)
            for name, (model, seed) in runs.items():
                fit = f"fgvc fit --model {model} --preset demo --data.root DATASET"
                quiet = "--tracking.mode=disabled"
                run(
                    *made_small(fit.split()),
                    f"--seed_everything={seed}",
                    f"--out={name}",
                    quiet,
                )
                run("test", f"--ckpt_path={name}/last.ckpt", quiet)
        for name in "AB":
            Path(f"RUN_{name}").symlink_to(folder / f"{name}0")
        run(*made_small(["fgvc", "sweep", "gamma"]), "--tracking.mode=offline")
        Path("results/runs/ID").symlink_to(next(folder.glob("results/runs/*/")))
    return folder


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_file_and_heading(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


@pytest.mark.parametrize("page", [*filter(blocks, PAGES)], ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(page, prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "work"))
    monkeypatch.setattr(sys, "path", [*sys.path])
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.(?:yaml|py))", text):
            Path(named[1]).write_text(text, "utf-8")
        elif language == "python":
            exec(text, {})
        for words in commands(text) if language == "sh" else ():
            if words[:2] == ["python", "-m"]:
                monkeypatch.setattr(
                    sys, "argv", [*words[2:], *SMALL_BENCHMARKS.get(words[2], [])]
                )
                import_module(words[2]).main()
                continue
            fgvc = through_make(words) if words[0] == "make" else words
            assert fgvc[0] == "fgvc", f"run `{shlex.join(words)}`, or add it to NOT_RUN"
            run(*made_small(fgvc))
    for name in [name for name in sys.modules if name.startswith("mymethod")]:
        del sys.modules[name]  # Two pages each have a module of this name.


@pytest.mark.parametrize(
    ("name", "start", "end"),
    [
        ("README.md", "## What you get", "## Using it"),
        ("docs/results.md", "## Do the methods", "## The `fast` preset"),
    ],
)
def test_published_scores_and_margins_are_those_of_the_result_files(name, start, end):
    def figures(text):
        return set(re.findall(r"\d+\.\d\d ± \d+\.\d\d|\b\d\d\.\d\d\b", text))

    text = (ROOT / name).read_text("utf-8").split(start)[1].split(end)[0]
    stored = " ".join(
        f.read_text("utf-8") for f in ROOT.glob("docs/results/*/table.md")
    )

    assert len(figures(text)) > 10
    assert not [figure for figure in figures(text) if figure not in stored]
