import pytest
import torch
import torch.nn.functional as F
from torchvision.ops import box_area

from fgvc_lightning import Baseline
from fgvc_lightning.backbones import adapter, zoom
from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.data.decoding import load_image
from fgvc_lightning.data.layouts import read_dataset
from fgvc_lightning.data.transforms import Resizing
from fgvc_lightning.errors import UserError
from fgvc_lightning.inference.coverage import box_in_crop
from tests.models import assert_same_step, photos, small

DINO = "vit_small_patch14_reg4_dinov2.lvd142m"


def build(name="test_vit", size=96, side=64, **options):
    torch.manual_seed(0)
    return Backbone(name, size, zoom=side, **{"pretrained": False, **options}).eval()


def window(rows, columns):
    attention = torch.full((1, 10, 10), 0.002)
    attention[0, rows, columns] = 1
    return zoom.windows_around(attention / attention.sum())[0].tolist()


@pytest.mark.parametrize(
    ("rows", "columns", "expected"),
    [
        # The middle 90% of the longer side, and a tenth more: 0.99 of it.
        (slice(2, 6), slice(6, 8), [0.502, 0.202, 0.898, 0.598]),
        (slice(0, 1), slice(4, 10), [0.403, 0, 0.997, 0.594]),
        (slice(9, 10), slice(9, 10), [0.75, 0.75, 1, 1]),
        (slice(None), slice(None), [0.005, 0.005, 0.995, 0.995]),
    ],
    ids=["upright", "at an edge", "a speck", "no object"],
)
def test_a_window_is_a_square_around_the_object_inside_the_photo(
    rows, columns, expected
):
    assert window(rows, columns) == pytest.approx(expected, abs=2e-3)


def test_a_crop_is_the_windows_own_pixels():
    images = photos(2, 40)[0].float()
    windows = torch.tensor([[0.5, 0.25, 1, 0.75], [0, 0.1, 0.5, 0.6]])

    expected = torch.stack([images[0, :, 10:30, 20:], images[1, :, 4:24, :20]])
    torch.testing.assert_close(
        zoom.crop(images, windows, 20), expected, atol=1e-3, rtol=0
    )


@pytest.mark.parametrize(("name", "side"), [("test_vit", 64), (DINO, 56)])
@torch.no_grad()
def test_the_last_stage_is_timms_own_tokens_and_attention_on_the_window(name, side):
    backbone, images = build(name, side=side), photos(2, 96)[0]
    model, seen = backbone.model, {}
    found = backbone(images)[-1]

    last, first = model.blocks[-1], model.num_prefix_tokens
    last.attn.fused_attn = False
    last.attn.attn_drop.register_forward_hook(lambda _, i, o: seen.update(weights=o))
    last.register_forward_pre_hook(lambda _, i: seen.update(before=model.norm(i[0])))
    crops = zoom.crop(images / 255, backbone.windows(images), side)
    tokens = model.forward_features((crops - backbone.mean) / backbone.std)
    weights = F.normalize(seen["weights"][:, :, 0, first:], p=1, dim=-1).mean(1)
    attended = weights[:, None] @ (tokens + seen["before"])[:, first:]

    own, further = found.chunk(2, -1)
    close = {"atol": 1e-4, "rtol": 1e-4}
    torch.testing.assert_close(own, tokens[:, first:] + tokens[:, :1], **close)
    torch.testing.assert_close(further, attended.expand_as(own), **close)


def test_a_batch_stored_in_parts_has_the_stages_of_the_whole(tmp_path, monkeypatch):
    backbone, images = build(frozen=True), photos(5, 96)[0]
    expected = backbone(images)
    monkeypatch.setattr(adapter, "_CPU_PART_BYTES", 2 * backbone.activation_bytes)

    backbone.remember_in(tmp_path)

    torch.testing.assert_close(backbone(images), expected)


@pytest.mark.parametrize(("half", "tolerance"), [(None, 1e-5), (torch.bfloat16, 0.05)])
@pytest.mark.parametrize("recompute", [True, False])
def test_the_glance_keeps_no_gradient_from_the_backbone(recompute, half, tolerance):
    lean, plain = (
        small(Baseline, "test_vit", 96, zoom=64, recompute=r)
        for r in (recompute, False)
    )

    assert_same_step(lean, plain, *photos(2, 96), tolerance=tolerance, half=half)


@pytest.mark.parametrize(
    ("name", "side", "reason"),
    [
        ("resnet18", 64, "model.zoom needs a plain ViT"),
        ("test_vit2", 64, "model.zoom follows a class token"),
        ("test_vit", 32, "model.zoom must be 0, or from half to twice"),
        ("test_vit", -1, "model.zoom must be 0, or from half to twice"),
    ],
)
def test_a_zoom_that_cannot_work_is_refused(name, side, reason):
    with pytest.raises(UserError, match=reason):
        build(name, side=side)


def test_dinov2_finds_real_birds(real_data):
    samples = read_dataset(str(real_data / "cub27/CUB_200_2011")).splits["train"][::20]
    sizes = {"image_size": 336, "resize_size": 336, "crop_bottom": 0}
    boxes = torch.stack(
        [box_in_crop(s.box, load_image(s.file).size, sizes) for s in samples]
    )
    images = torch.stack([Resizing(336)(s.file) for s in samples])

    windows = build(DINO, 336, 224, pretrained=True).windows(images)

    def share_inside(windows):
        start = boxes[:, :2].maximum(windows[:, :2])
        end = boxes[:, 2:].minimum(windows[:, 2:])
        return ((end - start).clamp(min=0).prod(1) / box_area(boxes)).mean()

    assert box_area(windows).mean() < 0.5
    assert share_inside(windows) > max(0.75, share_inside(windows.roll(1, 0)) + 0.05)
