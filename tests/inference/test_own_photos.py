"""What `fast` adds for a user's own photos: unknowns, drafts and the label check."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from pytorch_lightning import Trainer

from fgvc_lightning import (
    FGVCDataModule,
    Heatmaps,
    Predictor,
    export_checkpoint,
    export_onnx,
    load_model,
)
from fgvc_lightning.backbones.adapter import Draft
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment import ready
from fgvc_lightning.files import read_csv
from fgvc_lightning.training import answers
from tests import fakes
from tests.models import QUIET_TRAINER, run

CLASSES = ("=1+1", "<b>gull", "tern")
SMALL = [
    *("--model.backbone=test_vit", "--model.pretrained=false", "--model.zoom=64"),
    *("--data.image_size=64", "--trainer.accelerator=cpu", "--data.batch_size=8"),
]
QUIET = ["--tracking.mode=disabled", "--trainer.enable_progress_bar=false"]
pytestmark = pytest.mark.usefixtures("no_report_page")


def paint(root, per_class, seed=0):
    """Each class has its colour, under blotches that no two photos share."""
    random = np.random.default_rng(seed)
    for label, name in enumerate(CLASSES):
        (root / name).mkdir(parents=True)
        for number in range(per_class):
            pixels = random.integers(0, 90, (8, 8, 3)) + 140 * np.eye(3)[label]
            photo = Image.fromarray(pixels.astype(np.uint8)).resize((80, 70))
            photo.save(root / name / f"{number}.png")
    return root


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    paint(folder / "new", 20, seed=1)
    data = f"--data.root={paint(folder / 'data', 30)}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ready, "_SMALLEST_HALVED", 64)
        run(
            "fit",
            "--model=HERBS",
            "--preset=fast",
            data,
            *SMALL,
            *QUIET,
            "--out",
            folder / "run",
        )
    return folder


@pytest.fixture
def checkpoint(folder):
    return folder / "run" / "last.ckpt"


def test_blanks_and_noise_are_unknown_and_new_photos_are_not(
    folder, checkpoint, tmp_path
):
    noise = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    for colour in ("black", "white"):
        Image.new("RGB", (50, 50), colour).save(tmp_path / f"{colour}.png")
    out = tmp_path / "out.csv"

    run(
        "predict",
        "--ckpt_path",
        checkpoint,
        "--images",
        tmp_path,
        folder / "new",
        "--out",
        out,
    )

    rows = read_csv(out)
    assert list(rows[0]) == [
        "path",
        "predicted",
        "confidence",
        "familiarity",
        "unknown",
    ]
    assert [row["unknown"] for row in rows[:3]] == ["true"] * 3
    assert sum(row["unknown"] == "false" for row in rows[3:]) >= 52
    scores = [float(row["familiarity"]) for row in rows]
    assert max(scores[:3]) < min(scores[3:])
    typical = rows[scores.index(max(scores))]["path"]
    sheets = Heatmaps(checkpoint).sheets([tmp_path / "noise.png", Path(typical)], None)
    assert ["may be neither" in s.rows[0].title for _, s in sheets] == [True, False]


def test_shared_files_give_the_same_familiarity(folder, checkpoint, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    predictor = Predictor(checkpoint, precision="32")
    expected = list(predictor.predict(folder / "new" / "tern"))
    export_checkpoint(checkpoint, tmp_path / "m.ckpt")
    export_onnx(tmp_path / "m.ckpt", tmp_path / "m.onnx")

    shared, own = (Predictor(path) for path in (tmp_path / "m.ckpt", checkpoint))
    assert list(shared.predict(folder / "new")) == list(own.predict(folder / "new"))
    assert str(folder).encode() not in (tmp_path / "m.ckpt").read_bytes()
    tested = ("--ckpt_path", tmp_path / "m.ckpt", "--data.root", folder / "new")
    run("test", *tested, code=2)  # It would scatter its results beside the file.
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    images = torch.stack([predictor.pixels(found.path) for found in expected])
    (found,) = session.run(["familiarity"], {"images": images.numpy()})
    assert found == pytest.approx([each.familiarity for each in expected], abs=0.01)
    stored = session.get_modelmeta().custom_metadata_map
    assert json.loads(stored["unknown_below"]) == predictor.threshold


def test_pictures_in_memory_predict_as_their_files(folder, checkpoint):
    predictor, path = Predictor(checkpoint), folder / "new" / "tern" / "3.png"
    image = Image.open(path)
    array = np.asarray(image)
    turned, exif = image.rotate(90, expand=True), Image.Exif()
    exif[0x0112] = 6
    turned.info["exif"] = exif.tobytes()
    (expected,) = predictor.predict(path)

    for picture in (
        *(image, image.convert("RGBA"), turned, array, array / 255, array[None]),
        *(torch.tensor(array).permute(2, 0, 1), [[array]]),
    ):
        assert list(predictor.predict(picture)) == [replace(expected, path=None)]
    assert turned.size == (70, 80)
    assert len(list(predictor.predict([array[..., 0], path, array[..., :1]]))) == 3
    for wrong, words in (
        (array.astype(float), "from 0 to 1"),
        (array.astype(int), "uint8"),
        (array[..., :2], "got .70, 80, 2."),
        (array[:0], "got .0, 80, 3."),
        ([3], "not int"),
        (path.read_bytes(), "not bytes"),
    ):
        with pytest.raises(UserError, match=words):
            list(predictor.predict(wrong))


def test_only_close_calls_go_on_to_a_dearer_pass(folder, checkpoint, monkeypatch):
    monkeypatch.setattr(answers, "HAS_BFLOAT16", False)
    predictor = Predictor(checkpoint)
    model = predictor.model.requires_grad_(False)
    images = torch.stack(list(map(predictor.pixels, sorted(folder.glob("new/*/1*")))))
    exact = answers.one_pass(model, images)
    with model.backbone.drafting(Draft(half_size=True)):
        small = answers.one_pass(model, images)
    leads = -(small.heads["output"] / model.calibration).topk(2).values.diff()[:, 0]
    monkeypatch.setattr(answers, "_HALF_SIZE_LEAD", float(leads.quantile(0.32)))
    model.record["familiarity"]["threshold"] = small.familiarity.quantile(0.32)
    clear = leads > answers._HALF_SIZE_LEAD
    clear &= small.familiarity > predictor.threshold
    lost = model.record["drafts"]["half_size"]

    found = answers.answers(model, images)

    assert 0 < clear.sum() < len(clear)
    assert not torch.allclose(small.features, exact.features, atol=0.01)
    assert lost == pytest.approx(
        float((exact.familiarity - small.familiarity).median()), rel=0.2
    )
    familiar = (small.familiarity + lost).where(clear, exact.familiarity)
    torch.testing.assert_close(found.familiarity, familiar, atol=1e-3, rtol=0)
    for name, logits in found.heads.items():
        expected = small.heads[name].where(clear[:, None], exact.heads[name])
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("precision", ["auto", "32"])
def test_predict_repeats_test_at_any_batch_size(
    checkpoint, folder, precision, tmp_path
):
    exact = ["--trainer.precision=32"] if precision == "32" else []
    run("test", "--ckpt_path", checkpoint, "--out", tmp_path, *QUIET, *exact)

    rows = read_csv(tmp_path / "predictions.csv")
    protocol = json.loads((tmp_path / "result.json").read_text())["protocol"]
    assert ("drafts" in protocol) == (precision == "auto")
    predictor = Predictor(checkpoint, precision=precision)
    for size in (1, 5):
        paths = [folder / "data" / row["path"] for row in rows]
        found = list(predictor.predict(paths, batch_size=size))
        assert [each.predicted for each in found] == [row["predicted"] for row in rows]
        assert [each.confidence for each in found] == pytest.approx(
            [float(row["confidence"]) for row in rows], abs=1e-5
        )


@pytest.mark.parametrize("held_out", [0, 0.3])
def test_a_trained_backbone_needs_validation_photos(folder, held_out, tmp_path, capsys):
    run(
        *("fit", "--model=Baseline", "--preset=demo", f"--data.root={folder / 'data'}"),
        *(
            "--model.backbone=tiny_resnet",
            "--data.image_size=32",
            "--model.weight_averaging=0.9",
        ),
        *(
            f"--data.val_fraction={held_out}",
            "--trainer.precision=32",
            *QUIET,
            "--out",
            tmp_path / "run",
        ),
    )
    checkpoint, out = tmp_path / "run" / "last.ckpt", tmp_path / "out.csv"
    run("predict", "--ckpt_path", checkpoint, "--images", folder / "new", "--out", out)

    flags = [row["unknown"] for row in read_csv(out)]
    assert ("cannot tell unknown" in capsys.readouterr().err) == (not held_out)
    if not held_out:
        assert set(flags) == {""}
        return
    assert flags.count("false") >= 45
    predictor = Predictor(checkpoint)  # Its examples are of the averaged weights.
    examples = predictor.model.record["examples"]
    pixels = predictor.pixels(examples["files"][0])[None]
    features = answers.one_pass(predictor.model, pixels).features[0]
    torch.testing.assert_close(features.bfloat16(), examples["features"][0])


def test_more_training_forgets_what_described_the_old_weights(folder, checkpoint):
    model = load_model(checkpoint)
    data = FGVCDataModule(str(folder / "data"), image_size=64)
    Trainer(max_steps=1, **QUIET_TRAINER).fit(model, data)

    assert model.record.keys().isdisjoint({"familiarity", "examples", "drafts"})


def test_the_label_check_finds_moved_photos_and_changes_nothing(tmp_path, capsys):
    data, out = paint(tmp_path / "data", 20), tmp_path / "out"
    (data / "tern" / "0.png").rename(data / "=1+1" / "moved.png")
    # Copies must not vouch for each other.
    (data / "=1+1" / "1.png").rename(data / "<b>gull" / "twin.png")
    shutil.copy(data / "<b>gull" / "twin.png", data / "<b>gull" / "twin2.png")
    (data / "tern" / "broken.png").write_bytes(b"no photo")
    fakes.photo(data / "lone" / "only.png", 0)
    before = {path: path.read_bytes() for path in data.rglob("*.*")}

    run("data", "check", data, "--labels", "--out", out, *SMALL, code=1)

    rows = read_csv(out / "suspect-labels.csv")
    assert list(rows[0]) == ["path", "label", "suggested", "score"]
    assert {tuple(row.values())[:3] for row in rows if float(row["score"]) > 0.5} == {
        ("=1+1/moved.png", "=1+1", "tern"),
        ("<b>gull/twin.png", "<b>gull", "=1+1"),
        ("<b>gull/twin2.png", "<b>gull", "=1+1"),
    }
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert "too few other photos (1): lone/only.png" in capsys.readouterr().out
    page = (out / "suspect-labels.html").read_text()
    assert "Labelled &lt;b&gt;gull, but may be =1+1" in page
    assert page.split("<section>")[1].count("<img") == 7
    assert {path: path.read_bytes() for path in data.rglob("*.*")} == before
