"""What the log shows that an observation cannot do, and where it is seldom found."""

import numpy as np
import tensorflow as tf

from tf_offrl.core.task import Normalization
from tf_offrl.networks.dynamics import Extent
from tf_offrl.networks.layers import Network

_ROOM = 0.5  # How far a replay may leave the logged range, as a share of its width.
_RARE, _EDGE, _PILE = 0.01, 0.002, 16
_ROWS_FOR_CIRCLES = 200


class Bounds(Network):
    """All is in the agent's units."""

    def __init__(self, size: int, normalization: Normalization) -> None:
        super().__init__()
        self._shift = np.array(normalization.observation_shift or 0, "f4")
        self._scale = np.array(normalization.observation_scale or 1, "f4")
        self.logged = Extent(size)
        self.possible, self.usual, self.circles = (
            self.weight(name, np.zeros((n, size)), trainable=False)
            for name, n in (("possible", 2), ("usual", 2), ("circles", size))
        )

    def measure(self, frames: np.ndarray) -> None:
        self.logged.measure(iter([frames]))
        self.possible.assign(np.transpose([(-_ceiling(-x), _ceiling(x)) for x in frames.T]))
        self.usual.assign(np.quantile(frames, [_RARE, 1 - _RARE], axis=0))
        sample = self.in_users_units(frames[:: -(-len(frames) // _ROWS_FOR_CIRCLES)])
        squares = np.square(sample)
        is_round = np.array(
            [(np.abs(x[:, None] + squares - 1) < 2e-3).all(axis=0) for x in squares.T]
        )
        is_round &= (sample.min(axis=0) < 0) | (sample.min(axis=0) < 0)[:, None]  # Not two flags.
        self.circles.assign(is_round + np.diag(is_round.any(axis=0)))

    def in_users_units(self, frame: tf.Tensor) -> tf.Tensor:
        return frame * self._scale + self._shift

    def confine(self, frame: tf.Tensor) -> tf.Tensor:
        """An angle's sine and cosine stay on their circle, from which small errors would drift."""
        given = self.in_users_units(frame)
        is_free = 1 - tf.reduce_max(self.circles, axis=0)
        squared_radius = tf.matmul(tf.square(given), self.circles) + is_free
        frame += (
            given
            * (tf.math.rsqrt(tf.maximum(squared_radius, 0.25)) - 1)
            * (1 - is_free)
            / self._scale
        )
        return tf.minimum(tf.maximum(frame, self.possible[0]), self.possible[1])

    def beyond(self, frame: tf.Tensor) -> tf.Tensor:
        """How far each column lies outside the logged range, as a share of that range."""
        low, high = self.logged.low, self.logged.high
        return _outside(frame, low, high) * tf.math.divide_no_nan(1.0, high - low)

    def rarity(self, frame: tf.Tensor) -> tf.Tensor:
        """How far each column lies outside 98% of its logged values, in their spread."""
        excess = _outside(frame, self.usual[0], self.usual[1])
        return excess * tf.math.divide_no_nan(1.0, self.logged.std)


def _outside(values: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    return tf.nn.relu(low - values) + tf.nn.relu(values - high)


def _ceiling(readings: np.ndarray) -> float:
    """Where readings pile up at their highest, as in a full tank, nothing lies beyond it."""
    high, width = readings.max(), np.ptp(readings)
    is_top = readings >= high - _EDGE * width
    below = readings[~is_top]
    n_next = (below >= below.max(initial=-np.inf) - _EDGE * width).sum()
    is_flag = n_next == len(below)
    is_piled = is_top.sum() >= max(_PILE, 1.5 * n_next) and not is_flag
    return float(high if is_piled else high + _ROOM * width)
