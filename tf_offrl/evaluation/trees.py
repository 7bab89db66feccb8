"""A small decision tree that imitates a policy, so that a person can read what it does."""

import dataclasses
import math

import numpy as np

_N_CUTS, _LEAST_LEAF = 24, 0.04
_WORTH_A_LEVEL, _MOST_LEVELS, _ENOUGH = 0.04, 3, 0.88


@dataclasses.dataclass(frozen=True)
class Leaf:
    """For some inputs, `bounds` holds the value that each is above, and the most that it is."""

    bounds: dict[int, tuple[float, float]]

    def holds(self, inputs: np.ndarray) -> np.ndarray:
        found = np.ones(len(inputs), bool)
        for column, (low, high) in self.bounds.items():
            found &= (inputs[:, column] > low) & (inputs[:, column] <= high)
        return found

    def split(self, column: int, cut: float) -> list["Leaf"]:
        low, high = self.bounds.get(column, (-math.inf, math.inf))
        return [Leaf(self.bounds | {column: ends}) for ends in ((low, cut), (cut, high))]


def fit(inputs: np.ndarray, targets: np.ndarray, *, is_choice: bool) -> tuple[list[Leaf], float]:
    """The leaves, and the tree's fidelity on the half of the rows that it was not fitted to.

    `targets` is [rows, 1], or a flag for each choice. Fidelity is the share of the variance
    that the tree explains, or of the choices that it gets right.
    """
    fitted, tested = (inputs[::2], targets[::2]), (inputs[1::2], targets[1::2])
    leaves = [Leaf({})]
    best = leaves, _fidelity(leaves, fitted, tested, is_choice)
    for _ in range(_MOST_LEVELS):
        leaves = [child for leaf in leaves for child in _children(leaf, *fitted, is_choice)]
        if (score := _fidelity(leaves, fitted, tested, is_choice)) > best[1] + _WORTH_A_LEVEL:
            best = leaves, score
        if best[1] >= _ENOUGH and len(best[0]) > 1:
            break
    return best


def _children(leaf: Leaf, inputs: np.ndarray, targets: np.ndarray, is_choice: bool) -> list[Leaf]:
    rows = leaf.holds(inputs)
    own, least = targets[rows] - targets[rows].mean(axis=0), max(_LEAST_LEAF * len(inputs), 2)
    # A cut must explain a hundredth of the whole variance.
    most, found = 0.01 * len(inputs) * targets.var(axis=0).sum() + 1e-12, [leaf]
    for column, values in enumerate(inputs[rows].T):
        cuts = _round_cuts(values)
        below = (values <= cuts[:, None]).astype(float)
        sizes = below.sum(axis=1), len(values) - below.sum(axis=1)
        explained = (
            ((below @ own) ** 2).sum(axis=1) * len(values) / np.maximum(np.prod(sizes, 0), 1)
        )
        explained[np.min(sizes, axis=0) < least] = 0
        if explained.max() > most:
            most, found = explained.max(), leaf.split(column, float(cuts[explained.argmax()]))
    return found


def _round_cuts(values: np.ndarray) -> np.ndarray:
    cuts = np.quantile(values.astype(float), np.arange(1, _N_CUTS) / _N_CUTS, method="lower")
    places = 1 - math.floor(math.log10(values.std() or 1))
    return np.unique(cuts.round(places))


def _fidelity(
    leaves: list[Leaf],
    fitted: tuple[np.ndarray, np.ndarray],
    tested: tuple[np.ndarray, np.ndarray],
    is_choice: bool,
) -> float:
    truth, guesses = tested[1], np.zeros(tested[1].shape)
    for leaf in leaves:
        guesses[leaf.holds(tested[0])] = fitted[1][leaf.holds(fitted[0])].mean(axis=0)
    if is_choice:
        return float(np.mean(guesses.argmax(axis=1) == truth.argmax(axis=1)))
    return float(1 - np.mean((guesses - truth) ** 2) / truth.var()) if truth.var() > 1e-12 else 1.0
