import os
import subprocess
import sys
from pathlib import Path

import pytest

# Tests run side by side, and their tensors are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop("WANDB_MODE", None)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["FGVC_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds cub27/, cub100/ and metadata/; see CONTRIBUTING.md."""
    folder = os.environ.get("FGVC_TEST_DATA")
    if not folder:
        pytest.skip("FGVC_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def fgvc():
    """Run the command in a process of its own, and check its exit code."""

    def run(*arguments, code=0, **options):
        command = [sys.executable, "-m", "fgvc_lightning", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, text=True, timeout=900, **options
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def no_report_page(monkeypatch):
    monkeypatch.setattr("fgvc_lightning.cli.train._report", lambda folder: None)
