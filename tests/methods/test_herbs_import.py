import re

import pytest
import torch

from fgvc_lightning import HERBS, load_model
from tests import fakes
from tests.models import CLASSES, photos, run, shaken, small

NAMES = ("auk", "crow", "gull", "jay", "tern", "wren")
# Our name, then theirs; `{}` is the stage's number, counted from the third column.
HEAD = [
    (r"top_down\.(\d)\.hidden", "fpn_down.Proj_layer{}.0", 1),
    (r"top_down\.(\d)\.output", "fpn_down.Proj_layer{}.2", 1),
    (r"bottom_up\.(\d)\.hidden", "fpn_up.Proj_layer{}.0", 1),
    (r"bottom_up\.(\d)\.output", "fpn_up.Proj_layer{}.2", 1),
    (r"upsample\.(\d)", "fpn_down.Up_layer{}", 2),
    (r"downsample\.(\d)", "fpn_up.Down_layer{}", 1),
    *(
        (rf"{ours}\.(\d)\.{layer}", f"fpn_classifier_{path}_layer{{}}.{place}", 1)
        for ours, path in (("students", "down"), ("teachers", "up"))
        for layer, place in (("hidden", 0), ("norm", 1), ("output", 3))
    ),
    (r"backbone\.model\.layers\.(\d)\.downsample", "backbone.layers.{}.downsample", -1),
]
PLAIN = {
    "backbone.model": "backbone",
    "to_nodes": "param_pool0",
    "query": "conv_q1",
    "key": "conv_k1",
    "adjacency": "adj1",
    "alpha": "alpha1",
    "message": "conv1",
    "combiner.norm": "combiner.batch_norm1",
    "to_one": "param_pool1",
    "combiner.output": "combiner.classifier",
}


def as_the_authors_save_it(model):
    state = {
        "backbone.head.weight": torch.zeros(21, 64),
        "backbone.norm.bias": torch.zeros(64),
    }
    for key, value in model.state_dict().items():
        if key in ("calibration", "backbone.mean", "backbone.std"):
            continue
        key = key.removeprefix("head.")
        for pattern, template, first in HEAD:
            if found := re.match(pattern, key):
                key = template.format(int(found[1]) + first) + key[found.end() :]
        for ours, theirs in PLAIN.items():
            key = key.replace(ours, theirs)
        convolution = value.dim() == 2 and re.search("Up_|Down_|classifier_|conv", key)
        state[key] = value[..., None] if convolution else value
    return {"model": state, "optimizer": {}, "epoch": 79}


@pytest.fixture(scope="module")
def original():
    settings = {"selector": "predicted_class", "output": "softmax_sum"}
    return shaken(small(HERBS, "swin_narrow", 224, **settings)).eval()


@pytest.fixture
def convert(tmp_path):
    def call(content, *arguments, code=0):
        torch.save(content, tmp_path / "best.pt")
        files = (tmp_path / "best.pt", "--out", tmp_path / "new" / "herbs.ckpt")
        run("import-herbs", *files, "--backbone=swin_narrow", *arguments, code=code)
        return files[-1]

    return call


def test_an_imported_checkpoint_predicts_as_before_and_can_be_tested(
    original, convert, tmp_path
):
    root = tmp_path / "birds"
    fakes.class_folders(root, NAMES, per_class=1)

    path = convert(as_the_authors_save_it(original), "--data.root", root)
    run("test", "--ckpt_path", path, "--data.root", root, "--tracking.mode=disabled")

    model, images = load_model(path), photos(2, 224)[0]
    assert model.class_names == list(NAMES)
    assert torch.equal(model(images), original(images))
    assert (
        len((path.parent / "predictions.csv").read_text().splitlines()) == 1 + CLASSES
    )


def test_names_for_another_number_of_classes_are_refused(
    original, convert, tmp_path, capsys
):
    fakes.class_folders(tmp_path / "birds", NAMES[:2], per_class=1)

    convert(as_the_authors_save_it(original), "--data.root", tmp_path / "birds", code=2)

    assert "6 classes, but 2 names" in capsys.readouterr().err


def test_a_missing_tensor_is_refused(original, convert, capsys):
    content = as_the_authors_save_it(original)
    del content["model"]["backbone.layers.2.blocks.0.attn.qkv.weight"]

    assert not convert(content, code=2).exists()
    assert "best.pt" in capsys.readouterr().err


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.mkdir, ()


def test_code_in_a_checkpoint_is_not_run(convert, tmp_path, capsys):
    convert({"model": MakesAFolder(tmp_path / "made")}, code=2)

    assert not (tmp_path / "made").exists()
    assert "more than tensors" in capsys.readouterr().err
