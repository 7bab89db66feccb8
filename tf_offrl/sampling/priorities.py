"""Prioritised replay's sum tree, wide and shallow so that a draw takes few gathers.

At a million rows a draw takes five, whereas under XLA `searchsorted` and `cumsum` read every row.
"""

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent_checks import DATA
from tf_offrl.core.random import Key
from tf_offrl.sampling.store import device_variable, take

_FAN_OUT = 16
_EMPTY = np.float32(3e38)  # The minimum of no rows.


class PriorityTree:
    """Sums and minima of the rows' masses, a level at a time. A mass of 0 is never drawn."""

    def __init__(self, capacity: int, n_filled: int) -> None:
        self.capacity = capacity
        masses = np.zeros(capacity, np.float32)
        masses[:n_filled] = 1.0
        sums, minima = _levels(masses)
        self._sums = [device_variable(level) for level in sums]
        self._minima = [device_variable(level) for level in minima]
        self.largest = tf.Variable(1.0, trainable=False, name=DATA)

    def draw(self, key: Key, n: int) -> tuple[tf.Tensor, tf.Tensor]:
        """Rows in proportion to their masses, and each one's mass over the least there is."""
        rows = tf.zeros([n], tf.int32)
        uniform = key.uniform([n, len(self._sums)])
        for depth, level in enumerate(reversed(self._sums)):
            children = _children(level, rows)
            totals = tf.cumsum(children, axis=1)
            passed = totals > uniform[:, depth, None] * totals[:, -1:]
            # The first child past the mark, or after rounding the last, but never an empty one.
            order = tf.range(_FAN_OUT, dtype=tf.float32)  # A GPU has no argmax of integers.
            rank = tf.where(children > 0, tf.where(passed, 2 * _FAN_OUT - order, order + 1), 0)
            rows = rows * _FAN_OUT + tf.argmax(rank, axis=1, output_type=tf.int32)
        top = self._minima[-1] if self._minima else _positive(self._sums[0])
        return rows, take(self._sums[0], rows) / tf.reduce_min(top)

    def set(self, rows: tf.Tensor, masses: tf.Tensor) -> None:
        self.largest.assign(tf.maximum(self.largest, tf.reduce_max(masses)))
        _scatter(self._sums[0], rows, masses)
        for depth in range(1, len(self._sums)):
            rows //= _FAN_OUT
            below = _children(self._sums[depth - 1], rows)
            least = _positive(below) if depth == 1 else _children(self._minima[depth - 2], rows)
            _scatter(self._sums[depth], rows, tf.reduce_sum(below, axis=1))
            _scatter(self._minima[depth - 1], rows, tf.reduce_min(least, axis=1))

    def variables(self) -> dict[str, tf.Variable]:
        sums = {f"priorities/sums/{depth}": level for depth, level in enumerate(self._sums)}
        minima = {f"priorities/minima/{depth}": level for depth, level in enumerate(self._minima)}
        return {**sums, **minima, "priorities/largest": self.largest}


def _children(level: tf.Variable, parents: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.reshape(level, (-1, _FAN_OUT)), parents)


def _positive(masses: tf.Tensor) -> tf.Tensor:
    return tf.where(masses > 0, masses, _EMPTY)


def _scatter(level: tf.Variable, rows: tf.Tensor, values: tf.Tensor) -> None:
    level.scatter_update(tf.IndexedSlices(values, rows))


def _levels(masses: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    def padded(level: np.ndarray, filler: float) -> np.ndarray:
        return np.pad(level, (0, -len(level) % _FAN_OUT), constant_values=filler)

    sums = [padded(masses, 0)]
    minima = [np.where(sums[0] > 0, sums[0], _EMPTY)]
    while len(sums[-1]) > _FAN_OUT:
        sums.append(padded(sums[-1].reshape(-1, _FAN_OUT).sum(axis=1), 0))
        minima.append(padded(minima[-1].reshape(-1, _FAN_OUT).min(axis=1), float(_EMPTY)))
    return sums, minima[1:]
