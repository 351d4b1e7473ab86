import pytest

from fgvc_lightning.cli.main import main
from tests.toy_engine import write_run


@pytest.fixture
def made(tmp_path):
    def make(right, seed=0, **options):
        folder = tmp_path / f"{right}-{seed}"
        hits = [photo < right for photo in range(200)]
        return str(write_run(folder, hits, {"seed_everything": seed}, **options))

    return make


def test_two_runs_compare_models_not_settings(made, capsys):
    assert main(["compare", made(150), made(180, seed=1)]) == 0
    printed = capsys.readouterr().out
    assert "A − B = -15.00" in printed and "models differ: B is better" in printed
    assert "luckier seed" in printed
    main(["compare", made(150), made(153)])
    assert "No difference between the two trained models" in capsys.readouterr().out


def test_seeds_are_paired_whatever_their_order(made, capsys):
    first = [made(100 + 30 * seed, seed) for seed in (0, 1, 2)]
    second = [made(80 + 30 * seed, seed) for seed in (2, 0, 1)]
    assert main(["compare", *first, "--against", *second]) == 0
    assert "The settings differ: A is better" in capsys.readouterr().out


def test_runs_that_cannot_be_paired_are_refused(made, tmp_path, capsys):
    for arguments, message in [
        ([made(1), made(2, fingerprint="other")], "tested on different photos"),
        ([made(1), str(tmp_path)], "holds no finished run"),
        ([made(1), made(3), "--against", made(4), made(5)], "same seeds, once each"),
    ]:
        assert main(["compare", *arguments]) == 2
        assert message in capsys.readouterr().err
