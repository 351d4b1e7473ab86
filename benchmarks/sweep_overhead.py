"""Times everything that a sweep does except training, as the number of cells grows.

python -m benchmarks.sweep_overhead [--cells 10 100 1000] [--storage URL]
"""

import argparse
import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from fgvc_lightning.cli.sweep import ENGINE, sweep


def seconds(folder: Path, cells: int, storage: str | None) -> float:
    """Plan, check, launch, record and report `cells` cells, one at a time."""
    spec = folder / f"{folder.name}-{cells}.yaml"
    axis = {"key": "model.xi", "values": [cells + n / cells for n in range(cells)]}
    spec.write_text(json.dumps({"base": "sfinet", "axes": {"xi": axis}, "seeds": [0]}))
    arguments = [str(spec), "--out", str(folder), "--workers", "1"]
    arguments += ["--storage", storage] if storage else []
    started, silence = time.perf_counter(), io.StringIO()
    with contextlib.redirect_stdout(silence), contextlib.redirect_stderr(silence):
        code = sweep(arguments, ("benchmarks.idle_engine", *ENGINE))
    assert code == 0, silence.getvalue()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, nargs="+", default=[10, 100, 1000])
    parser.add_argument("--storage")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        print(f"Imports and one cell: {seconds(folder, 1, arguments.storage):.1f} s\n")
        for cells in arguments.cells:
            times = [seconds(folder, cells, arguments.storage) for _ in range(2)]
            rows.append([cells, *(each / cells for each in times)])
    header = ["cells", "s a cell", "s a cell when all are done"]
    print(tabulate(rows, header, tablefmt="github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
