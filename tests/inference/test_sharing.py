"""`fgvc export --out FILE.ckpt`."""

import json
import shutil

import pytest
import timm
import torch

from fgvc_lightning import Predictor
from fgvc_lightning.backbones.names import hub_sources
from fgvc_lightning.data.traits import key_of
from fgvc_lightning.runs import RunFolder
from tests import fakes
from tests.experiment.runs import QUIET, fit, score, tag
from tests.models import run as fgvc

pytestmark = pytest.mark.usefixtures("no_report_page")


def share(checkpoint, out, code=0):
    fgvc("export", "--ckpt_path", checkpoint, "--out", out, code=code)
    return out


def assert_same_predictions(one, other, photos):
    found, expected = (list(Predictor(file).predict(photos)) for file in (one, other))
    assert found == expected != []


@pytest.fixture(scope="module")
def owned(tmp_path_factory):
    """A run in which all that an owner can name has a secret name."""
    home = tmp_path_factory.mktemp("secret-user")
    photos = fakes.class_folders(home / "secret-photos", per_class=10)
    for file in list(photos.rglob("*.jpg")):
        file.rename(file.with_stem(f"secret-{file.stem}"))
    model = timm.create_model("tiny_resnet")
    torch.save(model.state_dict(), weights := home / "secret-weights.pth")
    options = [
        *(f"--data.root={photos}", f"--data.cache_dir={home / 'secret-cache'}"),
        *(f"--tracking.{key}=secret" for key in ("entity", "project", "name")),
        *(f"--model.weights={weights}", "--data.val_fraction=0.2"),
    ]
    first = fit(home / "secret-first", *options)
    folder = fit(home / "secret-run", *options, "--init_from", first.path)
    score(folder)
    return folder, photos


def test_the_file_names_nothing_of_its_owner(owned, tmp_path):
    folder, photos = owned
    content = torch.load(folder.checkpoint, weights_only=True)
    record = content["fgvc"]
    record |= {"familiarity": {"threshold": 0.5}, "banner_root": str(photos)}
    record |= {"examples": {"paths": ["secret.jpg"]}, "later": "secret"}
    torch.save(content, source := tmp_path / "secret.ckpt")
    seen = record["seen"]["train"]
    assert key_of("auk/secret-0") in torch.cat(
        [rows["name"] for rows in record["seen"].values()]
    )
    private = [b"secret", bytes(photos.parents[1]), b"optimizer_states", b"loops"]
    private += [seen[key][0].numpy().tobytes() for key in ("look", "name", "file")]

    shared = share(source, tmp_path / "model.ckpt")

    for part in private:
        assert part in source.read_bytes() and part not in shared.read_bytes()
    assert shared.stat().st_size < 0.6 * source.stat().st_size
    kept = torch.load(shared, weights_only=True)
    assert "callbacks" not in kept
    assert kept["fgvc"]["familiarity"] == {"threshold": 0.5}


def test_every_method_predicts_the_same_and_draws(run, photos, command, tmp_path):
    shared = share(run / "last.ckpt", tmp_path / "model.ckpt")
    again = share(shared, tmp_path / "again.ckpt")

    assert_same_predictions(again, run / "last.ckpt", photos)
    command("heatmap", ckpt_path=shared, images=photos / "0.jpg", out=tmp_path / "maps")
    assert list((tmp_path / "maps").glob("*.png"))


def test_it_exports_to_onnx(trained, tmp_path):
    shared = share(trained / "Baseline/last.ckpt", tmp_path / "model.ckpt")
    assert share(shared, tmp_path / "model.onnx").stat().st_size


def test_it_is_never_scored_on_its_training_photos(owned, tmp_path, capsys):
    folder, photos = owned
    shared = share(folder.checkpoint, tmp_path / "model.ckpt")
    tag(copy := shutil.copytree(photos, tmp_path / "photos"))
    test = ("test", "--ckpt_path", shared, *QUIET, "--out", tmp_path / "score")
    fgvc(*test, code=2)
    assert "give --data.root" in capsys.readouterr().err

    fgvc(*test, "--data.root", copy)

    found = RunFolder(tmp_path / "score").read_predictions()
    assert [(row["path"], row["predicted"]) for row in found] == [
        (row["path"], row["predicted"]) for row in folder.read_predictions()
    ]
    fgvc("compare", folder.path, tmp_path / "score", code=2)  # Tagging changed them.
    fgvc(*test[:-1], tmp_path / "same", "--data.root", photos)
    fgvc("compare", folder.path, tmp_path / "same")
    assert "A − B = +0.00" in capsys.readouterr().out

    other = share(folder.path.with_name("secret-first") / "last.ckpt", shared)
    fgvc("test", "--ckpt_path", other, *test[3:], "--data.root", copy, code=2)
    assert "other settings" in capsys.readouterr().err


def test_training_goes_on_from_it(owned, tmp_path):
    folder, photos = owned
    shared = share(folder.checkpoint, tmp_path / "model.ckpt")
    options = ("--data.root", photos, "--data.split_seed=1", "--data.test_fraction=0.6")

    later = fit(tmp_path / "later", "--init_from", shared, *options)
    score(later)

    assert "3 of 3 classes" in later.read_result()["protocol"]["started from"]
    tested, unseen = (
        {r["path"] for r in f.read_predictions()} for f in (later, folder)
    )
    assert tested and tested <= unseen


def test_a_backbone_from_a_folder_loses_its_path(photos, tmp_path):
    (home := tmp_path / "secret").mkdir()
    model = timm.create_model("test_resnet")
    torch.save(model.state_dict(), home / "pytorch_model.bin")
    settings = {
        **model.pretrained_cfg,
        "mean": [0.1, 0.2, 0.3],
        "description": "secret",
    }
    config = {"architecture": "test_resnet", "pretrained_cfg": settings}
    (home / "config.json").write_text(json.dumps(config))
    folder = fit(tmp_path / "run", f"--model.backbone=local-dir:{home}")
    shutil.rmtree(home)
    hub_sources.clear()

    shared = share(folder.checkpoint, tmp_path / "model.ckpt")

    assert b"secret" not in shared.read_bytes()
    assert_same_predictions(shared, folder.checkpoint, photos)


def test_what_cannot_be_written_safely_is_refused(edited, checkpoint, tmp_path, capsys):
    own = edited(lambda c: c["hyper_parameters"].update(lists={"a": ["/home/me/a"]}))
    (mine := tmp_path / "mine.ckpt").write_text("mine")
    for source, out, message in (
        (own, tmp_path / "model.ckpt", "model.lists"),
        (checkpoint, mine, "did not write it"),
        (checkpoint, tmp_path / "model.pt", ".onnx or .ckpt"),
    ):
        share(source, out, code=2)
        assert message in capsys.readouterr().err
    assert mine.read_text() == "mine" and not list(tmp_path.glob("model.*"))
