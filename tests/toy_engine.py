"""An engine that trains in milliseconds, to test sweeps apart from the networks.

Its runs are real processes that write real run folders. `--model.skill` is the share
of photos that a run gets right, and `--model.fault` makes it fail.
"""

import errno
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import time

from fgvc_lightning.ablation.engine import Cost
from fgvc_lightning.errors import DivergedError, require
from fgvc_lightning.files import write_csv, write_text
from fgvc_lightning.runs import PREDICTION_COLUMNS, RunFolder

PHOTOS = 200
COMMON = {"backbone": "toy", "skill": 0.7, "fault": "", "pause": 0.0, "tag": ""}


def resolve(args, base, size, shared_files):
    given = dict(arg.removeprefix("--").split("=", 1) for arg in args)
    model = given.pop("model", "Toy")
    config = {
        "preset": given.pop("preset", "paper" if "data.root" in given else "demo"),
        "recipe": base,
        "seed_everything": 0,
        "model": {**COMMON, **({"depth": 1} if model == "Toy" else {})},
        "data": {"root": None, "dataset": None, "image_size": 8, "val_fraction": 0.2},
        "trainer": {"max_epochs": 2, "devices": 1},
        "tracking": {"group": None},
    }
    for key, text in given.items():
        section, _, name = key.partition(".")
        require(name in config.get(section, ()), f"unknown option --{key}")
        usual = config[section][name]
        config[section][name] = text if usual is None else type(usual)(text)
    return {**config, "model": {"class_path": model, "init_args": config["model"]}}


def forget_data():
    pass


def run_id(config):
    parts = [config[key] for key in ("model", "data", "seed_everything")]
    text = json.dumps([*parts, config["trainer"]["max_epochs"]])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def choose_size(configs, threads, earlier):
    return {}


def check(config, out):
    require(config["model"]["init_args"]["skill"] <= 1, "skill must be at most 1")


def find_benchmark(root, kind):
    return root / kind if (root / kind).is_dir() else None


def process_count(config):
    return config["trainer"]["devices"]


def gpu_count(config):
    return int(os.environ.get("TOY_GPUS", "0"))


def photo_counts(config):
    return {"train": 1, "val": int(config["data"]["val_fraction"] > 0), "test": PHOTOS}


def footprint(config):
    return 10**6 * config["model"]["init_args"].get("depth", 0), 2.5


def measure(config, threads):
    return Cost(60, 10**6, int(os.environ.get("TOY_MEMORY", "1000")))


def train(config, folder, test, threads):
    run, model = RunFolder(folder), config["model"]["init_args"]
    rank = os.environ["LOCAL_RANK"]
    # One write, or the lines of two ranks could interleave.
    os.write(1, f"rank {rank} on {os.environ.get('CUDA_VISIBLE_DEVICES')}\n".encode())
    if model["fault"] == "hang" and not (folder.parent / "go").exists():
        child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        write_text(folder / f"hanging-{rank}", "")
        child.wait()
    if rank != "0":
        return
    if model["fault"] == "crowded" and not (folder / "tried").exists():
        write_text(folder / "tried", "")
        raise MemoryError
    for epoch in range(len(run.read_history()), config["trainer"]["max_epochs"]):
        time.sleep(model["pause"])
        rows = [(done, model["skill"]) for done in range(epoch + 1)]
        write_csv(run.history, ("epoch", "val/top1"), rows)
        _fail(model["fault"])
        write_text(run.checkpoint, "weights")
    metrics = {"val/top1": model["skill"]} if config["data"]["val_fraction"] else {}
    metrics["train/loss"] = 1 - model["skill"]
    if test:
        luck = random.Random(run_id(config))
        right = [luck.random() < model["skill"] for _ in range(PHOTOS)]
        write_run(folder, right, config, metrics)
        os.write(1, b"finished\n")
    else:
        run.write_result({"config": config, "metric": "top1", "metrics": metrics})


def write_run(folder, right, config=None, metrics=(), fingerprint="photos"):
    """A tested run that was right on the photos where `right` is true."""
    run = RunFolder(folder)
    rows = [(f"{i}.jpg", "a", "a" if hit else "b", 1) for i, hit in enumerate(right)]
    write_csv(run.predictions, PREDICTION_COLUMNS, rows)
    run.write_result(
        {
            "config": config or {"seed_everything": 0},
            "metric": "top1",
            "metrics": {**dict(metrics), "test/top1": sum(right) / len(right)},
            "classes": ["a", "b"],
            "data": {
                "kind": "toy",
                "counts": {"train": 1, "val": 1, "test": len(right)},
                "train_fingerprint": "",
                "test_fingerprint": fingerprint,
            },
        }
    )
    return folder


def _fail(fault):
    if fault == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "silent":
        os._exit(0)
    if error := {
        "nan": DivergedError("the loss is nan"),
        "memory": RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"),
        "disk": OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)),
        "bug": KeyError("surprise"),
    }.get(fault):
        raise error
