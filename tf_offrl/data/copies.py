"""Finding the steps that a log holds twice, as when a file was saved twice in one folder.

In a log of few distinct rows, such as a small bandit's, equal rows are mostly chance. So a step
is a copy only if chance could hardly have made it equal to an earlier one.
"""

import numpy as np

from tf_offrl.data import hashing
from tf_offrl.data.dataset import Dataset

_MOST_COPIES = 8  # What recurs more often than this is a routine, such as a daily schedule.
_LEAST_VARIETY = 50  # With fewer different values, a column cannot identify a row.


def originals(dataset: Dataset, *, in_order: bool) -> np.ndarray:
    """For each step, the earliest step that it copies, or else itself.

    With `in_order`, only the copies of whole stretches count.
    """
    found = np.arange(dataset.n_transitions)
    if dataset.observation_layout.has_images:
        return found
    steps = hashing.of_steps(dataset)
    if np.diff(np.sort(steps)).all():
        return found
    steps = hashing.mixed(steps + hashing.of_rewards(dataset))
    first, count = _first_and_count(steps)
    if not in_order:
        found = np.where(_is_identified(dataset, count), first, found)
    starts, sources = _copied_stretches(steps, count)
    for offset in range(hashing.STRETCH):
        found[starts + offset] = np.minimum(found[starts + offset], sources + offset)
    while (found != found[found]).any():
        found = found[found]
    return found


def _is_identified(dataset: Dataset, count: np.ndarray) -> np.ndarray:
    """Whether a step holds a rare observation, action, reward or time."""
    columns = [
        of(dataset) for of in (hashing.of_observations, hashing.of_actions, hashing.of_rewards)
    ]
    columns += [] if dataset.times is None else [dataset.times]
    identified = np.zeros(len(count), bool)
    for column in columns:
        _, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        if len(counts) >= _LEAST_VARIETY:
            identified |= counts[which] <= _MOST_COPIES * np.minimum(count, _MOST_COPIES)
    return identified


def _copied_stretches(steps: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each begins, and where its original does."""
    n_steps, stretches = len(steps), hashing.of_stretches(steps)
    first, n_alike = _first_and_count(stretches)
    surprise = np.cumsum(np.append(0, np.log(n_steps / count)))
    surprise = surprise[hashing.STRETCH :] - surprise[: -hashing.STRETCH]
    # Any two of n stretches could match by chance, which takes away 2 log n of the surprise.
    is_unlikely = surprise > 2 * np.log(n_steps) + 7
    is_later = np.arange(len(stretches)) >= first + hashing.STRETCH
    starts = np.flatnonzero(is_unlikely & is_later & (n_alike <= _MOST_COPIES))
    return starts, first[starts]


def _first_and_count(hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, where its value first appears, and how often it does."""
    _, first, which, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    return first[which], counts[which]
