"""What `make gpu-check` runs. FGVC_TEST_DEVICE=cpu rehearses it without a GPU."""

import math
import os

import pytest
import torch

from fgvc_lightning import HERBS, Baseline, Predictor, SFINet, load_model
from fgvc_lightning.data.datamodule import FGVCDataModule
from fgvc_lightning.experiment.sizing import matrix_rate
from fgvc_lightning.files import read_csv
from fgvc_lightning.runs import RunFolder
from tests.models import (
    QUICK,
    assert_same_step,
    photos,
    shaken,
    small,
    with_fast_kernels,
)

DEVICE = os.environ.get("FGVC_TEST_DEVICE", "cuda")
CARDS = torch.cuda.device_count() if DEVICE == "cuda" else 2
pytestmark = pytest.mark.skipif(not CARDS, reason="there is no CUDA GPU")

OPTIONS = [*QUICK, f"--trainer.accelerator={DEVICE}"]
HALVES = {"16-mixed": torch.float16, "bf16-mixed": torch.bfloat16}
BACKBONES = [("tiny_resnet", 64), ("swin_narrow", 112), ("test_vit", 80)]


@pytest.fixture(params=HALVES)
def precision(request):
    old_card = DEVICE == "cuda" and torch.cuda.get_device_capability()[0] < 8
    if old_card and request.param == "bf16-mixed":
        pytest.skip("this GPU has no bfloat16")
    return request.param


@pytest.fixture
def exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "0")


def on_device(model):
    return with_fast_kernels(model).to(DEVICE)


def fit(fgvc, out, model, *arguments):
    fgvc("fit", "--model", model, *OPTIONS, *arguments, "--out", out)
    return RunFolder(out)


@pytest.mark.parametrize("method", [Baseline, SFINet, HERBS])
@pytest.mark.parametrize(("backbone", "size"), BACKBONES)
def test_a_step_equals_the_plain_one_on_the_cpu(
    method, backbone, size, exact_convolutions
):
    plain = shaken(small(method, backbone, size)).eval()

    assert_same_step(on_device(plain), plain, *photos(3, size), tolerance=2e-3)


@pytest.mark.parametrize("method", [SFINet, HERBS])
@pytest.mark.parametrize("temperature", [256, 0.5])
def test_16_bit_losses_are_close_to_float32(method, temperature, precision):
    model = on_device(shaken(small(method, "swin_narrow", 100)).eval())
    model.temperature = temperature
    images, labels = (tensor.to(DEVICE) for tensor in photos(4, 100))

    full = model.loss_terms(model.backbone(images), labels)
    with torch.autocast(DEVICE, HALVES[precision]):
        mixed = model.loss_terms(model.backbone(images), labels)

    torch.testing.assert_close(mixed, full, rtol=0.05, atol=1e-6)


def test_swins_16_bit_step_is_close_to_float32(precision):
    plain = shaken(small(Baseline, "swin_narrow", 224)).eval()

    assert_same_step(
        on_device(plain), plain, *photos(3, 224), tolerance=0.05, half=HALVES[precision]
    )


def test_compiled_blocks_give_the_plain_step(exact_convolutions):
    plain = shaken(small(Baseline, "swin_narrow", 64)).eval()
    fast = on_device(plain)

    fast.backbone.compile_blocks()

    assert_same_step(fast, plain, *photos(2), tolerance=2e-3)


def test_a_mixed_precision_run_predicts_as_it_tests(fgvc, tmp_path, precision):
    run = fit(fgvc, tmp_path, "HERBS", f"--trainer.precision={precision}")
    fgvc("test", "--ckpt_path", run.checkpoint, f"--trainer.accelerator={DEVICE}")

    data = FGVCDataModule(**run.read_result()["config"]["data"])
    files = [sample.file for sample in data.samples("test")]
    found = Predictor(run.checkpoint, device=DEVICE).predict(files)

    assert math.isfinite(run.read_history()[-1]["train/loss"])
    assert [p.predicted for p in found] == [
        r["predicted"] for r in run.read_predictions()
    ]


@pytest.mark.parametrize("method", ["SFINet", "HERBS"])
def test_the_papers_recipes_train_with_default_settings(
    fgvc, tmp_path, method, precision
):
    options = ["--preset=paper", "--model.pretrained=false", "--trainer.max_epochs=1"]
    options += ["--data.generated_per_class=8", f"--trainer.precision={precision}"]
    if DEVICE == "cpu":  # Swin-L would take a rehearsal many minutes.
        options += [
            "--model.backbone=tiny_resnet",
            "--data.image_size=64",
            "--model.width=16",
        ]

    fgvc("fit", "--model", method, *options, "--out", tmp_path)
    fgvc("test", "--ckpt_path", tmp_path / "last.ckpt")

    metrics = RunFolder(tmp_path).read_result()["metrics"]
    assert math.isfinite(metrics["train/loss"] + metrics["test/loss"])


def test_the_stored_stages_train_the_same_head(fgvc, tmp_path):
    frozen = ["--preset=fast", "--model.backbone=test_vit", "--model.pretrained=false"]
    frozen += ["--model.zoom=48"]

    runs = (
        fit(fgvc, tmp_path / cache, "Baseline", *frozen, f"--data.cache={cache}")
        for cache in ("true", "false")
    )

    heads = (load_model(run.checkpoint).head.state_dict() for run in runs)
    torch.testing.assert_close(*heads, atol=1e-2, rtol=1e-2)
    assert matrix_rate(DEVICE, "32") > 1


def test_a_sweep_fills_its_table(fgvc, tmp_path):
    fgvc("sweep", "k", "--seeds=1", *OPTIONS, "--out", tmp_path)

    assert [row["status"] for row in read_csv(tmp_path / "k/table.csv")] == ["done"] * 4


@pytest.mark.skipif(CARDS < 2, reason="NCCL needs two GPUs")
def test_two_devices_train_as_one(fgvc, tmp_path, exact_convolutions):
    sgd = ["--model.optimizer=sgd", "--trainer.max_epochs=1"]

    runs = (
        fit(fgvc, tmp_path / n, "Baseline", *sgd, f"--trainer.devices={n}")
        for n in "12"
    )

    weights = (dict(load_model(run.checkpoint).named_parameters()) for run in runs)
    torch.testing.assert_close(*weights, atol=1e-3, rtol=1e-2)
