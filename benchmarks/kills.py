"""Kills a sweep at random, and checks that it ends as an undisturbed one does.

python -m benchmarks.kills [--kills 50] [--storage postgresql://...]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import optuna
import psutil

VICTIMS = ("driver", "rank", "trial", "fork server")
SPEC = """
base: sfinet
set: {{data.image_size: 32, data.generated_per_class: 8, trainer.max_epochs: 6}}
axes:
  gamma1: {{key: model.gamma1, values: [0.05, 0.2]}}
seeds: {seeds}
"""


def survivors(folder: Path, patience: float = 0) -> list[psutil.Process]:
    """The processes still at work in `folder` after `patience` seconds.

    Every descendant of a sweep inherits its working folder, so orphans are found too.
    """
    deadline = time.monotonic() + patience
    while True:
        alive = [
            p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)
        ]
        if not alive or time.monotonic() >= deadline:
            return alive
        time.sleep(0.1)


def strike(
    driver: subprocess.Popen, victim: str, sent: int, rng: random.Random
) -> bool:
    """Signal one part of a sweep that is training. False if there is none now."""
    try:
        servers = [p for p in psutil.Process(driver.pid).children() if p.children()]
        logs = {rank: _log(rank) for server in servers for rank in server.children()}
        ranks = [rank for rank, log in logs.items() if log.parent.parent.name == "runs"]
        if not ranks:
            return False
        chosen = rng.choice(ranks)
        trial = [rank for rank in ranks if logs[rank] == logs[chosen]]
        targets = {"driver": [driver], "rank": [chosen], "trial": trial}
        for target in targets.get(victim, servers):
            target.send_signal(sent)
    except (psutil.Error, OSError):
        return False
    return True


def _log(rank: psutil.Process) -> Path:
    return Path(f"/proc/{rank.pid}/fd/1").readlink()


def disturb(
    command: Sequence[str], out: Path, kills: int, pause: float, seed: int = 0
) -> Counter[str]:
    """Restart the sweep until it succeeds, striking up to `kills` times on the way."""
    rng, struck = random.Random(seed), Counter[str]()
    while True:
        before = struck.total()
        with tempfile.TemporaryFile("w+") as output:
            driver = subprocess.Popen(
                command, cwd=out.parent, stdout=output, stderr=output
            )
            try:
                while struck.total() < kills and driver.poll() is None:
                    time.sleep(0.02)
                    victim = VICTIMS[struck.total() % len(VICTIMS)]
                    sent = rng.choice([signal.SIGKILL, signal.SIGTERM])
                    # The first strike waits until there is something to resume.
                    begun = any(out.glob("runs/*/last.ckpt"))
                    if begun and strike(driver, victim, sent, rng):
                        struck[f"{sent.name} to the {victim}"] += 1
                        if victim == "driver":
                            break
                        time.sleep(rng.uniform(0, pause))
                code = driver.wait(timeout=3600)
            finally:
                driver.kill()
            left = survivors(out.parent, patience=60)
            assert not left, f"processes outlived the sweep: {left}"
            if code == 0:
                return struck
            output.seek(0)
            assert struck.total() > before, f"failed undisturbed:\n{output.read()}"


def finished_trials(folder: Path, storage: str | None) -> Counter[str]:
    """How often each run of the sweep in `folder` was completed."""
    url = storage or f"sqlite:///{folder / 'study.db'}"
    trials = optuna.load_study(study_name=folder.name, storage=url).trials
    assert all(trial.state.is_finished() for trial in trials)
    return Counter(t.user_attrs["run"] for t in trials if t.state.name == "COMPLETE")


def check(
    folder: Path,
    *,
    kills: int,
    pause: float,
    seeds: int,
    workers: int,
    storage: str | None = None,
) -> Counter[str]:
    """Sweep two cells on two ranks, calmly and under fire, and compare the results."""
    spec = folder / f"kills-{os.getpid()}.yaml"
    spec.write_text(SPEC.format(seeds=list(range(seeds))))
    sweep = [sys.executable, "-m", "fgvc_lightning", "sweep", str(spec)]
    sweep += ["--trainer.devices", "2"]
    calm, rough = folder / "calm", folder / "rough"
    disturb([*sweep, "--out", str(calm), "--workers", "1"], calm, 0, 0)
    options = ["--out", str(rough), "--workers", str(workers)]
    options += ["--storage", storage] if storage else []
    struck = disturb([*sweep, *options], rough, kills, pause)
    for pattern in ("*/table.csv", "runs/*/predictions.csv"):
        expected, found = (
            {path.relative_to(out): path.read_text() for path in out.glob(pattern)}
            for out in (calm, rough)
        )
        assert expected and found == expected, f"{pattern} differs"
    completed = finished_trials(rough / spec.stem, storage)
    assert list(completed.values()) == [1] * 2 * seeds, completed
    return struck


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--pause", type=float, default=6, help="longest, in seconds")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--storage")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        struck = check(Path(folder).resolve(), **vars(arguments))
    for strike_kind, count in sorted(struck.items()):
        print(f"{count:4}  {strike_kind}")
    print(
        f"After {struck.total()} kills the table and all predictions equal the "
        "undisturbed ones, each run finished once, and no process was left."
    )
    if struck.total() < arguments.kills:
        sys.exit("The sweep ended before all the kills; raise --seeds.")


if __name__ == "__main__":
    main()
