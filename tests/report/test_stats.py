import numpy as np
import pytest
import scipy.stats

from benchmarks.false_alarms import SCENARIOS, coverage, simulate
from fgvc_lightning.report import stats


def credit(*rows):
    return 100.0 * np.array(rows)


def test_interval_is_students():
    table = 100.0 * (np.random.default_rng(0).random((5, 300)) < 0.8)
    expected = scipy.stats.ttest_1samp(table.mean(axis=1), 0).confidence_interval()
    assert stats.interval(table).bounds == pytest.approx(expected)


def test_one_seed_has_no_interval_and_proves_no_setting():
    won = credit([1] * 50 + [0] * 50)
    assert stats.interval(won) == stats.Interval(50, None)
    (found,) = stats.compare([won])
    assert found.beyond_margin and not found.differs


def test_seeds_that_tie_do_not_claim_certainty():
    alike = stats.interval(credit(*[[1, 0] * 50] * 3))
    unlike = stats.interval(credit([1, 0] * 50, [0, 1] * 50, [1, 0] * 50))
    assert 0 < alike.margin < 1 < unlike.margin


def test_intervals_stay_within_0_and_100():
    assert stats.interval(credit([1] * 10, [1] * 9 + [0])).bounds[1] == 100


@pytest.mark.parametrize("shape", [(1, 1), (3, 1), (1, 50), (3, 50)])
def test_identical_cells_do_not_differ(shape):
    (found,) = stats.compare([np.zeros(shape)])
    assert found.difference == 0 and 0 < found.margin < np.inf and not found.differs


@pytest.mark.parametrize("seeds", [1, 3])
@pytest.mark.parametrize(("won", "lost"), [(4, 0), (5, 0), (6, 0), (12, 6), (40, 18)])
def test_without_seed_noise_the_verdict_is_mcnemars(won, lost, seeds):
    row = [1] * won + [-1] * lost + [0] * 500
    (found,) = stats.compare([credit(*[row] * seeds)])
    exact = scipy.stats.binomtest(won, won + lost).pvalue
    assert found.beyond_margin == (exact < 0.05)


def test_balanced_credit_gives_the_mean_of_the_classes_accuracies():
    labels, predicted = list("aaaab"), list("aaabb")
    assert stats.photo_credit(labels, predicted, balanced=True).mean() == 87.5
    assert stats.photo_credit(labels, predicted, balanced=False).mean() == 80


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_intervals_cover(seeds):
    assert 0.93 < coverage(seeds, photos=400, repeats=1500) < 0.98


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_false_alarms_hold_their_rate(scenario):
    # 5%, and two standard errors of 400 repeats.
    assert simulate(scenario, seeds=3, photos=200, repeats=400).alarms <= 0.072


def test_a_pair_spends_its_whole_risk():
    assert simulate("two cells", seeds=3, photos=400, repeats=1000).alarms > 0.03


def test_a_real_difference_is_found():
    found = simulate("15 cells, alike", seeds=3, photos=500, repeats=200, gain=10)
    assert found.detected > 0.8


def test_adding_seeds_until_the_margin_is_small_keeps_the_rate():
    assert simulate("two cells", 3, 300, repeats=300, margin=10).alarms <= 0.075


def test_cell_intervals_leave_out_what_a_seeds_cells_share():
    rng = np.random.default_rng(0)
    skill = np.array([0.5, 0.7, 0.9])[:, None]
    table = 100.0 * (rng.random((4, 3, 2000)) < skill)

    for cell, found in zip(table, stats.paired_intervals(table), strict=True):
        assert found.mean == cell.mean()
        assert 0 < found.margin < 6 < 40 < stats.interval(cell).margin
