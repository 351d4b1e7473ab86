"""The wheel holds everything: packaging mistakes otherwise fail in silence."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
PARTS = {"src/fgvc_lightning": "fgvc_lightning", "sweeps": "fgvc_lightning/sweeps"}


def test_the_wheel_has_every_file_and_plans_a_sweep_outside_the_checkout(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in PARTS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    expected = {
        f"{package}/{path.relative_to(source / folder).as_posix()}"
        for folder, package in PARTS.items()
        for path in (source / folder).rglob("*.*")
    }

    build = [
        sys.executable,
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        tmp_path,
        source,
    ]
    subprocess.run(build, check=True, capture_output=True)  # An sdist, then its wheel.

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(site)
    done = subprocess.run(
        [sys.executable, "-m", "fgvc_lightning", "sweep", "gamma", "--dry-run"],
        cwd=site,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
        text=True,
    )
    assert "45 runs" in done.stdout, done.stderr
