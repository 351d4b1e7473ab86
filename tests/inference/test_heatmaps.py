import io
import shutil
import warnings

import pytest
import torch
from matplotlib.text import Text
from PIL import Image

from fgvc_lightning import Heatmaps, Predictor
from fgvc_lightning.inference import heatmaps
from fgvc_lightning.inference.lettering import text_kwargs
from fgvc_lightning.inference.overlays import explain, overlay, sample_overlays


def texts(figure):
    return [t.get_text() for t in figure.findobj(Text) if t.get_text()]


def test_a_checkpoint_alone_draws(command, run, photos, tmp_path):
    alone = shutil.copy(run / "last.ckpt", tmp_path)
    heights = []
    for name, options in {"reasons": {}, "maps": {"maps": "all"}}.items():
        out = tmp_path / name
        command("heatmap", ckpt_path=alone, images=photos / "0.jpg", out=out, **options)
        with Image.open(out / "0.jpg.png") as figure:
            assert len(figure.getcolors(1 << 24)) > 1000
            heights.append(figure.height)
    assert (heights[1] > heights[0]) == (run.name != "Baseline")  # A row a stage.


@pytest.mark.parametrize(
    ("method", "headings"),
    [
        (
            "SFINet",
            {"Rival 3", "Ambiguity", "Dropped as ambiguous", "Dropped as noise"},
        ),
        ("HERBS", {"Selected"}),
    ],
)
def test_each_map_and_stage_has_its_place(trained, photos, method, headings):
    checkpoint, photo = trained / method / "last.ckpt", photos / "0.jpg"
    shown = texts(Heatmaps(checkpoint, stage="all").figure(photo))
    assert {*headings, "Class map", "Grad-CAM", "Stage 1", "Stage 4"} <= set(shown)
    assert "Grad-CAM" not in texts(Heatmaps(checkpoint, stage=1).figure(photo))
    (best,) = Predictor(checkpoint).predict(photo)
    assert any(f"0.jpg\n{best.confidence:.0%} {best.predicted}" in t for t in shown)


def test_rivals_are_named(checkpoint, photos):
    heatmaps = Heatmaps(checkpoint, maps=["rival_1", "rival_2", "rival_3"])
    (predictor,), photo = heatmaps.predictors, photos / "0.jpg"
    model = predictor.model
    logits = model.head.filters[3].classifier(
        model.backbone(predictor.pixels(photo)[None])[3]
    )
    rivals = [model.class_names[i] for i in logits[0].mean(0).topk(3).indices]
    assert texts(heatmaps.figure(photo))[5:8] == rivals


def test_models_stand_side_by_side(command, trained, photos, tmp_path):
    models = [trained / name / "last.ckpt" for name in ("Baseline", "SFINet")]
    figure = Heatmaps(models, maps=["grad_cam", "ambiguity"]).figure(photos)
    headings = ["Photo", "Baseline\nGrad-CAM", "SFINet\nGrad-CAM", "SFINet\nAmbiguity"]
    assert texts(figure)[:4] == headings
    assert len(figure.axes[0].images) == 5 * 4 + 1  # The last is the colour scale.
    command("heatmap", ckpt_path=models, images=photos, out=tmp_path / "all.pdf")
    assert (tmp_path / "all.pdf").read_bytes().startswith(b"%PDF")


def test_each_readable_photo_gets_its_own_figure(command, trained, photos, tmp_path):
    (photos / "deeper").mkdir()
    (photos / "1.jpg").rename(photos / "0.png")
    (photos / "2.jpg").rename(photos / "deeper" / "0.jpg")
    (photos / "3.jpg").write_bytes(b"")
    (photos / "4.jpg").rename(photos / "$x^{.jpg")
    out, model = tmp_path / "maps", trained / "Baseline" / "last.ckpt"
    assert "3.jpg" in command(
        "heatmap", ckpt_path=model, images=photos, out=out, code=1
    )
    written = {str(path.relative_to(out)) for path in out.rglob("*.png")}
    assert written == {"0.jpg.png", "0.png.png", "deeper/0.jpg.png", "$x^{.jpg.png"}


def test_bad_choices_are_named(command, checkpoint, photos, tmp_path, monkeypatch):
    monkeypatch.setattr(heatmaps, "MAX_PANELS", 20)
    options = {"ckpt_path": checkpoint, "images": photos, "out": tmp_path / "all.png"}
    for change, message in (
        ({"maps": "selected"}, "no map selected, only class_map"),
        ({"stage": 5}, "no stage 5, only 1, 2, 3, 4"),
        ({"labels": ["a", "b"]}, "1 checkpoints but 2 labels"),
        ({"maps": "all"}, "at most 20 panels"),
    ):
        assert message in command("heatmap", code=2, **options, **change)


def test_names_are_drawn_as_text_in_any_script(checkpoint, photos):
    # DejaVu Sans lacks the third. No font has the last two.
    labels = [
        "$\\frac{a$",
        "чайка",
        "\N{MATHEMATICAL BOLD CAPITAL A}",
        "\U000e0fff\udcff",
    ]
    maps = Heatmaps([checkpoint] * 4, labels=labels, maps=["grad_cam"])
    figure = maps.figure(photos / "0.jpg")
    with warnings.catch_warnings(action="error"):  # A missing glyph warns.
        figure.savefig(io.BytesIO(), format="png")
    shown = [text.split("\n")[0] for text in texts(figure)[1:5]]
    assert shown == [*labels[:3], "\\U000e0fff\\udcff"]
    assert len(text_kwargs(labels[2])["fontfamily"]) == 2


def test_grad_cam_of_a_linear_head_is_its_class_map(trained, photos):
    """With mean pooling the two are equal, less the bias (Selvaraju et al., 3.1)."""
    predictor = Predictor(trained / "Baseline" / "last.ckpt")
    model = predictor.model.requires_grad_(False)
    images = torch.stack([predictor.pixels(path) for path in photos.iterdir()])
    probabilities, maps, *_ = explain(model, images)
    torch.testing.assert_close(probabilities, predictor.probabilities(images))
    bias = model.head.bias[probabilities.argmax(-1), None, None]
    expected = (maps["class_map"][3] - bias).relu() / model.backbone.shapes[3].tokens
    assert expected.any()
    torch.testing.assert_close(maps["grad_cam"][3], expected)


def test_overlays_leave_training_alone(run, photos):
    predictor = Predictor(run / "last.ckpt")
    model, images = predictor.model.train(), predictor.pixels(photos / "0.jpg")[None]
    before = {key: value.clone() for key, value in model.state_dict().items()}
    random = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        painted = sample_overlays(model, images.clone())
    assert painted["grad_cam"].shape == images.shape
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.head.training and torch.equal(torch.get_rng_state(), random)
    assert all(parameter.grad is None for parameter in model.parameters())


def test_a_token_is_painted_where_it_lies():
    images = torch.full((1, 3, 8, 8), 100, dtype=torch.uint8)
    top_right = torch.tensor([[[False, True], [False, False]]])
    changed = (overlay(images, top_right) != images).any(1)[0]
    assert changed[:4, 4:].all() and changed.sum() == 16
    red, _, blue = overlay(images, top_right.float())[0].int()
    assert red[0, 7] > blue[0, 7] and red[7, 0] < blue[7, 0]


def test_a_zoomed_models_maps_are_painted_on_its_window(checkpoint):
    model = Predictor(checkpoint).model
    images = torch.zeros(1, 3, 64, 64, dtype=torch.uint8)
    images[..., :32, 32:] = 200
    model.backbone.windows = lambda _: torch.tensor([[0.6, 0.1, 0.9, 0.4]])
    model.maps = lambda _: {"nothing": {3: torch.zeros(1, 4, dtype=torch.bool)}}

    assert (sample_overlays(model, images)["nothing"] == 200).all()
