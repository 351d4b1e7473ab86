"""`fgvc fit`, `validate` and `test`, through the command."""

import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest
import torch
from pytorch_lightning import Callback, Trainer

from fgvc_lightning import FGVCDataModule, Predictor, SFINet, load_model
from fgvc_lightning.files import read_csv
from fgvc_lightning.runs import RunFolder
from tests import fakes
from tests.experiment.runs import QUIET, contents, fit, score
from tests.models import QUICK, run

NAMES = ("=auk", "007", "gull, ivory", "NA", "燕鷗")


def weights(folder):
    return torch.load(folder.checkpoint, weights_only=True)["state_dict"]


pytestmark = pytest.mark.usefixtures("no_report_page")


@pytest.fixture(scope="module")
def birds(tmp_path_factory):
    root = tmp_path_factory.mktemp("birds")
    fakes.class_folders(root, NAMES, per_class=10)
    return root


@pytest.fixture(scope="module")
def _trained(birds, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("run"), "--data.root", birds)


@pytest.fixture
def trained(_trained, tmp_path):
    return RunFolder(shutil.copytree(_trained.path, tmp_path / "run"))


def test_the_saved_predictions_reproduce_the_score(trained):
    assert not trained.is_tested()

    score(trained)

    result, rows = trained.read_result(), trained.read_predictions()
    assert list(rows[0]) == ["path", "label", "predicted", "confidence"]
    assert {row["label"] for row in rows} == set(NAMES)
    right = sum(row["label"] == row["predicted"] for row in rows)
    assert result["metrics"]["test/top1"] == pytest.approx(right / 10)
    assert {"val/top1", "test/top3", "test/top5", "train/filter"} <= set(
        result["metrics"]
    )
    assert result["format"] == 1
    assert [row["epoch"] for row in trained.read_history()] == [1, 2]


def test_validate_repeats_the_score_of_fit(trained, capsys):
    run("validate", "--ckpt_path", trained.checkpoint, *QUIET)

    assert (
        f"{trained.read_result()['metrics']['val/top1']:.2%}" in capsys.readouterr().out
    )


def test_fit_never_opens_a_test_photo(tmp_path, capsys):
    fakes.class_folders(tmp_path / "data", NAMES, splits=("train", "test"))
    for path in (tmp_path / "data").glob("test/*/*"):
        path.write_text("broken")

    folder = fit(tmp_path / "run", "--data.root", tmp_path / "data")
    score(folder, code=2)

    assert ".jpg" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--model.gama1", "0.1"], "did you mean --model.gamma1"),
        (["--trainer.max_epoch", "1"], "did you mean --trainer.max_epochs"),
        (["--model.gamma1=0.3"], "may not exceed model.gamma2"),
        (["--model.gamma1=nan"], "model.gamma1"),
        (["--model.k=9"], "from 1 to the 8 classes"),
        (["--model.k=few"], "model.k"),
        (["--model.noise_score=best"], "model.noise_score"),
        (["--model=SFI"], "one of Baseline, HERBS, SFINet"),
        (["--preset=quick"], "--preset"),
        (["--data.root=nowhere"], "nowhere"),
        (["--config=nothing.yaml"], "nothing.yaml"),
        (["--trainer.devices=3"], "batch_size 8"),
        (["--trainer.max_epochs=0"], "max_epochs"),
        (["--trainer.precision=64"], "precision"),
        (["stray"], "stray"),
    ],
)
def test_bad_input_is_one_short_line_and_writes_nothing(
    arguments, cause, tmp_path, capsys
):
    fit(tmp_path / "run", *arguments, code=2)

    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert len(line) < 250
    assert not (tmp_path / "run").exists()


def test_a_broken_photo_is_named_before_training(tmp_path, capsys):
    fakes.class_folders(tmp_path / "data", NAMES, splits=("train", "test"))
    (tmp_path / "data/train/NA/cut.jpg").write_bytes(b"\xff\xd8\xff")

    fit(tmp_path / "run", "--data.root", tmp_path / "data", code=2)

    assert "cut.jpg" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("finished", [True, False])
def test_a_folder_with_another_run_is_left_alone(
    trained, birds, finished, tmp_path, capsys
):
    if not finished:
        trained.result.unlink()
    before = contents(trained.path)
    changed = shutil.copytree(birds, tmp_path / "changed")
    fakes.photo(changed / "NA/new.jpg", seed=999)

    fit(trained.path, "--data.root", birds, "--model.gamma1=0.05", code=2)
    assert "model.gamma1 is 0.1 there, 0.05 here" in capsys.readouterr().err
    fit(trained.path, "--data.root", changed, code=2)
    assert "other photos" in capsys.readouterr().err
    assert contents(trained.path) == before


def test_a_finished_run_trains_nothing_more(trained, birds):
    before = trained.checkpoint.stat().st_mtime_ns, trained.read_result()

    fit(trained.path, "--data.root", birds)
    run("fit", "--ckpt_path", trained.checkpoint)

    assert (trained.checkpoint.stat().st_mtime_ns, trained.read_result()) == before


def test_a_run_stopped_just_before_its_result_gets_that_result(trained, birds, capsys):
    expected = trained.read_result()["metrics"]
    trained.result.unlink()

    score(trained, code=2)
    assert "has not finished" in capsys.readouterr().err
    assert fit(trained.path, "--data.root", birds).read_result()["metrics"] == expected


def test_a_users_own_config_file_is_not_overwritten(tmp_path):
    (tmp_path / "config.yaml").write_text("# mine\n")

    fit(tmp_path, code=2)

    assert (tmp_path / "config.yaml").read_text() == "# mine\n"


class Interrupt(Callback):
    armed = True

    def on_train_batch_start(self, trainer, module, batch, index):
        if Interrupt.armed and (trainer.current_epoch, index) == (1, 3):
            Interrupt.armed = False
            raise OSError("the power failed")


@pytest.mark.parametrize("model", ["SFINet", "HERBS"])
def test_a_resumed_run_equals_an_undisturbed_one(model, tmp_path):
    Interrupt.armed = True
    options = (f"--trainer.callbacks+={__name__}.Interrupt", "--trainer.max_epochs=3")

    fit(tmp_path / "resumed", *options, model=model, code=1)
    resumed = fit(tmp_path / "resumed", *options, model=model)
    whole = fit(tmp_path / "whole", *options, model=model)

    torch.testing.assert_close(weights(resumed), weights(whole), rtol=0, atol=0)
    assert resumed.read_result()["metrics"] == whole.read_result()["metrics"]
    assert len(resumed.read_history()) == 3


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGTERM, -15), (signal.SIGINT, 130)]
)
def test_a_signal_ends_training_with_a_failing_code(stop, code, tmp_path):
    command = [
        sys.executable,
        "-m",
        "fgvc_lightning",
        "fit",
        "--model=Baseline",
        *QUICK,
    ]
    options = ["--trainer.max_epochs=9999", f"--out={tmp_path}"]
    # A shell may have started the tests with SIGINT ignored.
    with subprocess.Popen(
        command + options,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and not (tmp_path / "last.ckpt").exists():
            time.sleep(0.1)
        while (
            process.poll() is None
        ):  # Python drops a Ctrl-C that lands in a finaliser.
            process.send_signal(stop)
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)

    assert process.returncode == code
    assert load_model(tmp_path / "last.ckpt").num_classes == 8
    assert not (tmp_path / "result.json").exists()


def test_the_protocol_says_when_training_stopped_early(trained, tmp_path):
    early = fit(tmp_path / "early", "--trainer.max_steps=3")

    assert (
        "stopped at step 3, in epoch 1" in early.read_result()["protocol"]["training"]
    )
    assert "stopped" not in trained.read_result()["protocol"]["training"]


def test_divergence_is_reported_and_leaves_no_result(tmp_path, capsys):
    folder = fit(tmp_path, "--model.optimizer=sgd", "--model.lr=1e30", code=1)

    assert "lower model.lr" in capsys.readouterr().err
    assert folder.read_result() is None


def test_other_data_is_matched_by_name_and_never_holds_a_training_photo(
    trained, birds, tmp_path
):
    score(trained)
    first = {row["path"]: row for row in trained.read_predictions()}
    other = tmp_path / "other"
    for name in NAMES[2:4]:
        shutil.copytree(birds / name, other / name)

    score(trained, "--data.root", other, code=2)  # It would replace the first test.
    score(trained, "--data.root", other, "--out", tmp_path / "second")

    rows = RunFolder(tmp_path / "second").read_predictions()
    assert len(rows) == 4
    for row in rows:
        assert (row["label"], row["predicted"]) == tuple(first[row["path"]].values())[
            1:3
        ]


def test_classes_that_the_model_does_not_know_are_refused(trained, tmp_path, capsys):
    fakes.class_folders(tmp_path / "other", ("NA", "penguin"))

    score(trained, "--data.root", tmp_path / "other", code=2)

    assert "penguin" in capsys.readouterr().err


def test_a_users_groups_are_scored(trained, tmp_path):
    (tmp_path / "groups.csv").write_text("class,group\nNA,Odd\n007,Odd\n")

    score(trained, "--groups", tmp_path / "groups.csv")

    (row,) = read_csv(trained.path / "groups.csv")
    assert (row["group"], row["classes"], row["photos"]) == ("Odd", "2", "4")


@pytest.mark.parametrize("damage", ["cut", "foreign", "newer", "other class"])
def test_an_unusable_checkpoint_is_refused(trained, damage, capsys):
    content = torch.load(trained.checkpoint, weights_only=True)
    changes = {"newer": {"format": 2}, "other class": {"method": "subprocess.Popen"}}
    content["fgvc"] |= changes.get(damage, {})
    torch.save(
        content["state_dict"] if damage == "foreign" else content, trained.checkpoint
    )
    if damage == "cut":
        trained.checkpoint.write_bytes(trained.checkpoint.read_bytes()[:9999])

    score(trained, code=2)

    assert str(trained.checkpoint) in capsys.readouterr().err


def test_the_modules_work_with_a_plain_trainer(birds, tmp_path):
    data = FGVCDataModule(birds, image_size=32, batch_size=8, val_fraction=0.2)
    model = SFINet(data.num_classes, backbone="tiny_resnet", image_size=32, width=16)
    trainer = Trainer(
        max_epochs=1, default_root_dir=tmp_path, accelerator="cpu", logger=False
    )

    trainer.fit(model, data)
    loaded = SFINet.load_from_checkpoint(trainer.checkpoint_callback.best_model_path)

    assert loaded.class_names == data.class_names
    assert trainer.test(loaded, data) == trainer.test(model, data)


def test_fit_says_how_it_read_the_data(tmp_path, capsys):
    root = fakes.class_folders(tmp_path / "set", ("auk", "gull"))
    rows = [f"{p.relative_to(root)},{p.parent.name},x" for p in root.glob("*/*")]
    table = fakes.write_lines(root / "t.csv", ["File,Species,Notes", *rows])

    folder = fit(tmp_path / "run", "--data.root", table)

    said = capsys.readouterr().err
    assert "read as: t.csv (path `File`, label `Species`; unused: Notes)" in said
    assert "classes: auk, gull" in said
    assert folder.read_result()["settings"]["model.k"] == 2


def test_the_default_k_is_capped_and_a_chosen_one_is_not():
    options = {"backbone": "tiny_resnet", "image_size": 32}

    assert SFINet(3, **options).head.filters[0].settings.k == 3
    with pytest.raises(ValueError, match="the 3 classes, got 4"):
        SFINet(3, k=4, **options)


def test_the_papers_recipe_on_a_cpu_says_its_time_first(birds, tmp_path, capsys):
    folder = fit(tmp_path / "a", "--preset=paper", "--data.root", birds)

    said = capsys.readouterr().err
    assert said.index("--preset fast") < said.index("take about") < said.index("model:")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fgvc_lightning.experiment.run.announce_time", lambda *_: None)
        quiet = fit(tmp_path / "b", "--preset=paper", "--data.root", birds)
    torch.testing.assert_close(weights(folder), weights(quiet), rtol=0, atol=0)


@pytest.mark.parametrize(
    "option", ["check_val_every_n_epoch=2", "val_check_interval=3", "max_steps=6"]
)
def test_the_final_weights_are_validated_and_calibrated(option, tmp_path):
    length = ["--trainer.max_epochs=3", "--data.generated_per_class=10"]
    length += ["--trainer.limit_train_batches=4"]
    folder = fit(tmp_path / "run", *length, f"--trainer.{option}")

    run("validate", "--ckpt_path", folder.checkpoint, *QUIET, "--out", tmp_path / "v")

    again = RunFolder(tmp_path / "v").read_result()["metrics"]
    recorded = folder.read_result()["metrics"]
    assert {key: recorded[key] for key in again} == pytest.approx(again)


@pytest.mark.parametrize("command", ["fit", "test", "predict"])
def test_a_checkpoint_with_a_zeroed_block_is_refused(trained, birds, command, capsys):
    content = bytearray(trained.checkpoint.read_bytes())
    content[300_000:304_096] = bytes(4096)
    trained.checkpoint.write_bytes(content)

    more = ("--images", birds) if command == "predict" else ()
    run(command, "--ckpt_path", trained.checkpoint, *more, code=2)

    assert "last.ckpt is damaged" in capsys.readouterr().err


def test_a_run_without_its_checkpoint_is_not_called_trained(trained, birds, capsys):
    trained.checkpoint.unlink()

    fit(trained.path, "--data.root", birds, code=2)

    assert "last.ckpt is gone" in capsys.readouterr().err
    assert trained.result.exists()


def test_the_banner_belongs_to_aircrafts_files(tmp_path):
    root = fakes.aircraft(tmp_path / "aircraft")
    folder = fit(tmp_path / "run", "--data.root", root)
    for n, name in enumerate(("707-320", "Cessna 172")):
        fakes.photo(tmp_path / "own" / name / "0.jpg", 100 + n)
    predictor = Predictor(folder.checkpoint)

    for name, photos in (("aircraft", root / "data"), ("own", tmp_path / "own")):
        score(folder, "--data.root", photos, "--out", tmp_path / f"{name}-test")
        for row in RunFolder(tmp_path / f"{name}-test").read_predictions():
            (found,) = predictor.predict(photos / row["path"])
            assert found.confidence == pytest.approx(float(row["confidence"]), abs=1e-5)
    assert (predictor.pixels(root / "data/images/0000001.jpg")[:, -1] < 255).any()
