import numpy as np
import pytest
from scipy import stats

from tests.support import close
from tf_offrl.evaluation.aggregates import interquartile_mean, probability_of_improvement, profile


def test_interquartile_mean():
    mean, low, high = interquartile_mean([[10, 20, 30, 100], [40, 50, 60, 70]])
    assert mean == 45 and abs(low - 30) <= 2.5 and abs(high - 70) <= 2.5
    scores = np.random.default_rng(0).normal(size=(3, 5))
    close(interquartile_mean(scores).value, stats.trim_mean(scores.ravel(), 0.25))


def test_more_seeds_on_an_easy_task_gain_nothing():
    close(interquartile_mean([[0] * 3, [100] * 9]).value, 50)
    close(profile([[0] * 3, [100] * 9], np.array([50])).shares, [0.5])


@pytest.mark.parametrize("scores", [[[62], [72]], [[1, 2, 3], [4, 5]], [[7, 7, 7]]])
def test_too_few_runs_or_no_spread_give_no_interval(scores):
    assert interquartile_mean(scores)[1:] == (None, None)
    assert probability_of_improvement(scores, scores) == (0.5, None, None)


def test_the_probability_of_improvement_is_mann_and_whitneys():
    ours, theirs = np.random.default_rng(0).integers(0, 9, (2, 2, 40))
    found = probability_of_improvement(ours + 1, theirs)
    expected = stats.mannwhitneyu(ours + 1, theirs, axis=1).statistic.mean() / 40**2
    close(found.value, expected)
    # Near 1/2, U / nm has the variance (n + m + 1) / 12nm, and two tasks halve it.
    assert found.high - found.low == pytest.approx(3.92 * np.sqrt(81 / 12 / 1600 / 2), rel=0.15)


def test_a_profile_counts_runs_strictly_above_each_threshold():
    shares, band = profile([[1, 2, 3], [3, 4, 5]], np.array([0, 3, 5]))
    close(shares, [1, 1 / 3, 0])
    close(band[:, 1], [0, 0.5])  # One redraw in 27 has only the 3, and 8 have none.
    assert profile([[1, 2]], np.array([0])).band is None
