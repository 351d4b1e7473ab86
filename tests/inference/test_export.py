import json
import os
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from fgvc_lightning import HERBS, Predictor, SFINet
from fgvc_lightning.files import write_text
from fgvc_lightning.inference import export
from fgvc_lightning.training.checkpoint import save_model
from tests.models import shaken, small

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
onnxruntime = pytest.importorskip("onnxruntime")


def test_the_file_alone_predicts_at_any_batch_size(command, run, trained, tmp_path):
    alone, out = shutil.copy(run / "last.ckpt", tmp_path), tmp_path / "new" / "m.onnx"
    command("export", ckpt_path=alone, out=out)
    assert list(out.parent.glob("[!.]*")) == [out]
    assert b"site-packages" not in out.read_bytes()

    session = onnxruntime.InferenceSession(out.read_bytes())
    stored = session.get_modelmeta().custom_metadata_map
    names, sizes = (json.loads(stored[k]) for k in ("class_names", "preprocessing"))
    predictor, paths = Predictor(alone), sorted((trained / "test").rglob("*.jpg"))
    assert names == predictor.class_names
    images = torch.stack([predictor.pixels(path) for path in paths])
    for count in (1, 2, 7, 20):
        (found,) = session.run(["probabilities"], {"images": images[:count].numpy()})
        expected = predictor.probabilities(images[:count]).numpy()
        assert found.shape == expected.shape
        # A near tie between two tokens may fall the other way on a rare photo.
        assert (abs(found - expected).max(1) > 1e-4).sum() <= count // 20

    # The stored preprocessing is enough to repeat the pixels without torch.
    side, resized = sizes["image_size"], sizes["resize_size"]
    start = round((resized - side) / 2)
    photo = Image.open(paths[0]).resize((resized, resized), Image.Resampling.BILINEAR)
    crop = np.array(photo, int)[start : start + side, start : start + side]
    assert abs(crop.transpose(2, 0, 1) - images[0].numpy()).max() <= 1


def test_a_graph_that_disagrees_is_not_kept(command, trained, tmp_path, monkeypatch):
    def forward(self, images):
        logits = self.model(images)
        if torch.compiler.is_exporting():
            logits = logits.roll(1, 0)  # Right only for a batch of one.
        return logits.softmax(-1), logits

    monkeypatch.setattr(export._Exported, "forward", forward)
    out, model = tmp_path / "m.onnx", trained / "Baseline" / "last.ckpt"
    write_text(out, "earlier", export.OWNER)
    assert "at batch size 5" in command("export", ckpt_path=model, out=out, code=2)
    assert list(tmp_path.glob("*.onnx")) == [out] and out.read_bytes() == b"earlier"


@pytest.mark.parametrize(
    ("method", "backbone", "size", "zoom"),
    [
        (HERBS, "test_vit", 64, 0),
        (SFINet, "swin_narrow", 100, 0),
        (HERBS, "test_vit", 288, 192),
    ],
)
def test_transformers_and_a_probe_export(method, backbone, size, zoom, tmp_path):
    model = small(method, backbone, size, probe=True, zoom=zoom)
    save_model(shaken(model), tmp_path / "m.ckpt")

    assert export.export_onnx(tmp_path / "m.ckpt", tmp_path / "m.onnx") < 1e-3
