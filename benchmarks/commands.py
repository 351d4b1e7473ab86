"""Times whole commands, each in a process of its own, from start to exit."""

import math
import os
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks import step
from benchmarks.common import (
    SIZES,
    Size,
    command_seconds,
    drawn_photos,
    in_fresh_process,
    show,
    size_parser,
)
from fgvc_lightning.experiment.hardware import default_precision
from fgvc_lightning.files import write_csv

# Training photos, test photos and epochs of each cell of the frozen table.
TABLE = {"small": (320, 160, 3), "untuned": (48, 24, 2), "large": (8, 4, 2)}
CELLS = 15


def dataset(folder: Path, train: int, test: int) -> Path:
    files = drawn_photos(folder, train + test)
    rows = ((f, n % 8, "train" if n < train else "test") for n, f in enumerate(files))
    write_csv(folder / "photos.csv", ("path", "label", "split"), rows)
    return folder / "photos.csv"


def whole_fit(size: Size, seconds: float, folder: Path) -> dict[str, object]:
    """Two epochs of SFI-Net from an empty cache, against as many bare steps."""
    precision = default_precision(step.DEVICE)
    one = in_fresh_process(step.measure, "SFINet", size, precision).seconds
    batches = max(4, math.ceil(seconds / one / 2))
    data = dataset(folder / "fit-photos", batches * size.batch, 8)
    whole = command_seconds(
        *("fit", "--model=SFINet", *size.options("SFINet"), "--trainer.max_epochs=2"),
        *("--data.root", data, "--out", folder / "fit"),
    )
    bare = 2 * batches * one
    return {"": str(size), "bare s": bare, "fit s": whole, "ratio": whole / bare}


def frozen_table(
    size: Size, counts: tuple[int, ...], folder: Path
) -> dict[str, object]:
    """One seed of the γ table, against `fit` and `test` of one cell × the cells."""
    train, test, epochs = counts
    options = [
        *size.options("SFINet"),
        *("--model.freeze_backbone=true", f"--trainer.max_epochs={epochs}"),
        f"--data.root={dataset(folder / 'table-photos', train, test)}",
    ]
    table = command_seconds("sweep", "gamma", "--seeds=1", *options, "--out", folder)
    shutil.rmtree(folder / "cache" / "stages-v2", ignore_errors=True)
    cell = command_seconds("fit", "--model=SFINet", *options, "--out", folder / "cell")
    cell += command_seconds("test", "--ckpt_path", folder / "cell" / "last.ckpt")
    return {
        "": str(size),
        "photos × epochs": f"{train} × {epochs}",
        "fit and test s": cell,
        "table s": table,
        "speed-up": CELLS * cell / table,
    }


def answers() -> list[dict[str, object]]:
    return [
        {
            "fgvc": line,
            "s": statistics.median(
                command_seconds(*line.split(), code=code) for _ in range(3)
            ),
        }
        for line, code in {
            "--help": 0,
            "fit": 2,
            "fit --model Nope --out x": 2,
            "sweep nope": 2,
            "fit --model SFINet --model.gama1 0.1 --out x": 2,
        }.items()
    ]


def main() -> None:
    parser = size_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="of bare steps (40)")
    options, fits, tables = parser.parse_args(), [], []
    show("Help and usage errors", answers())
    for name in options.sizes:
        with tempfile.TemporaryDirectory() as text:
            os.environ["FGVC_CACHE_DIR"] = f"{text}/cache"
            fits.append(whole_fit(SIZES[name], options.seconds, Path(text)))
            tables.append(frozen_table(SIZES[name], TABLE[name], Path(text)))
    show("A whole fit", fits)
    show("The γ table on a frozen backbone", tables)


if __name__ == "__main__":
    main()
