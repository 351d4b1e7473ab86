"""What offline W&B tracking adds to one trial of a sweep.

python -m benchmarks.tracking [--repeats N]

Trials are forked as a sweep forks them, with tracking off and on in turn. They train
for one short epoch, so that the difference is not lost in the noise of training.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from fgvc_lightning.ablation import launch
from fgvc_lightning.cli.sweep import ENGINE
from fgvc_lightning.experiment import engine

TRIAL = ["--model=SFINet", "--trainer.max_epochs=1", "--data.generated_per_class=8"]


def timed_trial(config: dict, folder: Path) -> tuple[float, float]:
    """Wall seconds, and CPU seconds with those of W&B's service."""
    start, used = time.perf_counter(), sum(os.times()[:4])
    engine.train(config, folder, test=True, threads=1)
    return time.perf_counter() - start, sum(os.times()[:4]) - used


def run_trial(mode: str) -> tuple[float, float]:
    config = engine.resolve([*TRIAL, f"--tracking.mode={mode}"])
    with tempfile.TemporaryDirectory() as out:
        arguments = (config, Path(out, engine.run_id(config)))
        trial = launch.Launch(timed_trial, arguments, log=Path(out, "log.txt"))
        while not trial.poll():
            launch.wait([trial], 1)
    assert trial.failure is None, trial.failure
    return trial.value


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    launch.preload(ENGINE)
    run_trial("offline")  # Fills the caches.
    pairs = [(run_trial("disabled"), run_trial("offline")) for _ in range(repeats)]
    for index, clock in enumerate(("wall", "CPU")):
        added = statistics.median(on[index] - off[index] for off, on in pairs)
        print(f"tracking adds {added:.2f} {clock} seconds a trial")


if __name__ == "__main__":
    main()
