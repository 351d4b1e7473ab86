import json
import os
import signal

import pytest

from benchmarks.kills import finished_trials, survivors
from fgvc_lightning.ablation.study import open_store
from fgvc_lightning.errors import UserError
from fgvc_lightning.report.summary import load_summary
from tests.sweeping import SKILLS, logs, run, start, table, wait_until, write_spec


def checkpoints(folder):
    return len(list(folder.glob("out/runs/*/last.ckpt")))


def test_only_what_is_new_trains(tmp_path):
    spec = write_spec(tmp_path, axes=SKILLS)
    assert run(spec, "--seeds", 2) == 0
    first, before = table(spec), logs(spec)
    assert [row["runs"] for row in first] == ["2", "2"]
    assert run(spec, "--seeds", 2) == 0
    assert (table(spec), logs(spec)) == (first, before)

    run(spec)  # A third seed.
    assert len(logs(spec)) == 6
    depths = {"depth": {"key": "model.depth", "values": [1, 2]}}
    run(write_spec(tmp_path, "depth", axes=depths))  # Shares its default cell.
    assert len(logs(spec)) == 9
    run(spec, "--trainer.max_epochs", 1)
    assert len(logs(spec)) == 15
    assert {log.count("finished") for log in logs(spec).values()} == {1}


def test_failed_cells_show_their_cause_and_the_others_go_on(tmp_path, capsys):
    causes = {
        "nan": "diverged: the loss is nan",
        "memory": "out of memory",
        "disk": "out of disk",
        "killed": "killed: by SIGKILL",
        "silent": "killed: with exit code 0",
        "bug": "KeyError: 'surprise'",
    }
    faults = {"fault": {"key": "model.fault", "values": [*causes, "none"]}}
    spec = write_spec(tmp_path, axes=faults, seeds=[0])
    assert run(spec, "--trainer.devices", 2, "--workers", 1) == 1
    *failed, fine = table(spec)
    assert fine["status"] == "done"
    printed = capsys.readouterr().out
    for row, cause in zip(failed, causes.values(), strict=True):
        assert row["status"].startswith(f"failed: {cause}") and cause in printed
        assert row["mean"] == ""
    attempts = sorted(log.count("rank 0") for log in logs(spec).values())
    assert attempts == [1, 1, 1, 1, 4, 4, 4]


def test_a_run_that_its_neighbours_crowded_out_is_tried_alone(tmp_path):
    spec = write_spec(tmp_path, axes=SKILLS, set={"model.fault": "crowded"}, seeds=[0])
    assert run(spec, "--workers", 2) == 0
    assert [log.count("rank 0") for log in logs(spec).values()] == [2, 2]


def test_checkpoints_stay_only_if_some_sweep_asked(tmp_path):
    spec = write_spec(tmp_path, axes=SKILLS)
    run(spec, "--seeds", 2)
    assert checkpoints(tmp_path) == 1
    run(spec, "--seeds", 3, "--keep", "all")
    assert checkpoints(tmp_path) == 3
    run(write_spec(tmp_path, "other", axes=SKILLS), "--seeds", 4, "--keep", "none")
    assert checkpoints(tmp_path) == 3


def test_a_dry_run_lists_what_is_left_and_writes_nothing(tmp_path, capsys):
    spec = write_spec(tmp_path, axes=SKILLS)
    assert run(spec, "--dry-run", "--workers", 1) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "6 to do" in printed and "about 6 min" in printed and "7 MB after" in printed
    assert not (tmp_path / "out").exists()
    run(spec, "--seeds", 2)
    capsys.readouterr()
    run(spec, "--dry-run")
    printed = capsys.readouterr().out
    assert "2 to do" in printed and "skill 0.3, seed 2" in printed


def test_a_bad_cell_stops_the_sweep_before_any_trains(tmp_path):
    axes = {"skill": {"key": "model.skill", "values": [0.5, 2]}}
    with pytest.raises(UserError, match="toy, skill 2: skill must be at most 1"):
        run(write_spec(tmp_path, axes=axes))
    assert not (tmp_path / "out").exists()


def test_trials_get_separate_gpus_and_fit_in_memory(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TOY_GPUS", "4")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    spec = write_spec(tmp_path, axes=SKILLS, seeds=[0])
    run(spec, "--trainer.devices", 2)
    ranks = {line for log in logs(spec).values() for line in log.splitlines()}
    assert ranks >= {f"rank {r} on {gpus}" for r in (0, 1) for gpus in ("4,5", "6,7")}
    with pytest.raises(UserError, match="asks for 5 GPUs, and there are 4"):
        run(spec, "--seeds", 2, "--trainer.devices", 5)
    monkeypatch.setenv("TOY_MEMORY", str(10**14))
    run(spec, "--seeds", 3, "--dry-run")
    assert "4 to train, 1 at a time" in capsys.readouterr().out


def test_four_workers_in_two_sweeps_finish_each_run_once(tmp_path, storage):
    spec = write_spec(tmp_path, "shared", axes=SKILLS, set={"model.pause": 0.1})
    options = [
        "--seeds",
        12,
        "--workers",
        2,
        *(["--storage", storage] if storage else []),
    ]
    for sweep in [start(spec, *options) for _ in range(2)]:
        output, _ = sweep.communicate()
        assert sweep.returncode == 0 and "Traceback" not in output, output
    assert [log.count("rank 0") for log in logs(spec).values()] == [1] * 24
    assert list(finished_trials(tmp_path / "out/shared", storage).values()) == [1] * 24
    written = (tmp_path / "out/shared").glob("*.*")
    assert not any(b"s3cret" in path.read_bytes() for path in written)


def test_postgres_keeps_claims_where_file_locks_do_not_reach(tmp_path, postgres):
    with open_store(tmp_path / "there/toy", postgres) as there:
        with open_store(tmp_path / "here/toy", postgres) as here:
            assert here.claims.take("run")
            assert not there.claims.take("run")
        wait_until(lambda: there.claims.take("run"))


def test_a_bad_storage_is_refused_without_its_password(tmp_path, postgres):
    spec = write_spec(tmp_path, axes=SKILLS)
    for url in ("nonsense", f"{postgres}_missing"):
        with pytest.raises(UserError, match="cannot open --storage") as refused:
            run(spec, "--storage", url)
        assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_process_and_finishes_later(tmp_path, sent):
    spec = write_spec(tmp_path, axes=SKILLS, set={"model.fault": "hang"}, seeds=[0])
    sweep = start(spec, "--workers", 2, "--trainer.devices", 2)
    wait_until(lambda: len(list(tmp_path.glob("out/runs/*/hanging-*"))) == 4)
    assert len(survivors(tmp_path)) >= 9
    (os.killpg if sent == signal.SIGINT else os.kill)(sweep.pid, sent)
    sweep.communicate()
    assert sweep.returncode != 0 and not survivors(tmp_path, patience=30)
    assert [row["status"] for row in table(spec)] == ["pending"] * 2

    (tmp_path / "out/runs/go").touch()
    assert run(spec) == 0
    assert list(finished_trials(tmp_path / "out/toy", None).values()) == [1, 1]


def test_any_folder_name_works_and_a_later_format_is_refused(tmp_path):
    folder = tmp_path / "my {results} 100%?"
    folder.mkdir()
    assert run(write_spec(folder, axes=SKILLS, seeds=[0])) == 0
    manifest = folder / "out/toy/sweep.json"
    assert f"'{folder}/out'" in load_summary(manifest.parent).manifest.command
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match="upgrade"):
        load_summary(manifest.parent)
