"""Faults that show only on a GPU or a cluster, caught without either."""

import errno
import fcntl
import os
import socket
from typing import get_args

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from fgvc_lightning import HERBS, Baseline, SFINet
from fgvc_lightning.backbones import devices
from fgvc_lightning.backbones.kernels import use_fast_kernels
from fgvc_lightning.errors import UserError
from fgvc_lightning.experiment import callbacks, hardware
from fgvc_lightning.methods.herbs.network import StructureName
from fgvc_lightning.training.checkpoint import AtomicCheckpointIO
from tests.experiment.runs import fit
from tests.models import photos, small
from tests.sweeping import SKILLS, run, write_spec

MODELS = [
    (Baseline, {}),
    *((SFINet, {"noise_score": score}) for score in ("mean", "max", "random")),
    *((SFINet, {"as_printed": True}), (SFINet, {"use_sir": False})),
    *((HERBS, {"structure": name}) for name in get_args(StructureName)),
    (HERBS, {"selector": "random", "probe": True, "resampling": "interpolate"}),
]


@pytest.mark.skipif(
    torch.__version__ < "2.14", reason="its fake CUDA may need a driver"
)
@pytest.mark.parametrize(("method", "settings"), MODELS, ids=str)
def test_every_tensor_of_a_forward_pass_is_on_the_gpu(method, settings):
    model = small(method, "swin_narrow", 64, **settings).requires_grad_(False)
    use_fast_kernels(model)
    with FakeTensorMode():
        for layer in model.modules():
            for tensors in (layer._parameters, layer._buffers):
                for key, old in tensors.items():
                    if old is not None:
                        tensors[key] = torch.empty(
                            old.shape, dtype=old.dtype, device="cuda"
                        )
        images = torch.empty(2, 3, 64, 64, dtype=torch.uint8, device="cuda")
        labels = torch.empty(2, dtype=torch.long, device="cuda")
        torch.set_autocast_enabled("cuda", True)
        try:
            terms = model.image_losses(images, labels)
        finally:
            torch.set_autocast_enabled("cuda", False)
        logits = model.eval()(images)

    assert {(t.device.type, t.dtype) for t in (*terms.values(), logits)} == {
        ("cuda", torch.float32)
    }


@pytest.fixture
def gpu(monkeypatch):
    """Pretend to have this many GPUs of a compute capability, or an error for it."""

    def pretend(capability, count=1):
        def ask():
            if isinstance(capability, Exception):
                raise capability
            return capability

        monkeypatch.setattr(
            torch.cuda,
            "is_available",
            lambda: os.environ.get("CUDA_VISIBLE_DEVICES") != "",
        )
        monkeypatch.setattr(torch.cuda, "get_device_capability", ask)
        monkeypatch.setattr(
            torch.cuda, "device_count", lambda: count * torch.cuda.is_available()
        )
        monkeypatch.setattr(
            torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_90"]
        )

    monkeypatch.setattr(os, "environ", {**os.environ, "CUDA_VISIBLE_DEVICES": "0"})
    devices._problem.cache_clear()
    yield pretend
    devices._problem.cache_clear()


@pytest.mark.parametrize(
    ("capability", "cause"),
    [
        (RuntimeError("The NVIDIA driver on your system is too old"), "too old"),
        ((7, 0), "capability 7.0"),
    ],
)
def test_a_gpu_that_torch_cannot_use_is_named_and_the_cpu_works(
    gpu, tmp_path, capsys, capability, cause
):
    gpu(capability)

    fit(tmp_path, "--trainer.accelerator=auto", code=2)
    assert cause in capsys.readouterr().err
    assert fit(tmp_path).read_result()


@pytest.mark.parametrize(("visible", "chosen"), [(1, [0]), (4, [3])])
def test_a_task_of_srun_takes_its_own_gpu(gpu, visible, chosen):
    gpu((8, 6), visible)
    job = {"STEP_NUM_TASKS": 8, "NNODES": 2, "PROCID": 7, "LOCALID": 3, "JOB_ID": 5}
    os.environ |= {
        f"SLURM_{k}": str(v) for k, v in {**job, "NODELIST": "gpu[3-4]"}.items()
    }

    options = hardware.hardware_options({"trainer": {}}, own_ranks=False)

    assert (
        options["devices"],
        options["num_nodes"],
        options["plugins"][0].node_rank(),
    ) == (chosen, 8, 7)
    assert os.environ["MASTER_ADDR"] == "gpu3"


def test_a_large_model_is_saved_by_the_clock_and_at_the_end(tmp_path, monkeypatch):
    epochs, save = [], AtomicCheckpointIO.save_checkpoint
    monkeypatch.setattr(callbacks, "_FREE_BYTES", -1e12)
    monkeypatch.setattr(
        AtomicCheckpointIO,
        "save_checkpoint",
        lambda io, content, *args, **kwargs: (
            epochs.append(content["epoch"]),
            save(io, content, *args, **kwargs),
        ),
    )

    assert len(fit(tmp_path, "--trainer.max_epochs=3").read_history()) == 3
    assert epochs == [2]


def test_a_disk_without_locks_trains_a_run_and_refuses_a_sweep(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)

    assert fit(tmp_path / "run").read_result()
    with pytest.raises(UserError, match="has no file locks"):
        run(write_spec(tmp_path, axes=SKILLS))


def test_every_mig_slice_gets_a_run_even_if_the_trial_step_fails(
    tmp_path, monkeypatch, capsys
):
    for name, value in {
        "TOY_GPUS": "1",
        "CUDA_VISIBLE_DEVICES": "MIG-a,MIG-b,MIG-c",
        "TOY_MEMORY": "much",
    }.items():
        monkeypatch.setenv(name, value)

    run(write_spec(tmp_path, axes=SKILLS), "--dry-run")

    printed = " ".join(capsys.readouterr().out.split())
    assert "3 at a time" in printed and "a trial step failed (ValueError" in printed


def test_an_unreachable_hub_is_named_at_once(fgvc, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}",
            "HF_HUB_CACHE": str(tmp_path),
        }
        options = [
            "--model=Baseline",
            "--model.backbone=resnet18",
            "--data.generated_test_photos=0",
        ]
        done = fgvc(
            "fit", *options, "--out", tmp_path / "run", env=os.environ | hub, code=2
        )

    assert (
        "give model.weights a local file" in done.stderr
        and "Retrying" not in done.stderr
    )


def test_scoring_is_in_true_float32_and_training_is_left_alone():
    model, flags = small(Baseline), []
    model.head.register_forward_hook(
        lambda *_: flags.append(torch.backends.cudnn.allow_tf32)
    )

    model.validation_step(photos(2))
    model.training_step(photos(2), 0)

    assert flags == [False, True]
