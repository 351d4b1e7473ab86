"""The real engine, except that a trial only writes a result of CUB's size."""

import random
from pathlib import Path

from fgvc_lightning.experiment.engine import *  # noqa: F403
from fgvc_lightning.files import write_csv
from fgvc_lightning.records import RunConfig
from fgvc_lightning.runs import PREDICTION_COLUMNS, RunFolder

PHOTOS = 5794


def train(config: RunConfig, folder: Path, test: bool, threads: int) -> None:
    run, luck = RunFolder(folder), random.Random(folder.name)
    answers = luck.choices("ab", (9, 1), k=PHOTOS)
    rows = ((f"{i}.jpg", "a", answer, 1) for i, answer in enumerate(answers))
    write_csv(run.predictions, PREDICTION_COLUMNS, rows)
    counts = {"train": 0, "val": 0, "test": PHOTOS}
    prints = {"train_fingerprint": "", "test_fingerprint": ""}
    run.write_result(
        {
            "config": config,
            "metric": "top1",
            "metrics": {"val/top1": 0.9, "test/top1": answers.count("a") / PHOTOS},
            "classes": ["a", "b"],
            "data": {"kind": "made-up", "counts": counts, **prints},
        }
    )
