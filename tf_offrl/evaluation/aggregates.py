"""Summaries of many runs on many tasks (Agarwal and others, arXiv 2108.13264).

Each interval is a 95% percentile interval, from redrawing every task's runs separately.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LEAST_RUNS = 3  # On every task. Redraws of one or two runs show next to none of their spread.
_REDRAWS, _FEW_REDRAWS = 50_000, 2_000

Scores = Sequence[Sequence[float]]  # For each task, those of its runs.


class Estimate(NamedTuple):
    value: float
    low: float | None
    high: float | None


class Profile(NamedTuple):
    shares: np.ndarray
    band: np.ndarray | None  # [2, thresholds]


def interquartile_mean(scores: Scores) -> Estimate:
    """The mean of the middle half of all the runs.

    Every task weighs the same, or an agent would gain from more seeds on an easy one.
    """
    rng = np.random.default_rng(0)
    weights = np.concatenate([np.full(len(runs), 1 / len(runs) / len(scores)) for runs in scores])
    value = float(_middle_mean(np.concatenate(scores), weights))
    redrawn = np.hstack([rng.choice(runs, (_REDRAWS, len(runs))) for runs in scores])
    return _estimate(value, _middle_mean(redrawn, weights), scores)


def probability_of_improvement(scores: Scores, rival: Scores) -> Estimate:
    """The mean over tasks of P(X > Y) + P(X = Y) / 2, which is Mann and Whitney's U / nm."""
    rng, values, redrawn = np.random.default_rng(0), [], []
    for ours, theirs in zip(scores, rival, strict=True):
        wins = (np.sign(np.subtract.outer(ours, theirs)) + 1) / 2
        values.append(wins.mean())
        redrawn.append((_redraws(rng, ours) @ wins * _redraws(rng, theirs)).sum(axis=1))
    return _estimate(float(np.mean(values)), np.mean(redrawn, axis=0), [*scores, *rival])


def profile(scores: Scores, thresholds: np.ndarray) -> Profile:
    """The share of a task's runs that lie above each threshold, averaged over the tasks."""
    rng, above = np.random.default_rng(0), [np.greater.outer(runs, thresholds) for runs in scores]
    shares = np.mean([flags.mean(axis=0) for flags in above], axis=0)
    if min(map(len, scores)) < LEAST_RUNS:
        return Profile(shares, None)
    redrawn = sum(_redraws(rng, flags) @ flags for flags in above) / len(above)
    return Profile(shares, np.percentile(redrawn, [2.5, 97.5], axis=0))


def _middle_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Along the last axis. With equal weights, it is SciPy's `trim_mean(values, 0.25)`."""
    trimmed = len(weights) // 4 / len(weights)
    order = np.argsort(values, axis=-1)
    upper = np.cumsum(weights[order], axis=-1)
    lower = upper - weights[order]
    kept = np.clip(upper, trimmed, 1 - trimmed) - np.clip(lower, trimmed, 1 - trimmed)
    return (kept * np.take_along_axis(values, order, axis=-1)).sum(axis=-1) / (1 - 2 * trimmed)


def _redraws(rng: np.random.Generator, runs: Sequence[float] | np.ndarray) -> np.ndarray:
    """[redraws, runs]: the share of each redraw that is each run."""
    return rng.multinomial(len(runs), np.full(len(runs), 1 / len(runs)), _FEW_REDRAWS) / len(runs)


def _estimate(value: float, redrawn: np.ndarray, scores: Scores) -> Estimate:
    low, high = np.percentile(redrawn, [2.5, 97.5]).tolist()
    if min(map(len, scores)) < LEAST_RUNS or np.isclose(low, high, rtol=1e-9, atol=1e-12):
        return Estimate(value, None, None)
    return Estimate(value, low, high)
