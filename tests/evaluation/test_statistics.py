import numpy as np

from benchmarks.testbed.ranking import regret, spearman
from tests.support import close


def test_judging_a_ranking():
    truths, estimates = [10, 20, 30, 40, 50], [1, 3, 5, 4, 2]
    close(spearman(estimates, truths), 0.3)
    assert [regret(estimates, truths, k) for k in (1, 2, 3, 4)] == [20, 10, 10, 0]
    assert np.isnan(spearman([1] * 5, truths))
