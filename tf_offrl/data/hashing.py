"""Hashes of a log's steps, and of stretches of them. Runs store these, so they may not change."""

from collections.abc import Callable

import numpy as np

from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset

STRETCH = 32
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def of_steps(dataset: Dataset) -> np.ndarray:
    """Of each observation with its action. Another reward formula makes a step no newer."""
    return _of_rows(dataset, lambda steps, seen: np.column_stack([seen, dataset.actions[steps]]), 1)


def of_observations(dataset: Dataset) -> np.ndarray:
    return _of_rows(dataset, lambda steps, seen: seen, 2**20)


def of_actions(dataset: Dataset) -> np.ndarray:
    return _of_rows(dataset, lambda steps, seen: dataset.actions[steps], 2**21)


def of_rewards(dataset: Dataset) -> np.ndarray:
    return _of_rows(dataset, lambda steps, seen: dataset.rewards[steps], 2**22)


def of_stretches(hashes: np.ndarray) -> np.ndarray:
    """Of each `STRETCH` steps in a row, from the hashes of the steps."""
    for shift in 2 ** np.arange(STRETCH.bit_length() - 1):
        hashes = mixed(hashes[:-shift]) + hashes[shift:]
    return mixed(hashes)


def mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> np.uint64(31))) * _MIXER
    return values ^ (values >> np.uint64(29))


def _of_rows(
    dataset: Dataset, rows_of: Callable[[np.ndarray, np.ndarray], np.ndarray], salt: int
) -> np.ndarray:
    hashes, starts = np.empty(dataset.n_transitions, np.uint64), dataset.starts
    for block in arrays.blocks(len(hashes), dataset.observation_layout.size + 2):
        steps = np.arange(block.start, block.stop)
        seen = dataset.observations[steps + np.searchsorted(starts, steps, side="right") - 1]
        rows = rows_of(steps, seen).astype(np.float32).reshape(len(steps), -1) + 0  # No -0.0.
        factors = mixed(np.arange(salt, salt + rows.shape[1], dtype=np.uint64)) | np.uint64(1)
        hashes[block] = mixed(rows.view(np.uint32) @ factors)
    return hashes
