"""Telling whether other data repeats steps that a run was trained on."""

from collections.abc import Iterator, Sequence

import numpy as np

from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset

_N_KEPT, _N_DOUBLINGS, _MOST_ENTRIES = 64, 5, 2**26
_MIXER = np.uint64(0x9E3779B97F4A7C15)


def sketch(dataset: Dataset) -> list[int]:
    """The smallest hashes of 32 steps in a row, which are a fair sample of all such stretches."""
    smallest = np.empty(0, np.uint64)
    for hashes in _hashes(dataset) if _can_hash(dataset) else ():
        smallest = np.union1d(smallest, hashes)[:_N_KEPT]
    return smallest.tolist()


def repeats(dataset: Dataset, sketched: Sequence[int]) -> bool:
    """It misses data that repeats a share p of the sketched steps with chance (1 - p)^64."""
    if not sketched or dataset.observation_layout.has_images:
        return False
    wanted = np.array(sketched, np.uint64)
    return any(np.isin(hashes, wanted).any() for hashes in _hashes(dataset))


def _can_hash(dataset: Dataset) -> bool:
    """Selection refuses images, and very large data is not worth one more pass."""
    return not dataset.observation_layout.has_images and not (
        dataset.on_disk or dataset.observations.size > 4 * _MOST_ENTRIES
    )


def _hashes(dataset: Dataset) -> Iterator[np.ndarray]:
    """A block at a time. Rewards are left out, since another formula makes the steps no newer."""
    n_steps, starts = dataset.n_transitions, dataset.starts
    actions = dataset.actions.reshape(n_steps, -1)
    width = dataset.observations.shape[1] + actions.shape[1]
    factors = _mixed(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)
    for block in arrays.blocks(n_steps, width):
        # The stretches that begin in a block end in the next.
        steps = np.arange(block.start, min(block.stop + 2**_N_DOUBLINGS - 1, n_steps))
        episodes = np.searchsorted(starts, steps, side="right") - 1
        rows = np.hstack([dataset.observations[steps + episodes], actions[steps]], dtype="f4") + 0
        hashes = _mixed(rows.view(np.uint32) @ factors)
        for shift in 2 ** np.arange(_N_DOUBLINGS):
            hashes = _mixed(hashes[:-shift]) + hashes[shift:]
        yield _mixed(hashes) >> np.uint64(11)  # Any JSON reader keeps 53 bits.


def _mixed(values: np.ndarray) -> np.ndarray:
    values = (values ^ (values >> np.uint64(31))) * _MIXER
    return values ^ (values >> np.uint64(29))
