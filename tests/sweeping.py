"""Runs sweeps on the toy engine, in this process or in one of their own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from fgvc_lightning.cli.sweep import sweep
from fgvc_lightning.files import read_csv

ENGINE = ["tests.toy_engine"]
SKILLS = {"skill": {"key": "model.skill", "values": [0.3, 0.7]}}


def write_spec(folder, name="toy", **content):
    path = folder / f"{name}.yaml"
    path.write_text(json.dumps({"base": "toy", **content}, ensure_ascii=False))
    return path


def run(spec, *arguments):
    """Sweep into the folder `out` beside the spec, and return the exit code."""
    return sweep(_arguments(spec, arguments), ENGINE, page=False)


def start(spec, *arguments):
    """The same in a process that leads its own group, as at a terminal."""
    code = "from fgvc_lightning.cli.sweep import sweep; import signal, sys; "
    # A job in the background would otherwise ignore Ctrl-C.
    code += "signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += f"sys.exit(sweep(sys.argv[1:], {ENGINE!r}, page=False))"
    return subprocess.Popen(
        [sys.executable, "-c", code, *_arguments(spec, arguments)],
        cwd=spec.parent,
        env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def table(spec):
    return read_csv(spec.parent / "out" / spec.stem / "table.csv")


def logs(spec):
    """What each run printed, by its id."""
    found = (spec.parent / "out" / "runs").glob("*/log.txt")
    return {log.parent.name: log.read_text() for log in found}


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def _arguments(spec, arguments):
    return [str(spec), "--out", str(spec.parent / "out"), *map(str, arguments)]
