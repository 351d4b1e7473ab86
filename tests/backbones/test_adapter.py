import pytest
import timm
import torch
from safetensors.torch import save_file

from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.errors import UserError
from tests.models import photos


@timm.models.register_model
def one_piece(**_):
    return torch.nn.Conv2d(3, 8, 8, 8)


def build(name, size, **options):
    return Backbone(name, size, pretrained=False, **options).eval()


@pytest.mark.parametrize(
    ("name", "size", "shapes"),
    [
        ("swin_narrow", 384, [(2304, 16), (576, 32), (144, 64), (144, 64)]),
        ("swin_narrow", 100, [(169, 16), (49, 32), (16, 64), (16, 64)]),
        ("resnet18", 128, [(256, 64), (256, 128), (64, 256), (16, 512)]),
        ("convnext_atto", 96, [(144, 40), (144, 80), (36, 160), (9, 320)]),
        ("vit_small_patch14_dinov2", 70, [(25, 384)] * 4),
    ],
)
def test_stage_shapes(name, size, shapes):
    backbone = build(name, size)

    stages = backbone(photos(2, size)[0])

    assert [stage.shape for stage in stages] == [(2, *shape) for shape in shapes]
    assert [(shape.tokens, shape.channels) for shape in backbone.shapes] == shapes


def test_swin_with_its_final_norm_gives_timms_own_features(tmp_path):
    whole = timm.create_model("swin_narrow", num_classes=3).eval()
    torch.nn.init.normal_(whole.norm.weight)
    torch.save(whole.state_dict(), tmp_path / "swin.pth")
    backbone = build("swin_narrow", 224, weights=tmp_path / "swin.pth", final_norm=True)
    images = photos(1, 224)[0]

    expected = whole.forward_features((images / 255 - backbone.mean) / backbone.std)

    for given in (images, images / 255):
        torch.testing.assert_close(
            backbone(given)[-1], expected.flatten(1, 2), atol=1e-4, rtol=0
        )


def test_a_vits_class_token_reaches_every_patch():
    backbone, images = build("test_vit", 64), photos(1)[0]

    tokens = backbone.model.forward_features(
        (images / 255 - backbone.mean) / backbone.std
    )

    torch.testing.assert_close(backbone(images)[-1], tokens[:, 1:] + tokens[:, :1])


@pytest.mark.parametrize(
    ("name", "size", "reason"),
    [
        ("resnet180", 64, "no model named 'resnet180'; did you mean resnet18"),
        ("resnet18.nonsense", 64, "resnet18.nonsense"),
        ("swin_narrow", 98, "swin_narrow does not work at size 98"),
        ("one_piece", 64, "one_piece cannot be used: timm exposes no stages"),
    ],
)
def test_an_unusable_backbone_is_refused_by_name(name, size, reason):
    with pytest.raises(UserError, match=reason):
        build(name, size)


def test_a_backbone_built_in_inference_mode_keeps_its_parameters():
    with torch.inference_mode():
        backbone = build("tiny_resnet", 41)  # A size that nothing has probed yet.

    assert backbone.state_dict().keys() == build("tiny_resnet", 64).state_dict().keys()


def test_images_of_another_size_are_refused():
    with pytest.raises(UserError, match="64, 64"):
        build("tiny_resnet", 64)(photos(1, 96)[0])


def test_a_local_weights_file_loads_without_a_download(tmp_path):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, tmp_path / "model.safetensors")

    backbone = Backbone("test_resnet", 64, weights=str(tmp_path / "model.safetensors"))

    for key, value in backbone.model.state_dict().items():
        assert torch.equal(value, state[key])


@pytest.mark.parametrize(
    "content", ["test_vit", "resnet18", b"<html>Not found</html>", None]
)
def test_a_wrong_weights_file_is_refused(content, tmp_path):
    path = tmp_path / "wrong.pth"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        torch.save(timm.create_model(content).state_dict(), path)

    with pytest.raises(UserError, match=r"wrong\.pth"):
        build("resnet10t", 64, weights=path)


@pytest.mark.parametrize("name", ["swin_narrow", "test_vit", "test_convnext"])
def test_recomputing_keeps_less_and_gives_the_same_gradients(name):
    backbone, images = build(name, 64).train(), photos(2)[0]

    def step():
        kept = []
        torch.manual_seed(0)
        hooks = (
            lambda tensor: kept.append(tensor.numel()) or tensor,
            lambda tensor: tensor,
        )
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            loss = sum(stage.square().mean() for stage in backbone(images))
        return sum(kept), torch.autograd.grad(loss, [*backbone.parameters()])

    kept, gradients = step()
    backbone.recompute_activations()
    kept_now, gradients_now = step()

    assert kept_now < kept / 2
    torch.testing.assert_close(gradients_now, gradients, rtol=0, atol=0)
