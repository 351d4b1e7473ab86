import pytest
import torch
import yaml

from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment.checks import check
from fgvc_lightning.experiment.identity import defining_settings, forget_data, run_id
from fgvc_lightning.experiment.resolve import resolve
from tests import fakes
from tests.models import QUICK, run


def settings(*arguments):
    config = resolve(arguments)
    return config["model"]["init_args"] | config["data"] | config["trainer"]


def test_the_default_with_data_is_the_papers_recipe():
    shared = {
        "lr": 5e-4,
        "momentum": 0.9,
        "image_size": 384,
        "val_fraction": 0,
        "optimizer": "sgd",
    }
    sfinet = {
        "batch_size": 12,
        "max_epochs": 60,
        "k": 4,
        "gamma1": 0.1,
        "noise_score": "mean",
    }
    herbs = {
        "batch_size": 8,
        "accumulate_grad_batches": 4,
        "max_epochs": 80,
        "lambda_d": 5,
    }
    released = {"weight_decay": 3e-4, "lambda_r": 1.375, "selector": "predicted_class"}

    for choice, expected in {
        "--model=SFINet": sfinet,
        "--model=herbs": herbs,
        "--recipe=herbs-released": herbs | released,
    }.items():
        assert (shared | expected).items() <= settings(choice, "--data.root=x").items()


@pytest.mark.parametrize("recipe", ["sfinet", "herbs", "herbs-released"])
@pytest.mark.parametrize(
    "data", [[], ["--data.root=x"], ["--data.root=x", "--preset=demo"]]
)
def test_the_baseline_shares_each_recipe(recipe, data):
    baseline = settings("--model=Baseline", "--recipe", recipe, *data)

    if data != ["--data.root=x"]:
        del baseline["head_lr_factor"]  # Each head has the rate that suits it.
    assert baseline.items() <= settings("--recipe", recipe, *data).items()


@pytest.mark.parametrize(("edition", "revised"), [(1, False), (2, True)])
def test_only_todays_presets_have_the_revised_heads(edition, revised):
    photos = ["--data.root=x", f"--preset_edition={edition}"]

    herbs = settings("--model=HERBS", "--preset=demo", *photos)
    sfinet = settings("--model=SFINet", "--model.use_sir=false", *photos)

    expected = ("class_layers", 20) if revised else ("head", 2)
    assert (herbs["boosted"], herbs["head_lr_factor"]) == expected
    assert sfinet["sum_stages"] is not revised


def test_the_command_line_beats_a_file_which_beats_the_preset(tmp_path):
    path = tmp_path / "my.yaml"
    path.write_text(
        "model: {class_path: SFINet, lr: 1e-4, k: 2}\ndata.image_size: 48\n"
    )

    found = settings("--model.init_args.k", "3", "--config", str(path))

    assert (found["lr"], found["k"], found["image_size"]) == (1e-4, 3, 48)


def test_a_printed_config_resolves_to_itself(tmp_path, capsys):
    run(
        "fit",
        "--recipe=herbs-released",
        "--trainer.gradient_clip_val=1",
        "--print_config",
    )
    path = tmp_path / "config.yaml"
    path.write_text(capsys.readouterr().out)

    assert resolve(["--config", str(path)]) == yaml.safe_load(path.read_text())


def test_help_for_a_model_describes_its_options(capsys):
    run("fit", "--model=SFINet", "--help")

    text = capsys.readouterr().out
    assert all(
        word in text for word in ("--model.gamma1", "--model.lr", "--data.batch_size")
    )


def test_a_runs_id_follows_settings_and_contents_but_not_places(tmp_path):
    root, weights = tmp_path / "a", tmp_path / "w.pth"
    fakes.class_folders(root, splits=("train", "test"))
    torch.save({}, weights)

    def identity(*arguments):
        forget_data()
        given = ["--model=SFINet", f"--data.root={root}", f"--model.weights={weights}"]
        return run_id(resolve([*given, *arguments]))

    first = identity()
    root, weights = root.rename(tmp_path / "b"), weights.rename(tmp_path / "v.pth")
    assert first == identity(
        "--trainer.devices=2", "--tracking.group=x", "--model.xi=3"
    )
    others = [identity("--seed_everything=1"), identity("--model.gamma1=0.100001")]
    fakes.photo(next(root.glob("test/*/*.jpg")), seed=999)
    others.append(identity())
    torch.save({"other": 1}, weights)
    assert len({first, *others, identity()}) == 5


def test_every_cell_is_checked_even_after_one_passed():
    check(resolve(["--model=SFINet", *QUICK]))

    with pytest.raises(UserError, match="8 classes, got 9"):
        check(resolve(["--model=SFINet", *QUICK, "--model.k=9"]))


def test_options_added_since_format_1_leave_its_runs_as_they_were():
    stored = {
        *("model", "seed_everything", "trainer.max_epochs", "trainer.precision"),
        *(f"model.{key}" for key in ("backbone", "pretrained", "weights", "warmup")),
        *(f"model.{key}" for key in ("freeze_backbone", "optimizer", "lr", "momentum")),
        *(f"model.{key}" for key in ("head_lr_factor", "nesterov", "weight_decay")),
        *(f"data.{key}" for key in ("image_size", "resize_size", "batch_size", "blur")),
        *(f"data.{key}" for key in ("val_fraction", "test_fraction", "split_seed")),
        *(f"data.{key}" for key in ("sharpen", "generated_classes")),
        "data.generated_per_class",
    }

    def defining(*arguments):
        return set(defining_settings(resolve(["--model=Baseline", *QUICK, *arguments])))

    assert defining() == stored
    assert defining("--model.probe=true") == stored | {"model.probe"}
