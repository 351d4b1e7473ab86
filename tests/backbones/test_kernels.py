"""Each fast path against the plain one: outputs and gradients."""

import shutil

import pytest
import torch
import torch.nn.functional as F

from fgvc_lightning import HERBS, Backbone, Baseline, SFINet
from fgvc_lightning.backbones import kernels
from fgvc_lightning.backbones.attention import attention
from fgvc_lightning.errors import UserError
from tests.models import assert_same_step, photos, shaken, small, with_fast_kernels

BACKBONES = [("swin_narrow", 112), ("test_vit", 80), ("test_convnext", 70)]


@pytest.fixture(autouse=True)
def convolve_on_any_processor(monkeypatch):
    monkeypatch.setattr(kernels, "_MKL_IS_SLOW", torch.backends.mkldnn.is_available())
    monkeypatch.setattr(kernels, "_WORTH_A_CONVOLUTION", 0)


@pytest.mark.parametrize("shape", [(6,), (5, 6), (2, 1, 6), (2, 3, 4, 6)])
@pytest.mark.parametrize("biased", [True, False])
def test_a_convolution_equals_a_linear_layer(shape, biased):
    inputs = [torch.randn(shape), torch.randn(6, 7).T, *[torch.randn(7)] * biased]
    inputs = [tensor.requires_grad_() for tensor in inputs]

    found, expected = kernels.linear(*inputs), F.linear(*inputs)

    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (found, expected)),
        atol=1e-4,
        rtol=1e-4,
    )


@pytest.mark.parametrize("method", [Baseline, SFINet, HERBS])
@pytest.mark.parametrize(("backbone", "size"), BACKBONES)
def test_float32_steps_agree(method, backbone, size):
    plain = shaken(small(method, backbone, size)).eval()
    fast, (images, labels) = with_fast_kernels(plain), photos(3, size)

    assert_same_step(fast, plain, images, labels, tolerance=1e-4)
    with torch.no_grad():  # Attention is then fused.
        torch.testing.assert_close(fast(images), plain(images), atol=1e-4, rtol=1e-4)
    assert fast.state_dict().keys() == plain.state_dict().keys()


@pytest.mark.parametrize(("backbone", "size"), BACKBONES)
def test_bfloat16_steps_agree_with_float32(backbone, size):
    plain = shaken(small(Baseline, backbone, size)).eval()

    assert_same_step(
        with_fast_kernels(plain),
        plain,
        *photos(3, size),
        tolerance=0.05,
        half=torch.bfloat16,
    )


def test_unfused_attention_equals_fused():
    inputs = [torch.randn(2, 3, 20, 8, requires_grad=True) for _ in range(3)]

    with torch.autocast("cpu", torch.bfloat16):
        found = attention(*inputs).float()
    expected = F.scaled_dot_product_attention(*inputs)

    torch.testing.assert_close(
        *((y, *torch.autograd.grad(y.sum(), inputs)) for y in (found, expected)),
        atol=0.05,
        rtol=0.05,
    )


def test_tuning_leaves_the_buffers_that_weight_averaging_pairs():
    model = small(Baseline, "swin_narrow")
    fast = with_fast_kernels(model)

    fast.backbone.compile_blocks()

    assert list(dict(fast.named_buffers())) == list(dict(model.named_buffers()))


def test_a_backbone_without_blocks_refuses_to_compile():
    with pytest.raises(UserError, match=r"model\.compile: tiny_resnet"):
        small(Baseline).backbone.compile_blocks()


@pytest.mark.skipif(not shutil.which("g++"), reason="compiling needs a C++ compiler")
def test_compiled_blocks_agree(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    plain = shaken(small(Baseline, "test_vit", 32)).eval()
    fast = with_fast_kernels(plain)

    fast.backbone.compile_blocks()

    assert_same_step(fast, plain, *photos(2, 32), tolerance=1e-4)
    assert list(tmp_path.rglob("*.so"))


def test_swins_blocks_of_one_shape_share_one_compiled_graph(monkeypatch):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph.forward

    def compile(block, **options):
        original(block, backend=backend, **options)

    original = torch.nn.Module.compile
    monkeypatch.setattr(torch.nn.Module, "compile", compile)
    torch.compiler.reset()
    backbone = Backbone("swin_tiny_patch4_window7_224", 224, pretrained=False)

    backbone.compile_blocks()
    backbone(torch.zeros(2, 3, 224, 224, dtype=torch.uint8))

    assert len(graphs) <= 8  # Four stages, shifted or not, of twelve blocks.
