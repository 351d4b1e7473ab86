import shutil
import socket
from unittest.mock import patch

import pytest
import torch

from fgvc_lightning.cli.main import main
from tests import fakes

# With the settings that are hardest to export.
METHODS = {
    "Baseline": "",
    "SFINet": "--model.noise_score mean",
    "HERBS": "--model.selector predicted_class --model.output softmax_sum",
}
# Markup of every kind, another script, and what a spreadsheet would run.
CLASSES = ("=1+1", "$\\frac{a$ <b>", "чайка, серая", "tern")


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A tested run of each method, a copy of their test photos, and no dataset."""
    folder = tmp_path_factory.mktemp("trained")
    data = fakes.class_folders(folder / "data", CLASSES, 5, ("train", "val", "test"))
    for method, settings in METHODS.items():
        options = (
            f"--model {method} --preset demo --model.backbone tiny_resnet "
            "--model.lr 0.003 --data.image_size 64 --data.batch_size 10 "
            "--trainer.max_epochs 4 --trainer.precision 32 --tracking.mode disabled "
            "--trainer.enable_progress_bar false --data.cache false " + settings
        ).split()
        run = folder / method
        test = ["test", f"--ckpt_path={run / 'last.ckpt'}", "--tracking.mode=disabled"]
        with patch("fgvc_lightning.cli.train._report"):
            assert main(["fit", *options, f"--data.root={data}", f"--out={run}"]) == 0
            assert main(test) == 0
    shutil.move(data / "test", folder / "test")
    shutil.rmtree(data)
    return folder


@pytest.fixture(params=METHODS)
def run(request, trained):
    return trained / request.param


@pytest.fixture
def checkpoint(trained):
    return trained / "SFINet" / "last.ckpt"


@pytest.fixture
def photos(trained, tmp_path):
    """A folder of five photos that a test may change."""
    return shutil.copytree(trained / "test" / "tern", tmp_path / "photos")


@pytest.fixture
def edited(checkpoint, tmp_path):
    """Copy the checkpoint after a function has changed its content."""

    def save(change):
        content = torch.load(checkpoint, weights_only=True)
        change(content)
        torch.save(content, tmp_path / "edited.ckpt")
        return tmp_path / "edited.ckpt"

    return save


@pytest.fixture
def command(trained, tmp_path, monkeypatch, capsys):
    """Run `fgvc` with no network and no cache, and return what it printed."""
    monkeypatch.setenv("FGVC_CACHE_DIR", str(tmp_path / "no-cache"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a network"))

    def call(name, *, code=0, **options):
        words = [name]
        for key, value in options.items():
            words += [
                f"--{key}",
                *map(str, value if isinstance(value, list) else [value]),
            ]
        capsys.readouterr()
        found, printed = main(words), capsys.readouterr()
        assert found == code, printed.err
        return printed.out + printed.err

    yield call
    assert not (tmp_path / "no-cache").exists()
