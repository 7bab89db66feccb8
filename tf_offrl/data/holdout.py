"""Keeping a part of a log out of training, to judge policies on."""

import dataclasses

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data import copies
from tf_offrl.data.dataset import Dataset

_N_BLOCKS = 20
_FEW_EPISODES, _LONG_EPISODE = 10, 100


def split(dataset: Dataset, share: float) -> tuple[Dataset, Dataset]:
    """The part to learn from, and the last `share` of the groups, which is held out.

    They are in order of time if the log has a clock, and otherwise shuffled. No seed enters, so
    all runs on one log hold out the same rows, and a larger share holds all of a smaller one.
    """
    group = groups(dataset)
    firsts = np.unique(group, return_index=True)[1]
    if len(firsts) < 2:
        raise InputError(
            f"Nothing can be held out of {dataset.n_transitions:,} steps, which are one episode or "
            "copies of one. Log more, or do without a holdout."
        )
    if dataset.start_times is not None and dataset.times is not None:
        order = np.argsort(dataset.times[firsts], kind="stable")
    elif dataset.times is not None and dataset.n_episodes == 1:
        order = np.arange(len(firsts))
    else:
        order = np.random.default_rng(0).permutation(len(firsts))
    is_held = np.zeros(len(firsts), bool)
    is_held[order[-np.clip(round(share * len(order)), 1, len(order) - 1) :]] = True
    return _part(dataset, ~is_held[group]), _part(dataset, is_held[group])


def groups(dataset: Dataset) -> np.ndarray:
    """A number from 0 for each step. Steps with different numbers count as independent.

    A group is an episode or a block of a plant's time, together with any copies of it.
    """
    firsts, lengths = _blocks(dataset)
    block = np.repeat(np.arange(len(firsts)), lengths)
    if dataset.reading and not dataset.reading.allows("copies"):
        return block
    is_plant = never_stops(dataset)
    original = copies.originals(dataset, in_order=is_plant)
    if is_plant:
        return np.unique(block[original], return_inverse=True)[1]
    is_copy = block[original] < block
    sources = np.minimum.reduceat(block[original], firsts)
    is_mostly = 2 * np.add.reduceat(is_copy, firsts, dtype=int) > lengths
    group = np.where(is_mostly, sources, np.arange(len(firsts)))
    while (group != group[group]).any():
        group = group[group]
    return np.unique(group, return_inverse=True)[1][block]


def _blocks(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The first rows and lengths of the episodes. A plant that never stops has long ones cut."""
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


def _part(dataset: Dataset, is_taken: np.ndarray) -> Dataset:
    begins = np.append(True, is_taken[1:] != is_taken[:-1])
    begins[dataset.starts] = True
    firsts = np.flatnonzero(begins)
    lengths = np.diff(firsts, append=dataset.n_transitions)
    part = dataset.stretches(firsts[is_taken[firsts]], lengths[is_taken[firsts]])
    whole = dataset.whole_fingerprint or dataset.fingerprint
    return dataclasses.replace(part, whole_fingerprint=whole)
