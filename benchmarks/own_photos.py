"""Measures what a model of `--preset fast` offers on new photos.

python -m benchmarks.own_photos passes RUN DATASET
python -m benchmarks.own_photos labels RUN DATASET
python -m benchmarks.own_photos unknowns RUN DATASET --others FOLDER

RUN was trained on DATASET, which has its own test split. `unknowns` trains RUN itself,
on half of the classes.
"""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from benchmarks.common import command_seconds, show
from fgvc_lightning import load_model
from fgvc_lightning.data.images import find_images
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.files import read_csv, write_csv


def predict(run: Path, files: list, scratch: Path, *options: str) -> tuple[list, float]:
    out = scratch / "predictions.csv"
    seconds = command_seconds(
        *("predict", "--ckpt_path", run / "last.ckpt", "--out", out, *options),
        *("--images", *files),
    )
    return read_csv(out), seconds


def passes(options, index, scratch: Path) -> None:
    """The default beside float32, and one photo beside the imports."""
    photos = index.splits["test"][:: options.every]
    files, labels = (
        [s.file for s in photos],
        [index.class_names[s.label] for s in photos],
    )
    imports, one = [], []
    for file in files[:5]:
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch, timm"], check=True)
        imports.append(time.perf_counter() - start)
        one.append(predict(options.run, [file], scratch)[1])
    start = statistics.median(one)
    show("One photo", [{"imports s": statistics.median(imports), "predict s": start}])
    rows, exact = [], None
    for precision in ("32", "auto"):
        found, seconds = predict(
            options.run, files, scratch, f"--precision={precision}"
        )
        exact = exact or found
        pairs = list(zip(found, exact, labels, strict=True))
        rows.append(
            {
                "precision": precision,
                "s a photo": (seconds - start) / (len(files) - 1),
                "wrong": sum(a["predicted"] != label for a, _, label in pairs),
                "unknown": sum(a["unknown"] == "true" for a in found),
                **{
                    f"other {key}": sum(a[key] != b[key] for a, b, _ in pairs)
                    for key in ("predicted", "unknown")
                },
            }
        )
    show(f"{len(files):,} photos", rows)


def labels(options, index, scratch: Path) -> None:
    """Change 5% of the training labels, and look for them among as many suspects."""
    photos, names = index.splits["train"], index.class_names
    examples = load_model(options.run / "last.ckpt").record["examples"]
    features = examples["features"].float() - examples["features"].float().mean(0)
    sums = torch.zeros(len(names), features.shape[1])
    means = F.normalize(sums.index_add_(0, examples["labels"], features))
    nearest = (means @ means.T).fill_diagonal_(-1).argmax(1).tolist()
    draws, rows = random.Random(options.seed), []
    for kind, change in {
        "at random": lambda label: (
            (label + draws.randrange(1, len(names))) % len(names)
        ),
        "to the nearest class": nearest.__getitem__,
    }.items():
        changed = {s.file for s in draws.sample(photos, len(photos) // 20)}
        table = (
            (s.file, names[change(s.label) if s.file in changed else s.label])
            for s in photos
        )
        write_csv(data := scratch / "data" / "photos.csv", ("path", "label"), table)
        out = scratch / "check"
        seconds = command_seconds("data", "check", data, "--labels", "--out", out)
        suspects = read_csv(out / "suspect-labels.csv")
        files = {s.name: s.file for s in read_dataset(data).splits["train"]}
        first = {files[row["path"]] for row in suspects[: len(changed)]}
        found = 100 * len(first & changed) / len(changed)
        rows.append(
            {"changed": kind, "% found": found, "listed": len(suspects), "s": seconds}
        )
    show(f"{len(changed)} of {len(photos):,} labels", rows)


def unknowns(options, index, scratch: Path) -> None:
    """Train on a random half of the classes, and show the model everything."""
    names = index.class_names
    known = set(random.Random(options.seed).sample(range(len(names)), len(names) // 2))
    table = (
        (s.file, names[s.label], split)
        for split in ("train", "test")
        for s in index.splits[split]
        if s.label in known
    )
    write_csv(data := scratch / "data" / "half.csv", ("path", "label", "split"), table)
    fit = ("fit", "--model=SFINet", "--preset=fast", "--data.root", data)
    command_seconds(*fit, "--out", options.run)

    tested = index.splits["test"][:: options.every]
    kinds = {
        "known classes": [s.file for s in tested if s.label in known],
        "unseen classes": [s.file for s in tested if s.label not in known],
        "blanks and noise": _blanks_and_noise(scratch),
        "other objects": list(find_images(options.others)),
    }
    rows, familiar = [], None
    for kind, files in kinds.items():
        found = predict(options.run, files, scratch)[0]
        scores = np.array(
            [[row["familiarity"], row["confidence"]] for row in found], float
        )
        familiar = scores if familiar is None else familiar
        areas = (np.sign(familiar[:, None] - scores).mean((0, 1)) + 1) / 2
        rows.append(
            {
                "": kind,
                "photos": len(found),
                "% flagged": 100 * np.mean([r["unknown"] == "true" for r in found]),
                "AUROC": areas[0],
                "AUROC of confidence": areas[1],
            }
        )
    show("Unknown photos", rows)


def _blanks_and_noise(folder: Path) -> list[Path]:
    draws = np.random.default_rng(0)
    colours = [(level,) * 3 for level in (0, 128, 255)] + [
        *draws.integers(256, size=(17, 3))
    ]
    pictures = [np.full((8, 8, 3), colour) for colour in colours]
    pictures += [draws.integers(256, size=(n, n, 3)) for n in (4, 16, 64, 256) * 10]
    files = [folder / f"{number}.png" for number in range(len(pictures))]
    for file, pixels in zip(files, pictures, strict=True):
        Image.fromarray(pixels.astype(np.uint8)).resize((256, 256)).save(file)
    return files


def main() -> None:
    measures = {each.__name__: each for each in (passes, labels, unknowns)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("run", type=Path)
    parser.add_argument("dataset")
    parser.add_argument("--others", help="photos of other kinds of object")
    parser.add_argument(
        "--every", type=int, default=1, help="take every Nth test photo"
    )
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.measure == "unknowns" and not options.others:
        parser.error("unknowns needs --others")
    with tempfile.TemporaryDirectory() as scratch:
        measures[options.measure](options, read_dataset(options.dataset), Path(scratch))


if __name__ == "__main__":
    main()
