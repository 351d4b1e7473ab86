import subprocess
import sys

import pytest

from fgvc_lightning.cli.main import COMMANDS


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
@pytest.mark.parametrize(("rest", "code"), [(["--help"], 0), ([], 2)])
def test_help_and_usage_errors_import_nothing_heavy(command, rest, code):
    python = [sys.executable, "-X", "importtime", "-m", "fgvc_lightning"]

    done = subprocess.run([*python, *command, *rest], capture_output=True, text=True)

    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert done.returncode == code
    assert "usage: fgvc" in done.stdout + done.stderr
    assert not imported & {"torch", "pandas", "scipy", "optuna", "wandb", "matplotlib"}
