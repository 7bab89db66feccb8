"""What each of SVG's policies pays for a limit, and for the state that it leaves behind.

All are trained by plain gradient steps on terms whose gradient is the wanted change.
"""

from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.core.limits import Outcome
from tf_offrl.networks.layers import Network

_NEVER_MARGIN, _MEAN_MARGIN = 0.25, 0.1  # In spreads of the quantity, for the main policy.
_N_ERRORS, _SLOW = 3, 0.55
_DAMPING = 3.0  # A multiplier that only added up the excess would swing for ever.


class Prices(Network):
    """`cautions` has a number for each policy. One more doubles its margins."""

    def __init__(self, limits: Sequence[Outcome], cautions: Sequence[int], size: int) -> None:
        super().__init__()
        self._limits, self._margins = tuple(limits), 2 ** np.array(cautions, "f4")[:, None]
        self.costates, self.offsets = (
            self.weight(name, np.zeros((len(cautions), 1, size)))
            for name in ("costates", "offsets")
        )
        self.slow_unit = self.weight("slow_unit", np.zeros(size), trainable=False)
        if limits:
            self.multipliers, self.excess = (
                self.weight(name, np.zeros((len(cautions), len(limits))))
                for name in ("multipliers", "excess")
            )

    def find_slow_states(self, frames: np.ndarray, is_moved: np.ndarray, horizon: int) -> None:
        """Those that the log shows to outlast a stretch. They are measured in their spreads."""
        changes, spread = frames[horizon:] - frames[: len(frames[horizon:])], frames.std(axis=0)
        if len(changes):
            self.slow_unit.assign(
                spread * is_moved * (np.median(np.abs(changes), 0) < _SLOW * spread)
            )

    def start(self) -> tf.Tensor:
        """To add to a replay's first state. The costates' gradient is then that state's worth."""
        return self.slow_unit * (tf.stop_gradient(self.offsets) + _only_gradient(self.costates))

    def decay(self) -> tf.Tensor:
        """With it, a step moves the costates towards that worth."""
        return tf.reduce_sum(tf.square(self.costates) / 2 + 0 * self.offsets)

    def settling(self, gaps: tf.Tensor) -> tf.Tensor:
        """Each replay then starts as far from the log as the last ones ended, as in a long run."""
        return tf.reduce_sum(tf.square(self.offsets - tf.stop_gradient(self._slow(gaps)))) / 2

    def worth(self, frames: tf.Tensor) -> tf.Tensor:
        """Of a replay's last state, to first order. Without it a policy would skimp on upkeep."""
        return tf.reduce_sum(
            tf.stop_gradient(self.costates) * self._slow(frames), axis=-1, keepdims=True
        )

    def penalty(
        self,
        replayed: tf.Tensor,
        logged: tf.Tensor,
        error: tf.Tensor,
        spread: tf.Tensor,
        mean: Callable[[tf.Tensor], tf.Tensor],
        weight: float,
    ) -> tf.Tensor:
        """For each policy: a hinge before each `never`, and a Lagrangian for each mean.

        The last axis of the first four is the limits. `error` is the twin's, one step ahead.
        """
        limits, margins = self._limits, self._margins
        room = _N_ERRORS * error + _NEVER_MARGIN * margins * spread
        nearness = mean(tf.nn.relu(replayed + room[:, None]) / spread)
        allowed, usual = np.array([(e.bound / e.steps, e.logged / e.steps) for e in limits], "f4").T
        target = allowed - _MEAN_MARGIN * margins * tf.minimum(spread, np.abs(allowed))
        excess = (usual + mean(replayed - logged) - target) / spread
        price = tf.nn.relu(self.multipliers + _DAMPING * self.excess)
        lagrangian = tf.stop_gradient(price) * excess
        # The loss is a sum over the steps, so these are scaled back to one.
        learning = _only_gradient(self.excess) * tf.stop_gradient(self.excess - excess)
        learning -= _only_gradient(self.multipliers) * tf.stop_gradient(excess) / _DAMPING
        is_never = np.array([each.kind == "never" for each in limits])
        terms = tf.where(is_never, weight * nearness, lagrangian + learning / replayed.shape[1])
        return tf.reduce_sum(terms, axis=-1)

    def _slow(self, frames: tf.Tensor) -> tf.Tensor:
        return frames * tf.math.divide_no_nan(1.0, self.slow_unit)

    def project(self, horizon: int) -> None:
        """Under a policy that is unstable for a while, the costates would grow without end."""
        self.costates.value.assign(tf.clip_by_value(self.costates, -2.0 * horizon, 2.0 * horizon))
        if self._limits:
            self.multipliers.value.assign(tf.nn.relu(self.multipliers))


def _only_gradient(variable: tf.Tensor) -> tf.Tensor:
    return variable - tf.stop_gradient(variable)
