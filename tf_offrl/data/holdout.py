"""Keeping a part of a log out of training, to judge policies on."""

import dataclasses

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.dataset import Dataset

_N_BLOCKS = 20
_FEW_EPISODES, _LONG_EPISODE = 10, 100


def split(dataset: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """The part to learn from, and the last `share` of the episodes or blocks, which is held out.

    They are in order of time if the log has a clock, and otherwise shuffled. No seed enters, so
    all runs on one log hold out the same rows, and a larger share holds all of a smaller one.
    """
    firsts, lengths = blocks(dataset)
    if len(firsts) < 2:
        raise InputError(
            f"Nothing can be held out of {dataset.n_transitions:,} steps in one episode. Log more, "
            "or do without a holdout."
        )
    if dataset.start_times is not None and dataset.times is not None:
        order = np.argsort(dataset.times[firsts], kind="stable")
    elif dataset.times is not None and dataset.n_episodes == 1:
        order = np.arange(len(firsts))
    else:
        order = np.random.default_rng(0).permutation(len(firsts))
    is_held = np.zeros(len(firsts), bool)
    is_held[order[-np.clip(round(share * len(order)), 1, len(order) - 1) :]] = True
    kept, held = (_joined(dataset, firsts[side], lengths[side]) for side in (~is_held, is_held))
    return kept, held


def blocks(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The first rows and lengths of stretches that count as independent of each other.

    They are the episodes, but a plant that never stops has its long ones cut.
    """
    if not never_stops(dataset):
        return dataset.starts, dataset.lengths
    counts = np.maximum(dataset.lengths * _N_BLOCKS // dataset.n_transitions, 1)
    counts = np.minimum(counts, dataset.lengths)
    cuts = [
        start + np.arange(n) * length // n
        for start, length, n in zip(dataset.starts, dataset.lengths, counts, strict=True)
    ]
    firsts = np.concatenate(cuts)
    return firsts, np.diff(firsts, append=dataset.n_transitions)


def never_stops(dataset: Dataset) -> bool:
    """Whether the episodes are mere stretches of a plant's life, with no true start or end."""
    lengths = dataset.lengths
    if len(lengths) < _FEW_EPISODES and lengths.mean() >= _LONG_EPISODE:
        return len(lengths) == 1 or not dataset.terminated.any()
    if dataset.terminated.any() or lengths.max() == 1:
        return False
    return np.mean(lengths >= lengths.max() - 1) < 0.5 or _episodes_follow_on(dataset)


def _episodes_follow_on(dataset: Dataset) -> bool:
    """Whether each starts where the one before ended, as days of one plant do."""
    if dataset.n_episodes < 3 or dataset.observation_layout.has_images:
        return False
    starts = dataset.observation_starts[:200]
    first, last = dataset.observations[starts], dataset.observations[starts[1:] - 1]
    scale = np.concatenate([first, last]).std(axis=0) + 1e-9
    following, other = (
        np.median(np.linalg.norm((begun - last) / scale, axis=1))
        for begun in (first[1:], np.roll(first[1:], len(last) // 2, axis=0))
    )
    return bool(following < 0.3 * other)


def _joined(dataset: Dataset, firsts: np.ndarray, lengths: np.ndarray) -> Dataset:
    """Neighbouring blocks of one episode become one again."""
    goes_on = np.append(False, firsts[1:] == (firsts + lengths)[:-1])
    heads = np.flatnonzero(~goes_on | np.isin(firsts, dataset.starts))
    part = dataset.stretches(firsts[heads], np.add.reduceat(lengths, heads))
    whole = dataset.whole_fingerprint or dataset.fingerprint
    return dataclasses.replace(part, whole_fingerprint=whole)
