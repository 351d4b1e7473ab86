"""Each way to install gives the whole package. Packaging mistakes fail in silence."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fgvc_lightning.files import read_csv
from tests.models import QUICK

ROOT = Path(__file__).parent.parent
PARTS = {"src/fgvc_lightning": "fgvc_lightning", "sweeps": "fgvc_lightning/sweeps"}


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A git repository of the package, with its sdist and that sdist's wheel."""
    source = tmp_path_factory.mktemp("source")
    for folder in PARTS:
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = [
        "git",
        "-C",
        source,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
    ]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=test"]):
        call(*git, *step)
    call(sys.executable, "-m", "build", "--no-isolation", source)
    return source


@pytest.mark.parametrize("kind", ["whl", "tar.gz", "git"])
def test_an_install_has_every_file_and_runs_a_sweep(kind, source, tmp_path):
    site = tmp_path / "site-packages"
    package = next(source.glob(f"dist/*.{kind}"), f"git+{source.as_uri()}")
    assert isinstance(package, Path) == (kind != "git")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]

    call(sys.executable, "-m", "pip", "install", *offline, "--target", site, package)

    for folder, name in PARTS.items():
        for path in (source / folder).rglob("*.*"):
            assert (site / name / path.relative_to(source / folder)).is_file()
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    where = "import fgvc_lightning.sweeps as s; print(s.__file__)"
    assert call(sys.executable, "-c", where, **outside).startswith(str(site))
    sweep = ["sweep", "k", "--model.k=4", "--seeds=1", "--workers=1", *QUICK]
    call(site / "bin/fgvc", *sweep, **outside)
    (row,) = read_csv(tmp_path / "results/k/table.csv")
    assert row["status"] == "done"
