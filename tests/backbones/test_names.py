import pytest
import timm
import torch

from fgvc_lightning import Baseline, load_model
from fgvc_lightning.backbones import names
from fgvc_lightning.backbones.loading import create_model, describe_weights
from fgvc_lightning.training.checkpoint import save_model


@pytest.mark.parametrize(
    ("old", "size", "tag"),
    [
        ("tf_efficientnet_b0_ap", 64, "ap_in1k"),
        ("swin_base_patch4_window12_384_in22k", 192, "ms_in22k"),
        ("vit_small_patch16_224_dino", 64, "dino"),
    ],
)
def test_an_old_name_is_its_current_model(old, size, tag):
    model = create_model(old, size, pretrained=False, weights=None)

    assert model.eval()(torch.zeros(1, 3, size, size)).isfinite().all()
    assert model.pretrained_cfg["tag"] == tag
    assert describe_weights(old, pretrained=True, weights=None) == f"pretrained ({tag})"


@pytest.mark.usefixtures("real_data")  # Like those tests, it downloads weights.
def test_a_hub_model_loads_and_its_checkpoint_needs_no_hub(tmp_path, monkeypatch):
    name = "hf-hub:timm/resnet18.a1_in1k"
    model = Baseline(3, backbone=name, image_size=64)
    save_model(model, tmp_path / "a.ckpt")
    names.hub_sources.clear()
    monkeypatch.delattr(names, "load_model_config_from_hf")

    loaded = load_model(tmp_path / "a.ckpt")

    expected = timm.create_model("resnet18.a1_in1k", pretrained=True).conv1.weight
    assert torch.equal(loaded.backbone.model.conv1.weight, expected)
