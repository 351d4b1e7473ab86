import shutil

import numpy as np
import pytest
import torch
from matplotlib.text import Text

from benchmarks import reasons as benchmark
from fgvc_lightning import Baseline, Classifier, Heatmaps, Predictor
from fgvc_lightning.backbones import adapter, zoom
from fgvc_lightning.errors import UserError
from fgvc_lightning.inference.overlays import BLUE, ORANGE, signed_overlay
from fgvc_lightning.inference.reasons import Reasons
from tests import fakes, models

RED, GREEN = (255, 0, 0), (0, 255, 0)


class Summary(Classifier):
    """A user's method that calls its backbone twice, and reads only what the zoom adds.

    All tokens share that, so the last stage cannot tell where the evidence was.
    """

    def __init__(self, num_classes, **options):
        super().__init__(num_classes, **options)
        self.head = torch.nn.Linear(self.backbone.shapes[-1].channels // 2, num_classes)

    def image_logits(self, images):
        views = (self.backbone(view)[-1] for view in (images, images.flip(3)))
        return {"output": self.head(sum(views)[:, 0].chunk(2, 1)[1])}


def texts(figure):
    return [" ".join(text.get_text().split()) for text in figure.findobj(Text)]


def scene(side, *marks):
    """Grey grain, with squares of a colour at a row and column of a 4 x 4 grid."""
    grain = torch.arange(48).view(3, 4, 4) * 37 % 120 + 60
    pixels, step = grain.byte().repeat(1, side // 4, side // 4), side // 4
    for colour, row, column in marks:
        square = pixels[:, row * step :, column * step :][:, :step, :step]
        square[:] = torch.tensor(colour).view(3, 1, 1)
    return pixels


def planted(checkpoint, method, backbone, side, **options):
    """Reasons of a model whose class 0 is a red square anywhere, and 1 a green one."""
    model, features = models.small(method, backbone, side, **options).eval(), []
    places = [(row, column) for row in range(4) for column in range(4)]
    scenes = [scene(side, (colour, *at)) for colour in (RED, GREEN) for at in places]
    with torch.no_grad():
        with model.head.register_forward_pre_hook(lambda _, x: features.extend(x)):
            model(torch.stack([*scenes, scene(side)]))
        marked, plain = features[0][:-1].unflatten(0, (2, -1)).mean(1), features[0][-1]
        # Red adds 2 to the lead of class 0 over class 1, and green takes 1 away.
        weight = (marked - plain).pinverse() @ torch.tensor([2.0, -1.0])
        model.head.weight.zero_()[0] = weight
        model.head.bias.fill_(-9)[:2] = torch.tensor([-weight @ plain, 0])
    predictor = Predictor(checkpoint, device="cpu")
    predictor.model = model
    return Reasons(predictor)


def place(scores):
    """The row and column, on the 4 x 4 grid, of the highest cell."""
    cell = np.unravel_index(scores.argmax(), scores.shape)
    return tuple(int(4 * index // len(scores)) for index in cell)


@pytest.mark.parametrize(
    ("method", "backbone", "side", "options"),
    [
        (Baseline, "tiny_resnet", 256, {}),
        (Baseline, "swin_narrow", 224, {"freeze_backbone": True}),
        (Baseline, "test_vit", 128, {"recompute": True}),
        (Baseline, "test_vit", 128, {"zoom": 128, "freeze_backbone": True}),
        (Summary, "test_vit", 128, {"zoom": 96, "freeze_backbone": True}),
    ],
)
def test_planted_evidence_is_found(
    checkpoint, monkeypatch, method, backbone, side, options
):
    for module in (adapter, zoom):  # Untrained, it would keep the whole photo.
        monkeypatch.setattr(
            module,
            "find_windows",
            lambda model, images, find=module.find_windows: (
                0 * find(model, images) + torch.tensor([0.25, 0, 1, 0.75])
            ),
        )
    reasons = planted(checkpoint, method, backbone, side, **options)
    pixels = scene(side, (RED, 0, 2), (GREEN, 2, 1))

    with torch.inference_mode():
        reason = reasons(pixels.clone())

    assert reason.labels == [0, 1]
    scores = benchmark.cell_scores(reason.evidence, reason.window)
    assert (place(scores), place(-scores)) == ((0, 2), (2, 1))
    random, anywhere = np.random.default_rng(0), np.ones(scores.shape, bool)
    falls = [benchmark.falls(reasons, pixels, anywhere, random) for _ in range(3)]
    top, scattered, bottom = (
        np.mean([fall[name] for fall in falls])
        for name in (benchmark.TOP, "scattered", benchmark.BOTTOM)
    )
    assert top > 2 * abs(scattered) and bottom < 0


def test_a_linear_heads_evidence_adds_up_to_its_lead_over_a_blank(trained, photos):
    predictor = Predictor(trained / "Baseline" / "last.ckpt")
    reasons, pixels = Reasons(predictor), predictor.pixels(photos / "0.jpg")
    reason = reasons(pixels)
    logits = predictor.model(torch.stack([pixels, reasons.grey.expand_as(pixels)]))
    lead, blank = logits[:, reason.labels[0]] - logits[:, reason.labels[1]]
    assert float(reason.evidence.sum()) == pytest.approx(float(lead - blank), rel=0.01)


def test_the_title_asks_about_predicts_two_classes(run, photos):
    checkpoint, photo = run / "last.ckpt", photos / "0.jpg"
    (found,) = Predictor(checkpoint).predict(photo, top_k=2)
    (first, high), (second, low) = found.top.items()
    shown = texts(Heatmaps(checkpoint).figure(photo))
    assert f"Why {first} ({high:.0%}) and not {second} ({low:.0%})?" in shown
    assert "0.jpg" in shown and "Grad-CAM" not in shown


def test_each_model_gets_a_row(trained, photos):
    both = [trained / name / "last.ckpt" for name in ("Baseline", "HERBS")]
    shown = texts(Heatmaps(both).figure(photos))
    assert [t for t in shown if t in ("Baseline", "HERBS")] == ["Baseline", "HERBS"] * 5


def test_a_diverged_model_is_named(edited, photos):
    def spoil(content):
        content["state_dict"]["head.sir.classifier.bias"].fill_(torch.nan)

    with pytest.raises(UserError, match=r"edited\.ckpt gives scores that are not"):
        Heatmaps(edited(spoil)).figure(photos)


@pytest.mark.usefixtures("no_report_page")
def test_similar_training_photos_are_shown_while_they_exist(tmp_path):
    data = fakes.class_folders(tmp_path / "data", splits=("train", "test"))
    models.run(
        *("fit", "--model=Baseline", "--preset=fast", *models.QUICK),
        *("--model.backbone=test_vit", "--model.pretrained=false", "--model.zoom=32"),
        *(f"--data.root={data}", f"--out={tmp_path / 'run'}"),
    )
    photo = shutil.copy(data / "train" / "gull" / "4.jpg", tmp_path / "new.jpg")

    def panels():
        heatmaps = Heatmaps(tmp_path / "run" / "last.ckpt")
        ((_, sheet),) = heatmaps.sheets([photo])
        return sheet.rows[0].panels[2:]

    similar = panels()
    assert similar[0].caption == "Training photo of\ngull\n4.jpg"
    frames = [tuple(panel.pixels[:, 0, 0].tolist()) for panel in similar]
    assert frames == [ORANGE, ORANGE, BLUE, BLUE]
    assert "gull" not in similar[2].caption
    (data / "train" / "gull" / "4.jpg").write_bytes(b"damaged")
    assert similar[0].caption not in [panel.caption for panel in panels()]
    shutil.rmtree(data)
    assert not panels()


def test_each_sign_has_its_colour_and_no_evidence_has_none():
    pixels = torch.full((3, 8, 8), 100, dtype=torch.uint8)
    red, _, blue = signed_overlay(pixels, torch.tensor([[0, 1.0], [-1, 0]])).int()
    assert red[0, 7] > blue[0, 7] and red[7, 0] < blue[7, 0] and red[0, 0] == blue[0, 0]
    assert len(signed_overlay(pixels, torch.zeros(2, 2)).unique()) == 1


def test_the_blob_control_keeps_shapes_and_stays_on_the_object():
    mask, inside = np.zeros((2, 20, 20), bool)
    mask[:5, :6] = mask[9, :10] = inside[8:, 4:] = True
    moved = benchmark.moved(mask, inside, np.random.default_rng(0))
    assert moved.sum() == 40 and inside[moved].all() and moved.sum(1).max() >= 10
