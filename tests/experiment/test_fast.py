"""The `fast` preset: its choice of size, the probe, and the shared backbone pass."""

import pytest
import torch

from fgvc_lightning import FGVCDataModule, load_model
from fgvc_lightning.ablation.plan import Earlier, Plan
from fgvc_lightning.ablation.spec import Spec
from fgvc_lightning.backbones.adapter import Backbone
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment import engine, sizing
from fgvc_lightning.experiment.folder import write_config
from fgvc_lightning.experiment.resolve import resolve
from fgvc_lightning.runs import RunFolder
from fgvc_lightning.training import classifier
from fgvc_lightning.training.callbacks import device_tuning
from tests.models import QUICK, run

FAST = ["--preset=fast", "--trainer.accelerator=cpu", "--data.generated_per_class=8"]
TINY = [*FAST, *QUICK, "--model.backbone=test_vit", "--model.pretrained=false"]
TINY += ["--model.zoom=32"]


pytestmark = pytest.mark.usefixtures("no_report_page")


def chosen(*arguments):
    config = resolve(["--model=SFINet", *FAST, "--trainer.precision=32", *arguments])
    name = config["model"]["init_args"]["backbone"]
    zoom = config["model"]["init_args"]["zoom"]
    return name.split("_")[1], zoom or config["data"]["image_size"]


def fit(out, model, *arguments):
    run("fit", "--model", model, *TINY, "--out", out, *arguments)
    return RunFolder(out)


def test_more_time_or_a_faster_machine_gives_a_larger_model(monkeypatch, capsys):
    monkeypatch.setattr(sizing, "_usable_rate", lambda *_: 12.0)
    assert chosen() == ("base", 336)
    assert chosen("--minutes=4.5") == ("base", 224)
    assert chosen("--minutes", "1.1") == ("small", 168)
    assert chosen("--data.cache=false") == ("base", 168)  # A pass in every epoch.
    assert chosen("--model.freeze_backbone=false") == ("small", 168)
    assert not capsys.readouterr().err

    assert chosen("--minutes=0.1") == ("small", 112)
    assert "even the smallest model needs about 0.6 minutes" in capsys.readouterr().err

    monkeypatch.setattr(sizing, "_usable_rate", lambda *_: 10_000.0)
    assert chosen() == ("large", 448)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets the matrix rate that the next command will measure."""
    monkeypatch.setenv("FGVC_CACHE_DIR", str(tmp_path / "cache"))

    def measures(rate):
        sizing._best_rate.cache_clear()
        monkeypatch.setattr(sizing, "matrix_rate", lambda *_: rate)

    yield measures
    sizing._best_rate.cache_clear()


def test_one_slow_measurement_costs_no_later_run(machine):
    sizes = []
    for rate in (1, 10_000, 1):
        machine(rate)
        sizes.append(chosen())

    assert sizes == [("small", 112), ("large", 448), ("large", 448)]


def test_a_resumed_run_keeps_its_size_on_a_faster_machine(machine, tmp_path, capsys):
    machine(1)
    folder = RunFolder(tmp_path / "run")
    write_config(folder, resolve(["--model=SFINet", *FAST]))
    folder.checkpoint.touch()
    machine(10_000)

    for minutes, size in ((10, "small"), (9, "large")):
        options = (f"--minutes={minutes}", "--out", folder.path, "--print_config")
        run("fit", "--model=SFINet", *FAST, *options)
        assert f"backbone: vit_{size}" in capsys.readouterr().out


def sizes_of_sweep(folder, axis, threads=1):
    options = dict(word[2:].split("=") for word in FAST) | {"trainer.precision": "32"}
    spec = Spec(base="sfinet", axes={"axis": axis}, seeds=[0])
    earlier = Earlier.read(folder / "sweep")
    plan = Plan(spec, folder / "sweep", options, engine, "", threads, earlier)
    configs = [each.config for each in plan.runs]
    sizes = {
        (c["model"]["init_args"]["backbone"], c["data"]["image_size"]) for c in configs
    }
    return plan, sizes


@pytest.mark.parametrize(
    "axis",
    [
        {"key": "data.augment", "values": [False, True]},
        {"key": "model.freeze_backbone", "values": [True, False]},
        {"choices": {"zoom": {}, "none": {"model.zoom": 0}}},
        {"choices": {"usual": {}, "other crop": {"data.resize_size": 256}}},
    ],
    ids=str,
)
def test_the_cells_of_a_sweep_have_one_size(machine, axis, tmp_path):
    machine(40)

    assert len(sizes_of_sweep(tmp_path, axis)[1]) == 1


def test_a_sweep_is_sized_for_its_threads_and_only_once(machine, tmp_path):
    axis = {"key": "model.k", "values": [2, 3]}
    machine(10)
    plan, alone = sizes_of_sweep(tmp_path, axis)
    assert sizes_of_sweep(tmp_path, axis, threads=16)[1] != alone

    plan.manifest.write(plan.folder)
    machine(10_000)
    assert sizes_of_sweep(tmp_path, axis)[1] == alone


def test_turning_the_zoom_off_keeps_the_backbone(machine):
    machine(10_000)

    assert chosen("--model.zoom=0") == ("large", 672)
    assert chosen("--model.zoom=112") == ("large", 112)


def test_a_named_backbone_or_size_is_kept():
    assert chosen("--data.image_size=70") == ("small", 70)
    assert chosen("--model.backbone", "vit_tiny_patch16_224") == ("tiny", 224)
    assert chosen("--model.zoom=168")[1] == 168


@pytest.mark.parametrize(
    "arguments",
    [
        *([f"--minutes={value}"] for value in ("0", "-1", "nan", "inf", "two")),
        ["--minutes=2", "--preset=demo"],
        ["--minutes=2", "--data.image_size=70"],
    ],
    ids=str,
)
def test_minutes_that_cannot_apply_are_refused(arguments):
    with pytest.raises(UserError, match="--minutes"):
        chosen(*arguments)


@pytest.mark.parametrize("model", ["Baseline", "SFINet", "HERBS"])
def test_the_store_changes_no_result_and_spares_the_backbone(
    model, tmp_path, monkeypatch
):
    plain = fit(tmp_path / "plain", model, "--data.cache=false")
    fit(tmp_path / "first", model, "--model.lr=1e-3")
    monkeypatch.delattr(Backbone, "_grids")

    shared = fit(tmp_path / "shared", model)

    torch.testing.assert_close(
        *(load_model(each.checkpoint).state_dict() for each in (shared, plain)),
        atol=1e-4,
        rtol=1e-4,
    )
    assert "from a linear probe" in shared.read_result()["protocol"]["training"]


def test_without_validation_photos_each_method_is_as_sure_as_the_probe(tmp_path):
    still = ["--model.lr=1e-9", "--data.generated_per_class=20"]
    models = [
        load_model(fit(tmp_path / name, name, *still).checkpoint)
        for name in ("Baseline", "HERBS")
    ]
    data = FGVCDataModule(image_size=32, generated_per_class=20)
    images = next(iter(data.test_dataloader())).images

    probe, herbs = (model.probabilities(images) for model in models)

    assert models[1].calibration > 3 * models[0].calibration != 3
    torch.testing.assert_close(herbs, probe, atol=0.05, rtol=0)


def test_a_resumed_run_keeps_what_it_has_learnt_since_the_probe(tmp_path, monkeypatch):
    whole = fit(tmp_path / "whole", "HERBS")
    start = classifier.Classifier.on_train_epoch_start

    def interrupt_second_epoch(model):
        if model.current_epoch:
            raise OSError("cut off")
        start(model)

    with monkeypatch.context() as patch:
        patch.setattr(
            classifier.Classifier, "on_train_epoch_start", interrupt_second_epoch
        )
        run("fit", "--model=HERBS", *TINY, "--out", tmp_path / "cut", code=1)
    resumed = fit(tmp_path / "cut", "HERBS")

    torch.testing.assert_close(
        *(load_model(each.checkpoint).state_dict() for each in (resumed, whole))
    )


def test_two_processes_fit_the_same_probe_as_one(tmp_path, fgvc):
    alone = fit(tmp_path / "one", "Baseline")

    two = RunFolder(tmp_path / "two")
    fgvc("fit", "--model=Baseline", *TINY, "--trainer.devices=2", "--out", two.path)

    torch.testing.assert_close(
        *(load_model(each.checkpoint).state_dict() for each in (two, alone)),
        atol=1e-3,
        rtol=1e-3,
    )


@pytest.mark.parametrize(("free", "expected"), [(10**5, True), (10**12, False)])
def test_activations_are_recomputed_where_they_would_not_fit(
    free, expected, tmp_path, monkeypatch
):
    calls = []
    monkeypatch.setattr(device_tuning, "free_bytes", lambda *_: free)
    monkeypatch.setattr(Backbone, "recompute_activations", lambda _: calls.append(1))

    fit(tmp_path, "Baseline", "--model.freeze_backbone=false")

    assert bool(calls) == expected
