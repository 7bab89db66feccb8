"""Judging a ranking."""

from collections.abc import Sequence

import numpy as np
from scipy import stats


def spearman(estimates: Sequence[float], truths: Sequence[float]) -> float:
    """NaN if either is constant."""
    if np.ptp(estimates) == 0 or np.ptp(truths) == 0:
        return float("nan")
    return float(stats.spearmanr(estimates, truths).statistic)


def regret(estimates: Sequence[float], truths: Sequence[float], k: int = 1) -> float:
    """The best true value, less the best among the k highest estimates."""
    chosen = np.argsort(-np.asarray(estimates), kind="stable")[:k]
    return float(np.max(truths) - np.asarray(truths)[chosen].max())
