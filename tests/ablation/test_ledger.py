import json

import optuna

from tests.sweeping import SKILLS, run, write_spec

TAGS = {"tag": {"key": "model.tag", "values": ["a", "b", "c"]}}


def test_the_study_has_real_ranges_and_no_test_score(tmp_path, storage):
    def study():
        name = json.loads((folder / "sweep.json").read_text())["study"]
        return optuna.load_study(
            study_name=name, storage=storage or f"sqlite:///{folder}/study.db"
        )

    spec, folder = (
        write_spec(tmp_path, "ranges", axes=SKILLS | TAGS),
        tmp_path / "out/ranges",
    )
    options = ["--storage", storage] if storage else []
    run(spec, "--seeds", 1, *options)
    run(spec, "--seeds", 2, *options)

    found = study()
    assert (found.study_name, len(found.trials)) == ("ranges", 12)
    assert found.metric_names == ["validation accuracy"] and found.best_value == 0.7
    space = optuna.search_space.intersection_search_space(found.trials)
    assert (space["skill"].low, space["skill"].high) == (0.3, 0.7)
    assert space["tag"].choices == ("a", "b", "c")

    run(spec, "--seeds", 1, "--data.val_fraction", 0, *options)
    assert study().metric_names == ["training loss"] and len(study().trials) == 6
