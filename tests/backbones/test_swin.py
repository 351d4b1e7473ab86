"""Swin's fast blocks, and the casting of many weights at once, against plain ones."""

from copy import deepcopy

import pytest
import torch
from torch import nn

from fgvc_lightning import HERBS, Baseline
from fgvc_lightning.backbones import casts, swin
from tests.models import (
    assert_same_step,
    photos,
    shaken,
    small,
    total_loss,
    with_fast_kernels,
)


def step(model, size, count=4, half=False):
    """The loss, the gradient, and the next random number."""
    torch.manual_seed(1)
    with torch.autocast("cpu", torch.bfloat16, enabled=half):
        loss = total_loss(model, *photos(count, size))
    gradients = torch.autograd.grad(loss, list(model.parameters()))
    return loss, torch.cat([g.flatten() for g in gradients]), torch.rand(1)


# At 112 two stages fill their windows, and two are padded.
@pytest.mark.parametrize("size", [224, 112])
@pytest.mark.parametrize("recompute", [False, True])
def test_training_drops_the_same_paths_at_any_batch_size(size, recompute):
    plain = small(Baseline, "swin_narrow", size, recompute=recompute)
    fast = with_fast_kernels(plain)
    with torch.inference_mode():  # What a validation pass leaves must serve training.
        fast(photos(4, size)[0])

    for count in (4, 3):
        torch.testing.assert_close(
            step(fast, size, count), step(plain, size, count), atol=1e-4, rtol=1e-4
        )


def test_casting_together_gives_autocasts_step(monkeypatch):
    model = small(HERBS, "swin_narrow", 112, resampling="interpolate")
    model = with_fast_kernels(shaken(model))
    loss, gradient, _ = step(deepcopy(model), 112, half=True)

    monkeypatch.setattr(casts, "autocast_dtype", lambda like: None)
    expected_loss, expected, _ = step(model, 112, half=True)

    assert loss == expected_loss
    # A weight that the head uses twice has its two gradients added in 16 bits.
    assert (gradient - expected).norm() < 1e-3 * expected.norm()


def test_16_bit_norms_agree_with_float32(monkeypatch):
    monkeypatch.setattr(swin, "_NORM_TAKES_MIXED_TYPES", ())
    plain = shaken(small(Baseline, "swin_narrow", 112)).eval()
    fast, seen = with_fast_kernels(plain), []
    norm = fast.backbone.model.layers[2].blocks[0].norm1
    norm.register_forward_hook(lambda layer, *_: seen.append(layer.weight.dtype))

    assert_same_step(fast, plain, *photos(3, 112), tolerance=0.05, half=torch.bfloat16)
    assert (seen, norm.weight.dtype) == ([torch.bfloat16], torch.float32)


def test_unused_and_frozen_weights_get_no_gradient():
    used, unused, inputs = nn.Linear(2, 2), nn.Linear(2, 2), torch.ones(2)
    used.bias.requires_grad_(False)

    with torch.autocast("cpu"), casts.lend(casts.cast_weights([used, unused], inputs)):
        used(inputs).sum().backward()

    assert used.weight.grad.equal(torch.ones(2, 2))
    assert used.bias.grad is unused.weight.grad is None


def test_compiled_blocks_read_each_steps_weights():
    torch.compiler.reset()
    plain = small(Baseline, "swin_narrow", 112).eval()
    fast = with_fast_kernels(plain)
    for block in fast.backbone.model.layers[1].blocks:
        block.compile(backend="aot_eager", fullgraph=True, dynamic=False)

    for _ in range(2):
        assert_same_step(
            fast, plain, *photos(2, 112), tolerance=0.05, half=torch.bfloat16
        )
        with torch.no_grad():
            for weight in plain.parameters():
                weight += 0.05 * torch.randn_like(weight)
        fast.load_state_dict(plain.state_dict())
