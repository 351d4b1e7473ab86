"""Time and memory to index class folders and a CSV file, at growing sizes.

python -m benchmarks.indexing [--photos 50000 500000]

Each step runs in a fresh fork, and memory is what its peak adds to that process's.
The photos are tiny, so the first split, which decodes each once, takes longer on
real ones.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.data.file_hashes import SETTLED_NS
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.files import write_csv

PER_CLASS = 100


def make_photos(root: Path, count: int) -> None:
    """Distinct blotchy photos in class folders, and a CSV file that lists them."""
    random = np.random.default_rng(0)
    rows = [(f"photos/{n // PER_CLASS}/{n}.bmp", n // PER_CLASS) for n in range(count)]
    for name, _ in rows[::PER_CLASS]:
        (root / name).parent.mkdir(parents=True)
    for name, _ in rows:
        Image.fromarray(random.integers(0, 256, (6, 6, 3), np.uint8)).save(root / name)
    write_csv(root / "photos.csv", ("path", "label"), rows)
    time.sleep(SETTLED_NS / 1e9)


def split_and_fingerprint(root: Path) -> None:
    data = FGVCDataModule(
        str(root / "photos"), val_fraction=0.1, cache_dir=str(root / "cache")
    )
    data.fingerprint(["train", "val", "test"])


def measured(step, root: Path) -> tuple[float, float]:
    def peak_megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, start = peak_megabytes(), time.process_time()
    step(root)
    return time.process_time() - start, peak_megabytes() - before


def in_fork(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[50_000, 500_000])
    print(f"{'photos':>8}  {'step':32} CPU s     MB")
    for count in parser.parse_args().photos:
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder)
            in_fork(make_photos, root, count)
            for name, step, path in (
                ("class folders", read_dataset, root / "photos"),
                ("CSV file", read_dataset, root / "photos.csv"),
                ("split and fingerprint, first", split_and_fingerprint, root),
                ("split and fingerprint, again", split_and_fingerprint, root),
            ):
                seconds, megabytes = in_fork(measured, step, path)
                print(f"{count:8}  {name:31}{seconds:7.1f}{megabytes:7.0f}", flush=True)


if __name__ == "__main__":
    main()
