"""A table never mixes the results of different code, nor repeats those of the same."""

import os
import shutil
from pathlib import Path

import pytest

import fgvc_lightning
from fgvc_lightning import code_version
from fgvc_lightning.files import read_csv
from tests import sweeping
from tests.models import QUICK

METHOD = """
from fgvc_lightning import Baseline
from helper import SCALE


class Mine(Baseline):
    def head_logits(self, stages):
        return {"output": SCALE * self.head(stages[-1].amax(1))}
"""


@pytest.mark.parametrize("part", code_version.RELEASED)
def test_each_part_is_entered_as_released(part):
    revision, entered = code_version.RELEASED[part]
    now = code_version.part_digest(part)

    assert entered == now, (
        f'In code_version.RELEASED, write "{part}": ({revision}, "{now}"), with '
        f"{revision + 1} in place of {revision} if any run's numbers may change."
    )


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_only_the_runs_whose_code_changed_train_again(tmp_path, fgvc):
    package = shutil.copytree(
        Path(fgvc_lightning.__file__).parent, tmp_path / "fgvc_lightning"
    )
    shutil.copytree(Path(__file__).parents[1] / "sweeps", package / "sweeps")
    (tmp_path / "mine.py").write_text(METHOD)
    (tmp_path / "helper.py").write_text("SCALE = 1")
    axis = {"key": "model", "values": ["Baseline", "SFINet", "mine.Mine"]}
    spec = sweeping.write_spec(
        tmp_path, base="sfinet", axes={"method": axis}, seeds=[0]
    )
    options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(tmp_path)}}

    def to_do():
        lines = fgvc("sweep", spec, *QUICK, "--dry-run", **options).stdout.splitlines()
        assert any("are not reused" in line for line in lines)
        return [
            line.split()[-3].strip(",") for line in lines if line.endswith("seed 0")
        ]

    fgvc("sweep", spec, *QUICK, **options)
    assert len(read_csv(tmp_path / "results/toy/table.csv")) == 3

    edit(package / "__init__.py", fgvc_lightning.__version__, "9.9.9")
    edit(package / "training/optim.py", "The optimiser and", "An optimiser and")
    edit(tmp_path / "mine.py", "class Mine", "# A comment.\nclass Mine")
    edit(tmp_path / "helper.py", "1", "2")
    edit(package / "methods/sfinet/module.py", ".sum()}", ".mean()}")
    assert to_do() == ["SFINet", "mine.Mine"]

    (kept,) = tmp_path.glob("results/runs/*/last.ckpt")
    assert (
        "other code (sfinet)"
        in fgvc("test", "--ckpt_path", kept, code=2, **options).stderr
    )

    edit(package / "training/optim.py", "math.pi", "3")
    assert to_do() == ["Baseline", "SFINet", "mine.Mine"]
