"""A test score never includes a photo that training used."""

import shutil
from itertools import product
from random import Random

import pytest
from PIL import Image
from pytorch_lightning import Trainer

from fgvc_lightning import Baseline, FGVCDataModule
from fgvc_lightning.files import read_csv
from fgvc_lightning.report.details import Details
from fgvc_lightning.runs import RunFolder
from tests import fakes
from tests.experiment.runs import QUIET, fit, score, tag
from tests.models import run

pytestmark = pytest.mark.usefixtures("no_report_page")


def held_out(folder):
    rows = [row for row in read_csv(folder.split) if row["split"] == "test"]
    return {"/".join(row["path"].split("/")[-2:]) for row in rows}


def scored(folder):
    return {row["path"] for row in folder.read_predictions()}


def resave(photos):
    for path in photos.rglob("*.jpg"):
        Image.open(path).resize((96, 80)).save(path, quality=70)


def cut_a_third(photos):
    for path in photos.rglob("*.jpg"):
        Image.open(path).crop((8, 0, 40, 40)).save(path)


def rename(photos):
    for path in list(photos.rglob("*.jpg")):
        path.rename(path.with_stem(path.stem + "x"))


@pytest.fixture
def photos(tmp_path):
    return fakes.class_folders(tmp_path / "photos", per_class=10)


@pytest.mark.parametrize(
    ("changes", "moved"),
    [
        ([tag], False),
        ([tag], True),
        ([cut_a_third], False),
        ([cut_a_third], True),
        ([resave], True),
        ([resave, rename], False),
        ([tag, rename], True),
    ],
    ids=range(7),
)
def test_changed_files_leave_the_runs_own_test_photos(photos, changes, moved, tmp_path):
    folder = fit(tmp_path / "run", "--data.root", photos)
    for change in changes:
        change(photos)

    score(
        folder, *(["--data.root", photos.rename(tmp_path / "moved")] if moved else [])
    )

    assert {name.replace("x", "") for name in scored(folder)} == held_out(folder)


def test_new_photos_move_neither_held_out_split(photos, tmp_path, capsys):
    folder = fit(tmp_path / "run", "--data.root", photos)
    for n in range(10):
        fakes.photo(photos / "auk" / f"new{n}.jpg", 100 + n)

    score(folder)
    run("validate", "--ckpt_path", folder.checkpoint, *QUIET, "--out", tmp_path / "v")

    assert scored(folder) == held_out(folder)
    assert "has changed since training" in capsys.readouterr().err
    assert RunFolder(tmp_path / "v").read_result()["metrics"][
        "val/loss"
    ] == pytest.approx(folder.read_result()["metrics"]["val/loss"])


def test_other_photos_with_the_same_names_are_all_scored(photos, tmp_path):
    folder = fit(tmp_path / "run", "--data.root", photos)
    for n, path in enumerate(photos.rglob("*.jpg")):
        fakes.photo(tmp_path / "other" / path.relative_to(photos), 100 + n)

    score(folder, "--data.root", tmp_path / "other")

    assert len(scored(folder)) == 30


@pytest.mark.parametrize("table", ["t.csv", "more.csv"])
def test_new_rows_of_a_training_group_are_not_scored(photos, table, tmp_path):
    def rows():
        files = sorted(photos.glob("*/*.jpg"))
        return {
            f"{p.parent.name}/{p.name}": (
                p.parent.name,
                f"{p.parent.name}{int(p.stem) % 5}",
            )
            for p in files
        }

    def write(name):
        lines = [",".join((path, *rest)) for path, rest in rows().items()]
        return fakes.write_lines(photos / name, ["path,label,group", *lines])

    folder = fit(tmp_path / "run", "--data.root", write("t.csv"))
    for n in range(10, 15):
        fakes.photo(photos / "auk" / f"{n}.jpg", 100 + n)

    score(folder, "--data.root", write(table))

    assert held_out(folder) <= scored(folder)
    assert {rows()[name] for name in scored(folder)} == {
        rows()[name] for name in held_out(folder)
    }


@pytest.fixture
def leaky(tmp_path):
    root = fakes.class_folders(tmp_path / "leaky", splits=("train", "test"))
    shutil.copy(root / "train/auk/0.jpg", root / "test/auk/copy.jpg")
    Image.open(root / "train/gull/1.jpg").resize((60, 50)).save(
        root / "test/tern/b.png"
    )
    return root


def test_copies_in_a_given_test_split_are_left_out_and_counted(leaky, tmp_path):
    folder = fit(tmp_path / "run", "--data.root", leaky)

    score(folder)

    result = folder.read_result()
    assert len(scored(folder)) == result["data"]["counts"]["test"] == 18
    assert result["data"]["test_left_out"] == 2
    assert "Left out of the score" in Details(folder, result).verdict()


def test_a_sweep_leaves_them_out_and_says_so(leaky, tmp_path, fgvc):
    tiny = ["--preset=demo", "--model.backbone=tiny_resnet", "--data.image_size=32"]
    tiny += ["--model.k=2", "--data.batch_size=8", "--seeds=1", *QUIET]

    done = fgvc("sweep", "k", *tiny, "--data.root", leaky, "--out", tmp_path / "out")

    printed = " ".join(done.stdout.split())
    assert "18 test photos" in printed and "training used: 2." in printed


def test_a_test_split_of_nothing_but_copies_is_refused(photos, tmp_path, capsys):
    for split in ("train", "test"):
        shutil.copytree(photos, tmp_path / "twice" / split)

    score(fit(tmp_path / "run", "--data.root", tmp_path / "twice"), code=2)

    assert "no test photos that training has not used" in capsys.readouterr().err


def test_a_benchmark_keeps_its_split_and_states_the_count(tmp_path):
    root = fakes.cub(tmp_path / "cub")
    images = root / "images" / fakes.BIRDS[0]
    shutil.copy(images / "1.jpg", images / "5.jpg")
    folder = fit(tmp_path / "run", "--data.root", root)

    score(folder)

    assert len(scored(folder)) == 6
    assert folder.read_result()["data"]["test_copies_kept"] == 1


def test_a_plain_trainer_scores_no_training_photo_either(photos, tmp_path):
    data = FGVCDataModule(photos, image_size=32, batch_size=8)
    model = Baseline(3, backbone="tiny_resnet", image_size=32)
    trainer = Trainer(
        max_epochs=1, default_root_dir=tmp_path, accelerator="cpu", logger=False
    )
    trainer.fit(model, data)
    checkpoint = trainer.checkpoint_callback.best_model_path
    own = {sample.name for sample in data.samples("test")}

    everything = FGVCDataModule(photos, image_size=32, batch_size=8, test_fraction=1)
    trainer.test(model, everything)
    run(
        "test",
        "--ckpt_path",
        checkpoint,
        *QUIET,
        "--data.root",
        photos,
        "--out",
        tmp_path / "t",
    )

    assert {sample.name for sample in everything.samples("test")} == own
    assert scored(RunFolder(tmp_path / "t")) == own


def test_distinct_photos_on_shared_backdrops_are_all_scored(tmp_path):
    luck = Random(0)
    for split, name, n in product(
        ("train", "test"), ("auk", "gull", "tern"), range(12)
    ):
        scene = fakes.picture(n % 4, size=(240, 180))
        bird = fakes.picture(luck.getrandbits(30), size=(20, 16))
        scene.paste(bird, (luck.randrange(200), luck.randrange(160)))
        (tmp_path / split / name).mkdir(parents=True, exist_ok=True)
        scene.save(tmp_path / split / name / f"{n}.jpg")
    data = FGVCDataModule(tmp_path, image_size=32)

    data.setup("test")

    assert len(data.samples("test")) == 36
