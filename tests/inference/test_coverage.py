import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from fgvc_lightning import Predictor, object_coverage
from fgvc_lightning.data.samples import Sample
from fgvc_lightning.data.transforms import evaluation_pixels
from fgvc_lightning.files import read_csv
from fgvc_lightning.inference.coverage import box_in_crop, shares_inside
from tests import fakes


def white_box(path, box, size=(400, 300)):
    x, y, width, height = box
    image = Image.new("RGB", size)
    image.paste("white", (x, y, x + width, y + height))
    image.save(path)
    return Sample(str(path), path.name, 0, box)


@pytest.mark.parametrize("crop_bottom", [0, 20])
@pytest.mark.parametrize(
    "box", [(90, 150, 200, 70), (300, -10, 500, 99), (0, 0, 20, 20)]
)
def test_a_box_lands_where_its_pixels_do(tmp_path, box, crop_bottom):
    sizes = {"image_size": 192, "resize_size": 255, "crop_bottom": crop_bottom}
    pixels = evaluation_pixels(white_box(tmp_path / "a.png", box).path, **sizes)
    found = shares_inside(box_in_crop(box, (400, 300), sizes)[None], 4, 6)
    expected = F.adaptive_avg_pool2d(pixels[:1] / 255, (4, 6))
    torch.testing.assert_close(found, expected, atol=0.01, rtol=0)


def test_following_the_object_is_told_from_chance_and_position(checkpoint, tmp_path):
    """The object fills the left half of one crop, and the top half of the other."""
    predictor = Predictor(checkpoint)
    predictor.preprocessing["resize_size"] = 64
    boxes = {"left": (0, 0, 200, 300), "top": (0, 0, 400, 150)}
    samples = [white_box(tmp_path / f"{k}.png", box) for k, box in boxes.items()]
    top = torch.tensor([[True, True, False, False]] * 2)
    masks = {
        "follows": torch.stack([torch.tensor([True, False] * 2), top[0]]),
        "fixed": top,
        "empty": top & False,
    }
    predictor.model.maps = lambda _: {name: {3: mask} for name, mask in masks.items()}
    found = {row.map: row[1:] for row in object_coverage(predictor, samples)}
    assert "empty" not in found
    assert found["follows"] == pytest.approx((4, 2, 1, 0.5, 0, 0.75))
    # The differences are 0 and 0.5, and t at one degree of freedom is 12.706.
    assert found["fixed"] == pytest.approx((4, 2, 0.75, 0.5, 12.706 / 4, 0.75), 1e-4)


def test_a_zoomed_models_maps_are_measured_in_its_window(checkpoint, tmp_path):
    predictor = Predictor(checkpoint)
    predictor.preprocessing["resize_size"] = 64
    samples = [white_box(tmp_path / f"{k}.png", (200, 0, 100, 300)) for k in "ab"]
    top_right = torch.tensor([[0.5, 0, 1, 0.5]] * 2)
    left = torch.tensor([[True, False] * 2] * 2)
    predictor.model.backbone.windows = lambda _: top_right
    predictor.model.maps = lambda _: {"left": {3: left}}

    found = object_coverage(predictor, samples)[0]

    assert (found.map, found.on_object, found.chance) == ("left", 1, 0.5)


def test_the_command_reports_each_mask_by_stage(command, trained, tmp_path):
    models = [trained / name / "last.ckpt" for name in ("SFINet", "HERBS")]
    options = {"ckpt_path": models, "out": tmp_path / "maps"}
    said = command("heatmap", **options, **{"data.root": fakes.cub(tmp_path / "cub")})
    rows = read_csv(tmp_path / "maps" / "on-object.csv")
    found = {(row["model"], row["map"], row["stage"]): row for row in rows}
    for key in (("SFINet", "dropped_as_noise", "1"), ("HERBS", "selected", "4")):
        assert found[key]["photos"] == "6" and key[1] in said
        # 30 × 24 of 48 × 40 pixels; the crop keeps 64 of 85 along each side.
        assert float(found[key]["chance"]) == pytest.approx(
            0.375 * (85 / 64) ** 2, 1e-3
        )
    no_boxes = fakes.class_folders(tmp_path / "folders")
    said = command("heatmap", code=2, **options, **{"data.root": no_boxes})
    assert "no test photos with boxes" in said
