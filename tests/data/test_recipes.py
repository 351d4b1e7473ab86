import re
from pathlib import Path

import pytest

from fgvc_lightning.cli.main import main
from fgvc_lightning.runs import RunFolder
from tests import fakes

MANUAL = Path(__file__).parents[2] / "docs" / "data.md"
SMALL = (
    "--model.backbone tiny_resnet --model.width 16 --data.image_size 64 "
    "--trainer.max_epochs 1 --trainer.accelerator cpu"
)


@pytest.mark.parametrize("name", fakes.BENCHMARKS)
def test_the_manuals_recipe_trains_and_tests(name, tmp_path, monkeypatch):
    pattern = rf"^fgvc (fit .*--data.root (\S+) --out (results/{name}))$"
    command, root, out = re.search(pattern, MANUAL.read_text("utf-8"), re.M).groups()
    monkeypatch.chdir(tmp_path)
    fakes.BENCHMARKS[name](tmp_path / root)
    # The default k is above the fakes' three classes.
    rivals = "--model.k 2" if "SFINet" in command else ""

    assert main(f"{command} {SMALL} {rivals}".split()) == 0
    assert main(["test", "--ckpt_path", f"{out}/last.ckpt"]) == 0

    run = RunFolder(tmp_path / out)
    rows = run.read_predictions()
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert len(rows) == 6
    assert run.read_result()["metrics"]["test/balanced"] == pytest.approx(right / 6)
