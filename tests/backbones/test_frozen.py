from copy import deepcopy

import pytest
import torch
from timm.layers import LayerScale

from fgvc_lightning.backbones import frozen
from fgvc_lightning.backbones.adapter import Backbone, Draft
from tests.models import photos

pytestmark = pytest.mark.skipif(not frozen.HAS_BFLOAT16, reason="no bfloat16 units")
IMAGES = photos(5)[0]


def build(seed=0):
    torch.manual_seed(seed)
    backbone = Backbone("test_vit", 64, pretrained=False, frozen=True, zoom=64)
    for block in backbone.model.blocks:  # As in DINOv2.
        block.ls1, block.ls2 = LayerScale(64), LayerScale(64)
    frozen.use_frozen_blocks(backbone.requires_grad_(False).eval())
    for name, parameter in backbone.named_parameters():
        if name.endswith(("gamma", "bias")):  # They start at next to nothing.
            parameter.uniform_(0.2, 1)
    return backbone


def drafted(backbone, images=IMAGES):
    with backbone.drafting(Draft(bfloat16=True)):
        return backbone(images)[-1]


def error(found, expected):
    return (found - expected).norm() / expected.norm()


def test_it_gives_timms_stages_whatever_the_batch(monkeypatch):
    monkeypatch.setattr(frozen, "_SCORES_IN_CACHE", 1)
    backbone = build()

    found = drafted(backbone)

    assert backbone.model.blocks[0].mlp.fc1 in frozen._packed
    assert 0 < error(found, backbone(IMAGES)[-1]) < 0.01
    assert torch.equal(found[3:4], drafted(backbone, IMAGES[3:4]))


def test_it_follows_weights_that_are_loaded_later():
    backbone, other = build(), build(seed=1)
    before = drafted(backbone)

    backbone.load_state_dict(other.state_dict())

    assert error(before, drafted(other)) > 0.1
    assert torch.equal(drafted(deepcopy(backbone)), drafted(other))
    assert torch.equal(drafted(backbone), drafted(other))


def test_a_block_that_is_thawed_gets_its_gradient():
    backbone = build()
    weight = backbone.model.blocks[1].mlp.fc1.weight.requires_grad_()

    with torch.autocast("cpu", torch.bfloat16):
        backbone(IMAGES)[-1].float().square().sum().backward()

    assert weight.grad.abs().sum() > 0
