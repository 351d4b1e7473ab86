"""The number of processes changes neither training nor its score."""

import os
import socket
import subprocess
import sys

import pytest
import torch
from pytorch_lightning import Callback

from fgvc_lightning.runs import RunFolder
from tests.models import QUICK, run

# Two steps of plain SGD, so the change in the weights is the gradients.
OPTIONS = [
    *QUICK,
    *("--model.optimizer=sgd", "--model.lr=0.01", "--model.warmup=0"),
    *("--trainer.max_epochs=1", "--trainer.limit_train_batches=4"),
    *("--trainer.accumulate_grad_batches=2", "--data.image_size=64"),
    # Odd numbers of validation and test photos.
    *("--data.generated_classes=5", "--data.generated_per_class=10"),
    "--trainer.callbacks+=tests.experiment.test_ddp.NoDropout",
]
FGVC = ["-m", "fgvc_lightning"]


class NoDropout(Callback):
    """Each process draws its own dropout mask."""

    def on_train_start(self, trainer, module):
        for layer in module.modules():
            if isinstance(layer, torch.nn.Dropout):
                layer.p = 0


def with_lightning(arguments):
    subprocess.run(
        [sys.executable, *FGVC, *arguments, "--trainer.devices=2"],
        check=True,
        timeout=300,
    )


def with_torchrun(arguments):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
    ]
    command = [
        sys.executable,
        *launcher,
        f"--master-port={free_port()}",
        *FGVC,
        *arguments,
    ]
    subprocess.run(command, check=True, timeout=300)


def with_slurm(arguments, nodes=2, tasks=2):
    """The variables that srun gives its tasks when it has no --ntasks-per-node."""
    job = {"NTASKS": tasks, "STEP_NUM_TASKS": tasks, "NNODES": nodes}
    job |= {"JOB_ID": 1, "JOB_NAME": "fit", "NODELIST": "127.0.0.1"}
    shared = {**os.environ, "MASTER_PORT": str(free_port())}
    places = [
        {"PROCID": n, "NODEID": n % nodes, "LOCALID": n // nodes} for n in range(tasks)
    ]
    started = [
        subprocess.Popen(
            [sys.executable, *FGVC, *arguments],
            env=shared | {f"SLURM_{k}": str(v) for k, v in (job | place).items()},
        )
        for place in places
    ]
    assert [task.wait(300) for task in started] == [0] * tasks


@pytest.mark.parametrize(("nodes", "devices", "processes"), [(1, 1, 2), (2, 2, 4)])
def test_srun_uses_every_task_and_device(tmp_path, nodes, devices, processes):
    options = ["--model=Baseline", *OPTIONS, f"--trainer.devices={devices}"]

    with_slurm(["fit", *options, f"--out={tmp_path}"], nodes)

    assert (
        f"on {processes} ×" in RunFolder(tmp_path).read_result()["protocol"]["training"]
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.mark.parametrize(
    ("model", "launch"),
    [("SFINet", with_lightning), ("HERBS", with_torchrun), ("Baseline", with_slurm)],
)
def test_two_processes_train_as_one(model, launch, tmp_path):
    one, two = RunFolder(tmp_path / "one"), RunFolder(tmp_path / "two")

    run("fit", "--model", model, *OPTIONS, "--out", one.path)
    launch(["fit", "--model", model, *OPTIONS, f"--out={two.path}"])

    first, second = (torch.load(r.checkpoint, weights_only=True) for r in (one, two))
    assert "2 × cpu" in two.read_result()["protocol"]["training"]
    assert first["global_step"] == second["global_step"] == 2
    gradients = [c["optimizer_states"][0]["state"] for c in (first, second)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)
    for checkpoint in (first, second):
        checkpoint["state_dict"] = {
            k: v for k, v in checkpoint["state_dict"].items() if "num_batches" not in k
        }
    torch.testing.assert_close(
        first["state_dict"], second["state_dict"], rtol=1e-3, atol=1e-5
    )
    assert (
        one.read_result()["metrics"]["val/top1"]
        == two.read_result()["metrics"]["val/top1"]
    )


def test_two_processes_score_each_photo_once(tmp_path):
    one, two = RunFolder(tmp_path / "one"), RunFolder(tmp_path / "two")
    run("fit", "--model=HERBS", *OPTIONS, "--out", one.path)
    test = ["test", f"--ckpt_path={one.checkpoint}", "--tracking.mode=disabled"]

    run(*test)
    with_lightning([*test, f"--out={two.path}"])

    photos = [[[*row.values()][:3] for row in r.read_predictions()] for r in (one, two)]
    assert len(photos[0]) == 25
    assert photos[0] == photos[1]
    for key, value in two.read_result()["metrics"].items():
        assert value == pytest.approx(one.read_result()["metrics"][key], abs=1e-5)


PLAIN = """
from pytorch_lightning import Trainer
from fgvc_lightning import Baseline, FGVCDataModule

sizes = {"generated_classes": 5, "generated_per_class": 10}
data = FGVCDataModule(image_size=32, batch_size=8, **sizes)
model = Baseline(5, backbone="tiny_resnet", image_size=32)
trainer = Trainer(accelerator="cpu", devices=2, max_epochs=1, logger=False)
trainer.fit(model, data)
trainer.test(model, data)
if trainer.is_global_zero:
    open("outcome", "w").write(f"{trainer.global_step} {model.scores.indices.tolist()}")
"""


def test_a_plain_trainer_on_two_devices_sees_every_photo_once(tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN)

    subprocess.run([sys.executable, "plain.py"], cwd=tmp_path, check=True, timeout=300)

    assert (tmp_path / "outcome").read_text() == f"6 {list(range(25))}"
