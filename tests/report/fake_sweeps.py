"""Sweep folders written straight to disk, for any shape of table."""

import itertools
import random

from fgvc_lightning.ablation.manifest import AxisEntry, CellEntry, Manifest, run_folder
from fgvc_lightning.files import write_csv
from fgvc_lightning.runs import PREDICTION_COLUMNS, RunFolder
from tests import toy_engine

PHOTOS = 60


def write_sweep(out, axes, *, seeds=2, states=(), metrics=(), paper=False, **fields):
    """The first cell is the default. `states` gives a position its state or failure."""
    folder, states = out / "sweep", dict(states)
    manifest = Manifest(
        **{
            **dict.fromkeys(("name", "title", "source", "study"), "sweep"),
            "paper_setting": "",
            "command": "fgvc sweep sweep.yaml",
            "preset": "fast",
            "search": False,
            "spec": {},
            **fields,
        },
        seeds=list(range(seeds)),
        axes=[AxisEntry(name=k, label=k, levels=levels) for k, levels in axes.items()],
    )
    for index, levels in enumerate(itertools.product(*axes.values())):
        state = states.get(index, "")
        cell = CellEntry(at=dict(zip(axes, levels, strict=True)))
        manifest.cells.append(cell)
        cell.paper = 90 + index / 10 if paper else None
        cell.state = "" if state in ("failed", "pending") else state
        if state in ("skipped", "absent"):
            continue
        cell.reference = None if manifest.search else 0
        cell.runs = {seed: f"{index}-{seed}" for seed in range(seeds)}
        for seed, run_id in cell.runs.items():
            if state == "failed":
                manifest.failures[run_id] = "out of memory"
            elif state != "pending":
                write_run(run_folder(folder, run_id), seed, dict(metrics))
    manifest.write(folder)
    return folder


def write_run(run, seed, metrics):
    luck = random.Random(run.path.name)
    skill = 0.5 + 0.4 * random.Random(run.path.name.partition("-")[0]).random()
    config = toy_engine.resolve([], "toy", {}, False)
    config["seed_everything"] = seed
    right = [luck.random() < skill for _ in range(PHOTOS)]
    metrics = {key: value + luck.random() / 50 for key, value in metrics.items()}
    toy_engine.write_run(run.path, right, config, {"val/top1": skill, **metrics})
    rows = [(epoch, 2 / (skill * epoch), skill - 0.4 / epoch) for epoch in (1, 2, 3)]
    write_csv(run.history, ("epoch", "train/loss", "val/top1"), rows)


def write_test(path, classes, cells):
    """A tested run with this many photos for each (label, predicted)."""
    pairs = [pair for pair, photos in cells.items() for _ in range(photos)]
    run = RunFolder(toy_engine.write_run(path, [a == b for a, b in pairs]))
    rows = [(f"{n:05}.jpg", *pair, 1 / (n + 1)) for n, pair in enumerate(pairs)]
    write_csv(run.predictions, PREDICTION_COLUMNS, rows)
    run.write_result({**run.read_result(), "classes": list(classes)})
    return run
