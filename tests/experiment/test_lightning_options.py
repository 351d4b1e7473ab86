"""What Lightning's users type, the field's usual options, and --init_from."""

import json
import shutil

import pytest
import torch
from pytorch_lightning import LightningDataModule
from torch.utils.data import DataLoader, random_split
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

from fgvc_lightning import load_model
from fgvc_lightning.files import read_csv
from fgvc_lightning.runs import RunFolder
from tests import fakes
from tests.experiment.runs import QUIET, fit, score
from tests.models import run

pytestmark = pytest.mark.usefixtures("no_report_page")
CALLBACKS = "pytorch_lightning.callbacks"


def option(name, class_path, **init_args):
    return f"--{name}={json.dumps({'class_path': class_path, 'init_args': init_args})}"


class Birds(LightningDataModule):
    def __init__(self, folder: str, batch_size: int = 4):
        super().__init__()
        self.folder, self.batch_size = folder, batch_size

    def setup(self, stage):
        steps = v2.Compose([v2.Resize((32, 32)), v2.PILToTensor()])
        self.parts = random_split(ImageFolder(self.folder, steps), [0.5, 0.25, 0.25])

    def train_dataloader(self):
        return DataLoader(self.parts[0], self.batch_size, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.parts[1], self.batch_size)

    def test_dataloader(self):
        return DataLoader(self.parts[2], self.batch_size)


def test_a_users_data_module_fits_tests_and_sweeps_on_one_split(tmp_path, capsys):
    photos, data = fakes.class_folders(tmp_path / "photos"), f"--data={__name__}.Birds"
    options = [data, f"--data.init_args.folder={photos}", "--preset=demo", *QUIET]
    options += ["--model.backbone=tiny_resnet", "--trainer.max_epochs=1"]
    folder = RunFolder(tmp_path / "run")

    run(
        "fit",
        "--model.class_path=SFINet",
        *options,
        "--seed_everything=3",
        "--out",
        folder.path,
    )
    score(folder, code=2)
    assert f"add --data {__name__}.Birds" in capsys.readouterr().err
    score(folder, data)
    run("sweep", "k", *options, "--model.k=2", "--seeds=1", "--out", tmp_path / "swept")

    assert folder.read_result()["classes"] == ImageFolder(photos).classes
    (swept,) = (tmp_path / "swept").glob("runs/*/predictions.csv")
    paths = [row["path"] for row in folder.read_predictions()]
    assert paths == [row["path"] for row in read_csv(swept)]
    assert all(row["path"].startswith(row["label"]) for row in read_csv(swept))


def test_an_optimizer_and_a_scheduler_run_and_are_recorded(tmp_path, capsys):
    chosen = ["--optimizer=RMSprop", "--optimizer.lr=0.002"]
    chosen += ["--lr_scheduler=StepLR", "--lr_scheduler.step_size=1"]

    folder = fit(tmp_path / "run", *chosen, "--data.blur=0.2")

    protocol = folder.read_result()["protocol"]
    assert (
        "rmsprop at 0.002, StepLR" in protocol["training"]
        and "blur on 20%" in protocol["images"]
    )
    (state,) = torch.load(folder.checkpoint)["optimizer_states"]
    assert state["param_groups"][0]["lr"] == pytest.approx(0.002 * 0.1**2)
    run("fit", "--ckpt_path", folder.checkpoint)
    fit(folder.path, "--data.blur=0.2", code=2)
    fit(tmp_path / "both", *chosen, "--model.lr=0.1", code=2)
    assert "--model.lr would have no effect" in capsys.readouterr().err


def test_a_stock_config_with_its_own_callbacks_trains(tmp_path):
    saver = {"class_path": "ModelCheckpoint", "init_args": {"monitor": "val/top1"}}
    callbacks = [
        saver,
        {"class_path": "ModelCheckpoint"},
        {"class_path": "TQDMProgressBar"},
    ]
    config = {"seed_everything": True, "ckpt_path": None, "optimizer": None}
    config["trainer"] = {
        "callbacks": callbacks,
        "barebones": False,
        "overfit_batches": 2,
    }
    (tmp_path / "stock.yaml").write_text(json.dumps(config))

    folder = fit(
        tmp_path / "run",
        "-c",
        tmp_path / "stock.yaml",
        "--trainer.enable_progress_bar=true",
        "--tracking.mode=offline",
    )

    assert list(folder.path.glob("checkpoints/*.ckpt"))
    assert torch.load(folder.checkpoint)["global_step"] == 2 * 2


@pytest.mark.parametrize("callback", ["ModelCheckpoint", "EarlyStopping"])
def test_a_missing_monitor_gets_one_line(tmp_path, capsys, callback):
    fit(
        tmp_path,
        option("trainer.callbacks", f"{CALLBACKS}.{callback}", monitor="val_acc"),
        code=2,
    )

    last = capsys.readouterr().err.splitlines()[-1]
    assert (
        last.startswith("fgvc fit: error:") and "val_acc" in last and "val/top1" in last
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return fit(tmp_path_factory.mktemp("plain"), model="HERBS")


@pytest.mark.parametrize(
    ("argument", "recorded"),
    [
        ("--model.label_smoothing=0.1", "label_smoothing 0.1"),
        ("--trainer.gradient_clip_val=1.0", "gradient_clip_val 1.0"),
        ("--model.mixup=0.8", "mixup 0.8"),
        ("--model.cutmix=1", "cutmix 1"),
        ("--model.class_weights=[1,1,1,1,1,1,1,5]", "class_weights"),
        ("--model.layer_decay=0.5", "layer_decay 0.5"),
        ("--model.weight_averaging=0.9", "averaged weights"),
        ("--data.rand_augment=9", "RandAugment"),
        (
            option("data.transforms", "torchvision.transforms.v2.ColorJitter", hue=0.3),
            "ColorJitter",
        ),
    ],
)
def test_a_usual_option_changes_the_run_which_tests_as_it_validated(
    plain, tmp_path, capsys, argument, recorded
):
    folder = fit(tmp_path / "run", argument, model="HERBS")
    result = folder.read_result()

    assert recorded in str(result["protocol"]) and recorded not in str(
        plain.read_result()["protocol"]
    )
    assert result["metrics"]["val/loss"] != plain.read_result()["metrics"]["val/loss"]
    run(
        "validate",
        "--ckpt_path",
        folder.checkpoint,
        *QUIET,
        "--out",
        tmp_path / "again",
    )
    again = RunFolder(tmp_path / "again").read_result()["metrics"]
    for key in ("val/loss", "val/ece"):
        assert again[key] == pytest.approx(result["metrics"][key], abs=1e-4)


def test_a_normalising_transform_is_refused(tmp_path, capsys):
    steps = "torchvision.transforms.v2"
    transforms = [
        {"class_path": f"{steps}.ConvertImageDtype"},
        {
            "class_path": f"{steps}.Normalize",
            "init_args": {"mean": [0.5], "std": [0.2]},
        },
    ]
    fit(tmp_path, f"--data.transforms={json.dumps(transforms)}", code=2)
    assert "Leave out Normalize" in capsys.readouterr().err


def test_init_from_keeps_weights_by_class_name_and_never_tests_seen_photos(tmp_path):
    photos = fakes.class_folders(tmp_path / "photos")
    first = fit(
        tmp_path / "first",
        f"--data.root={photos}",
        "--data.batch_size=4",
        "--model.gamma1=0.05",
        "--model.mixup=0.5",
    )
    other = shutil.copytree(photos, tmp_path / "other")
    names = load_model(first.checkpoint).class_names
    (other / names[0]).rename(other / "zebra finch")
    second = RunFolder(tmp_path / "second")

    options = [
        f"--data.root={other}",
        "--data.split_seed=5",
        "--data.test_fraction=0.5",
        "--model.lr=1e-9",
    ]
    run("fit", "--init_from", first.path, *options, *QUIET, "--out", second.path)
    score(second)

    old, new = (load_model(folder.checkpoint) for folder in (first, second))
    assert new.class_names == [*names[1:], "zebra finch"] and new.hparams.gamma1 == 0.05
    before, after = (m.head.filters[-1].classifier.weight for m in (old, new))
    torch.testing.assert_close(after[:-1], before[1:])
    assert not torch.allclose(after[-1], before[0], atol=1e-3)
    used = {
        row["path"].removeprefix(f"{photos}/")
        for row in read_csv(first.split)
        if row["split"] != "test"
    }
    tested = {
        row["path"].replace("zebra finch", names[0])
        for row in second.read_predictions()
    }
    assert tested and not tested & used
    run("fit", "--ckpt_path", second.checkpoint)
    run(
        "fit",
        "--init_from",
        first.path,
        "--model=Baseline",
        *options,
        "--data.batch_size=4",
        *QUIET,
        "--out",
        tmp_path / "third",
    )


def test_the_printed_recipe_trains(tmp_path):
    folder = fit(tmp_path, "--recipe=sfinet-printed")

    settings = load_model(folder.checkpoint).hparams
    assert (settings.as_printed, settings.noise_score) == (True, "mean")
