"""Telling whether other data repeats steps that a run was trained on.

A run keeps *sketches* of its data: a few hashes that are a fair sample of its steps. Two logs of
one system also share steps by chance, so each sketch says how many of them to expect.
"""

import dataclasses
from collections.abc import Callable, Iterable

import numpy as np
from scipy import stats

from tf_offrl.data import hashing
from tf_offrl.data.dataset import Dataset, Sketch

_N_KEPT = 64
_CHANCE = 1e-4  # Of calling a fresh log a repeat.


def _stretches(dataset: Dataset) -> np.ndarray:
    return hashing.of_stretches(hashing.of_steps(dataset))


def _contents(dataset: Dataset) -> np.ndarray:
    """One hash of all the steps in any order, for logs whose single steps all recur by chance."""
    steps = hashing.mixed(hashing.of_steps(dataset) + hashing.of_rewards(dataset))
    return steps.sum(keepdims=True)


_HASHES: dict[str, Callable[[Dataset], np.ndarray]] = {
    "steps": hashing.of_steps,
    "stretches": _stretches,
    "contents": _contents,
}


def sketches(dataset: Dataset, kinds: Iterable[str] = tuple(_HASHES)) -> list[Sketch]:
    """Selection refuses images, and data on disk is not worth three more passes."""
    if dataset.observation_layout.has_images or dataset.on_disk:
        return []
    return [*(_sketch(kind, _hashes(kind, dataset)) for kind in kinds), *dataset.whole_sketches]


def remembering(part: Dataset, whole: Dataset) -> Dataset:
    """A random part of a log keeps none of its order, so it carries sketches of the whole."""
    if part is whole:
        return part
    kinds = ["contents", "stretches"] if whole.start_times is None else ["contents"]
    return dataclasses.replace(part, whole_sketches=tuple(sketches(whole, kinds)))


def repeats(dataset: Dataset, sketched: Iterable[Sketch]) -> bool:
    """Among varied steps, it misses a repeat of a share p of them with chance (1 - p)^64."""
    if dataset.observation_layout.has_images:
        return False
    for sketch in sketched:
        hashes = _hashes(sketch.kind, dataset)
        n_found = np.isin(np.array(sketch.hashes, np.uint64), hashes).sum()
        chance = -np.expm1(-sketch.recurrence * len(hashes))
        if stats.binom.sf(n_found - 1, len(sketch.hashes), chance) < _CHANCE:
            return True
    return False


def _hashes(kind: str, dataset: Dataset) -> np.ndarray:
    return _HASHES[kind](dataset) >> np.uint64(11)  # Any JSON reader keeps 53 bits.


def _sketch(kind: str, hashes: np.ndarray) -> Sketch:
    """Of the values that appear least often: once, unless the log itself is all copies."""
    values, counts = np.unique(hashes, return_counts=True)
    least = counts.min(initial=len(hashes))
    n_rarest, n_next = (counts == least).sum(), (counts == 2 * least).sum()
    # Good and Turing's estimate of the chance that a fresh draw is a given one of those values.
    # With few of them, their count says little, and one more pair is assumed.
    n_next += np.sqrt(n_next) + (n_rarest < len(values) / 2 or least > 1)
    recurrence = 2 * least * n_next / max(n_rarest * len(hashes), 1)
    return Sketch(kind, tuple(values[counts == least][:_N_KEPT].tolist()), float(recurrence))
