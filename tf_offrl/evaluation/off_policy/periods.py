"""Allowing for time as a hidden cause, in logs with no propensities.

If both the mix of actions and the demand vary from week to week, then whichever action happened
to be common in the good weeks seems to cause them.
"""

import numpy as np
from scipy import ndimage, optimize

from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.intervals import Interval

N_PERIODS = 10
_CLEAR = 3  # Standard errors.


def of_episodes(log: Dataset, groups: np.ndarray) -> np.ndarray:
    """Each episode's tenth of the log, by its clock or else by the file. Copies stay together."""
    _, firsts, which = np.unique(groups, return_index=True, return_inverse=True)
    ranks = _in_order(log).argsort()[firsts].argsort().argsort()
    return (ranks * min(N_PERIODS, len(ranks)) // len(ranks))[which]


def is_autocorrelated(log: Dataset) -> bool:
    """Whether whole periods must be resampled, since neighbouring episodes return alike.

    A plant is resampled by blocks of time anyway, and weights correct one-step decisions.
    """
    is_episodic = log.lengths.max() > 1 and not holdout.never_stops(log)
    if not is_episodic or "propensity" in log.extras or log.n_episodes < 2 * N_PERIODS:
        return False
    returns = log.returns[_in_order(log)] - log.returns.mean()
    return bool(_local_level(returns).std() > _CLEAR * returns.std() / np.sqrt(len(returns)))


def interval(terms: np.ndarray, period: np.ndarray, n_compared: int) -> Interval:
    """On the mean of the episodes' terms, with each period counted as one observation."""
    return Interval.of_blocks(np.bincount(period, terms), np.bincount(period), n_compared)


def covariance(log: Dataset, first: np.ndarray, second: np.ndarray) -> float:
    """How much of two columns' covariance over the episodes is gone within each stretch of time."""
    first, second = (column[_in_order(log)] - column.mean() for column in (first, second))
    within = (first - _local_level(first)) * (second - _local_level(second))
    return float(np.mean(first * second - within))


def _in_order(log: Dataset) -> np.ndarray:
    times = log.start_times
    return np.arange(log.n_episodes) if times is None else np.argsort(times, kind="stable")


def _local_level(values: np.ndarray) -> np.ndarray:
    """Each centred value's best prediction from the means of its neighbours, near and far."""
    means = []
    for reach in (reach for reach in 4 ** np.arange(1, 10) if 4 * reach <= len(values)):
        width = 2 * reach + 1
        sums = width * ndimage.uniform_filter1d(values, width, mode="constant")
        means.append((sums - values) / (width - 1))
    if not means:
        return np.zeros_like(values)
    inputs = np.transpose(means)
    return inputs @ optimize.nnls(inputs, values)[0]
