import numpy as np

from tests.support import close
from tf_offrl.evaluation.statistics import interquartile_mean, regret, spearman


def test_judging_a_ranking():
    truths, estimates = [10, 20, 30, 40, 50], [1, 3, 5, 4, 2]
    close(spearman(estimates, truths), 0.3)
    assert [regret(estimates, truths, k) for k in (1, 2, 3, 4)] == [20, 10, 10, 0]
    assert np.isnan(spearman([1] * 5, truths))


def test_interquartile_mean():
    mean, low, high = interquartile_mean([[10, 20, 30, 100], [40, 50, 60, 70]])
    assert mean == 45 and abs(low - 30) <= 2.5 and abs(high - 70) <= 2.5
