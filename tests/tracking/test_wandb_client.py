"""Whatever happens to W&B, its caller goes on, and the data arrives if it can."""

import subprocess
import sys

import psutil
import pytest
import wandb

from fgvc_lightning.cli.main import main
from fgvc_lightning.tracking import wandb_client
from fgvc_lightning.tracking.wandb_client import Tracking, WandbClient, stored_id
from tests.sweeping import wait_until
from tests.wandb_files import read_parts, serve

server = pytest.fixture(serve, name="server")


def log(folder, mode, values, then=lambda run: None):
    run = WandbClient(folder, Tracking(mode))
    for value in values:
        run.send(lambda run, value=value: run.log({"x": value}))
    run.send(then)
    run.close()
    return run


def uploaded(server, folder):
    return [row["x"] for _, row in sorted(server.history[stored_id(folder)].items())]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def services(pid=None):
    children = filter(is_alive, psutil.Process(pid).children())
    return [child for child in children if child.name() == "wandb-core"]


def test_offline_is_silent_even_with_a_key(server, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("WANDB_MODE", "online")
    log(tmp_path, "offline", [1, 2])
    assert [row["x"] for row in read_parts(tmp_path)[0].rows] == [1, 2]
    assert (server.requests, services(), capfd.readouterr()) == ([], [], ("", ""))


def test_online_continues_its_run_and_leaves_nothing_to_sync(server, tmp_path, capfd):
    log(tmp_path, "online", [1, 2])
    log(tmp_path, "online", [3])
    assert uploaded(server, tmp_path) == [1, 2, 3]
    assert main(["sync", str(tmp_path)]) == 0
    assert "0 runs" in capfd.readouterr().out


def test_sync_delivers_what_failures_held_back(server, tmp_path, monkeypatch, capfd):
    folders = [tmp_path / name for name in ("no key", "down", "goes down", "crash")]
    with monkeypatch.context() as patch:
        patch.delenv("WANDB_API_KEY")
        log(folders[0], "online", [1, 2])
    assert "no API key" in capfd.readouterr().err
    with monkeypatch.context() as patch:
        patch.setattr(wandb_client, "PATIENCE_SECONDS", 3)
        server.down = True
        log(folders[1], "online", [1, 2])
        server.down = False
        log(folders[2], "online", [1, 2], lambda _: setattr(server, "down", True))
        server.down = False
    assert capfd.readouterr().err.count("fgvc sync") == 2
    assert log(folders[3], "offline", [], lambda _: services()[0].kill()).failed
    log(folders[3], "offline", [1, 2])

    assert main(["sync", str(tmp_path)]) == 0
    assert [uploaded(server, folder) for folder in folders] == [[1, 2]] * 4


def test_a_frozen_service_is_given_up_and_ended(tmp_path, monkeypatch, capfd):
    def freeze(_):
        services()[0].suspend()
        frozen.append(True)

    frozen, run = [], WandbClient(tmp_path, Tracking())
    run.send(freeze)
    wait_until(lambda: frozen)
    monkeypatch.setattr(wandb_client, "PATIENCE_SECONDS", 0.5)
    run.close()
    assert "does not answer" in capfd.readouterr().err
    wait_until(lambda: not services() and not run._thread.is_alive())


def test_a_killed_run_leaves_no_service_and_is_continued(server, tmp_path):
    code = (
        "import pathlib, sys; from fgvc_lightning.tracking.wandb_client import *;"
        "mirror = WandbClient(pathlib.Path(sys.argv[1]), Tracking());"
        "mirror.send(lambda run: print(run.log({'x': 1}), run.summary['x'], flush=1));"
        "sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code, tmp_path], **pipes) as process:
        assert process.stdout.readline() == b"None 1\n"
        (service,) = services(process.pid)
        process.kill()
    wait_until(lambda: not is_alive(service))
    log(tmp_path, "offline", [2])
    assert main(["sync", str(tmp_path)]) == 0
    assert uploaded(server, tmp_path)[-1] == 2
    assert list(server.runs) == [stored_id(tmp_path)]


@pytest.mark.usefixtures("server")
def test_the_callers_own_run_stays_open(tmp_path):
    with wandb.init(dir=tmp_path, mode="offline") as own:
        log(tmp_path / "ours", "offline", [1])
        own.log({"x": 2})
    wandb.teardown()
    parts = read_parts(tmp_path / "ours") + read_parts(tmp_path)
    assert [[row["x"] for row in part.rows] for part in parts] == [[1], [2]]
