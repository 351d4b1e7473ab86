import json
import os
import shutil
from itertools import count, islice
from pathlib import Path

import pytest
import torch

from fgvc_lightning import Predictor
from fgvc_lightning.errors import UserError
from fgvc_lightning.files import read_csv
from fgvc_lightning.runs import RunFolder


def test_a_checkpoint_alone_repeats_the_test(command, run, trained, tmp_path):
    alone, out = shutil.copy(run / "last.ckpt", tmp_path), tmp_path / "out.csv"
    command("predict", ckpt_path=alone, images=trained / "test", out=out)
    found = {str(Path(r["path"]).relative_to(trained)): r for r in read_csv(out)}
    expected = {row["path"]: row for row in RunFolder(run).read_predictions()}
    assert found.keys() == expected.keys()
    for path, row in found.items():
        assert list(row) == [
            "path",
            "predicted",
            "confidence",
            "familiarity",
            "unknown",
        ]
        assert row["predicted"] == expected[path]["predicted"]
        confidence = float(expected[path]["confidence"])
        assert float(row["confidence"]) == pytest.approx(confidence, abs=5e-6)


def test_confidences_are_calibrated_or_said_not_to_be(
    command, checkpoint, edited, photos
):
    metrics = json.loads((checkpoint.parent / "result.json").read_text())["metrics"]
    assert metrics["test/ece"] != metrics["test/ece_uncalibrated"]
    assert "calibrated" not in command("predict", ckpt_path=checkpoint, images=photos)
    raw = edited(lambda content: content["state_dict"]["calibration"].fill_(1))
    assert "not calibrated" in command("predict", ckpt_path=raw, images=photos)


def test_top_k_stops_at_the_classes_and_names_stay_text(
    command, checkpoint, photos, tmp_path
):
    out = tmp_path / "out.csv"
    command("predict", ckpt_path=checkpoint, images=photos, out=out, top_k=9)
    row = list(read_csv(out)[0].values())[:-2]
    assert sorted(row[1::2]) == sorted(Predictor(checkpoint).class_names)
    shares = list(map(float, row[2::2]))
    assert shares == sorted(shares, reverse=True)
    assert sum(shares) == pytest.approx(1, abs=1e-5)
    assert ",'=1+1," in out.read_text()


def test_an_unreadable_photo_is_named_and_the_rest_written(
    command, checkpoint, photos, tmp_path
):
    (photos / "2.jpg").write_bytes((photos / "2.jpg").read_bytes()[:300])
    (photos / "notes.txt").write_text("not a photo")
    (photos / "4.jpg").rename(photos / os.fsdecode(b"4\xff.JPG"))
    options = {"ckpt_path": checkpoint, "images": photos, "batch_size": 2, "code": 1}
    said = command("predict", out=tmp_path / "out.csv", **options)
    assert f"cannot read {photos / '2.jpg'}" in said and "notes.txt" in said
    names = [Path(row["path"]).name[0] for row in read_csv(tmp_path / "out.csv")]
    assert names == ["0", "1", "3", "4"]
    assert command("predict", **options).count("%") == 4
    with pytest.raises(UserError, match=r"2\.jpg"):
        list(Predictor(checkpoint).predict(photos))


def test_an_earlier_table_outlives_a_failure(command, checkpoint, photos, tmp_path):
    options = {"ckpt_path": checkpoint, "images": photos / "0.jpg"}
    for _ in range(2):
        command("predict", out=tmp_path / "out.csv", **options)
    (photos / "0.jpg").write_bytes(b"")
    command("predict", out=tmp_path / "out.csv", code=2, **options)
    assert len(read_csv(tmp_path / "out.csv")) == 1


def test_an_endless_stream_is_read_only_a_little_ahead(checkpoint, photos):
    taken = count()
    endless = (photos / f"{number % 5}.jpg" for number in taken)
    first = list(islice(Predictor(checkpoint).predict(endless, batch_size=4), 20))
    assert [p.path.stem for p in first] == list("01234" * 4)
    assert next(taken) <= 20 + 3 * 4


def test_mixed_precision_is_close_but_not_the_same(run, photos):
    exact, mixed = (
        Predictor(run / "last.ckpt", precision=p) for p in (32, "bf16-mixed")
    )
    images = torch.stack([exact.pixels(path) for path in photos.iterdir()])
    difference = (exact.probabilities(images) - mixed.probabilities(images)).abs()
    assert 0 < difference.mean() < 0.05


def test_a_checkpoint_without_preprocessing_gets_the_papers(edited):
    bare = edited(lambda content: content["fgvc"].pop("preprocessing"))
    sizes = {"image_size": 64, "resize_size": 85, "crop_bottom": 0, "decoder": 2}
    assert Predictor(bare).preprocessing == sizes


def test_bad_input_is_named(command, checkpoint, edited, photos, tmp_path):
    (tmp_path / "empty").mkdir()
    diverged = edited(lambda c: c["state_dict"]["backbone.mean"].fill_(torch.nan))
    for change, message in (
        ({"images": tmp_path / "absent"}, "absent does not exist"),
        ({"images": tmp_path / "empty"}, "no photos in"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"ckpt_path": diverged}, "not finite"),
    ):
        options = {"ckpt_path": checkpoint, "images": photos, **change}
        assert message in command("predict", code=2, **options)
