"""Judging a ranking, and summarising many runs (arXiv 2108.13264)."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

_REDRAWS = 50_000


def spearman(estimates: Sequence[float], truths: Sequence[float]) -> float:
    """NaN if either is constant."""
    if np.ptp(estimates) == 0 or np.ptp(truths) == 0:
        return float("nan")
    return float(stats.spearmanr(estimates, truths).statistic)


def regret(estimates: Sequence[float], truths: Sequence[float], k: int = 1) -> float:
    """The best true value, less the best among the k highest estimates."""
    chosen = np.argsort(-np.asarray(estimates), kind="stable")[:k]
    return float(np.max(truths) - np.asarray(truths)[chosen].max())


def interquartile_mean(scores_by_task: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The pooled IQM, and its 95% interval from redrawing each task's runs separately."""
    rng = np.random.default_rng(0)
    redrawn = np.hstack([rng.choice(scores, (_REDRAWS, len(scores))) for scores in scores_by_task])
    low, high = np.percentile(stats.trim_mean(redrawn, 0.25, axis=1), [2.5, 97.5])
    return float(stats.trim_mean(np.concatenate(scores_by_task), 0.25)), float(low), float(high)
