import json
import signal

import pytest

from fgvc_lightning.errors import UserError
from tests.sweeping import logs, run, start, table, wait_until, write_spec

SPACE = {
    "skill": {"key": "model.skill", "low": 0.1, "high": 1.1},
    "depth": {"key": "model.depth", "low": 1, "high": 3},
    "tag": {"key": "model.tag", "values": ["a", "b"]},
}


def search(folder, trials=13, space=SPACE, **settings):
    folder.mkdir(exist_ok=True)
    settings = {"trainer.max_epochs": 4, **settings}
    content = {"trials": trials, "space": space}
    return write_spec(folder, search=content, set=settings, seeds=[0, 1])


def test_a_search_prunes_and_tests_only_its_winner(tmp_path, capsys):
    spec = search(tmp_path)
    assert run(spec, "--workers", 1) == 0
    rows = table(spec)
    (winner,) = [row for row in rows if row["mean"]]
    assert winner["runs"] == "2"
    assert float(winner["skill"]) == max(float(row["skill"]) for row in rows)
    assert any(row["status"].startswith("pruned") for row in rows)
    assert len(list(tmp_path.glob("out/runs/*/predictions.csv"))) == 2
    assert len(list(tmp_path.glob("out/runs/*/last.ckpt"))) == 1
    assert "skill must be at most 1" in capsys.readouterr().out

    before = logs(spec)
    assert run(spec) == 0 and "at most 0 to do" in capsys.readouterr().out
    assert (table(spec), logs(spec)) == (rows, before)


def test_a_killed_or_extended_search_ends_as_an_undisturbed_one(tmp_path, storage):
    options = ["--workers", 1, *(["--storage", storage] if storage else [])]
    calm = search(tmp_path / "calm", **{"model.pause": 0.02})
    run(calm, "--workers", 1)
    rough = search(tmp_path / "rough", trials=8, **{"model.pause": 0.02})
    sweep = start(rough, *options)
    wait_until(lambda: len(logs(rough)) >= 3)
    sweep.send_signal(signal.SIGKILL)
    sweep.communicate()
    run(rough, *options)
    run(search(tmp_path / "rough", **{"model.pause": 0.02}), *options)
    assert table(rough) == table(calm)
    assert len({row["skill"] for row in table(rough)}) == len(table(rough))


def test_a_trial_is_not_pruned_after_its_last_epoch(tmp_path):
    spec = search(tmp_path, trials=8, **{"trainer.max_epochs": 2})
    run(spec, "--workers", 1)
    assert {row["status"] for row in table(spec)} == {"tried", "done"}


def test_workers_that_propose_the_same_run_train_it_once(tmp_path):
    spec = search(tmp_path, trials=6, space={"tag": SPACE["tag"]})
    assert run(spec, "--workers", 4, "--seeds", 1) == 0
    assert len(table(spec)) == 6
    assert sorted(log.count("rank 0") for log in logs(spec).values()) == [1, 2]


def test_other_settings_start_another_study(tmp_path):
    studies = set()
    for epochs in (1, 2):
        run(search(tmp_path, trials=1), "--trainer.max_epochs", epochs)
        studies.add(json.loads((tmp_path / "out/toy/sweep.json").read_text())["study"])
    assert len(studies) == 2


def test_a_search_whose_trials_all_fail_names_no_winner(tmp_path):
    spec = search(tmp_path, trials=2, **{"model.fault": "nan"})
    assert run(spec) == 1
    assert all(row["status"].startswith("failed: diverged") for row in table(spec))


@pytest.mark.parametrize(
    ("option", "message"),
    [("--data.val_fraction=0", "held-out photos"), ("--model.skill=1", "clashes")],
)
def test_overrides_that_would_spoil_a_search_are_refused(tmp_path, option, message):
    with pytest.raises(UserError, match=message):
        run(search(tmp_path), option)
