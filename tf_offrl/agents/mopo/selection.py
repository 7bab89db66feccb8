"""Judging the dynamics on held-out episodes while they train."""

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices
from tf_offrl.core.agent import Metrics
from tf_offrl.networks.dynamics import Dynamics
from tf_offrl.networks.layers import Network

_RATE = 0.05  # With a tenth of the rows held out, the errors average over some 200 updates.
_ENDINGS_RATE = 1e-3
_TOLERANCE = 1.1  # The running error is noisy, so a member must get this much worse to be frozen.


class HeldOutRecord(Network):
    """Each member's running error, of which predicting the mean change would score 1."""

    def __init__(self, n_members: int, size: int) -> None:
        super().__init__()
        self.errors = self.weight("errors", np.full((n_members, size), 2), trainable=False)
        self.lowest = self.weight("lowest", np.full(n_members, 2), trainable=False)
        self.endings = self.weight("endings", np.zeros(3), trainable=False)

    def note(
        self, held: tf.Tensor, errors: tf.Tensor, endings: tf.Tensor, ended: tf.Tensor
    ) -> Metrics:
        """`held` and `ended` are 1 or 0 for each row. The others come from `Dynamics.loss`."""
        share = 1 / devices.n_replicas()
        change = tf.reduce_mean(held[:, None] * (errors - self.errors[:, None]), axis=1)
        predicted = tf.reduce_mean(endings, axis=0)
        counts = tf.reduce_mean(held * tf.stack([predicted * ended, ended, predicted]), axis=1)
        self.errors.value.assign(self.errors + _RATE * devices.global_sum(share * change))
        self.endings.value.assign(
            (1 - _ENDINGS_RATE) * self.endings + devices.global_sum(share * counts)
        )
        self.lowest.value.assign(tf.minimum(self.lowest, tf.reduce_mean(self.errors, axis=1)))
        hits, logged, foreseen = tf.unstack(tf.convert_to_tensor(self.endings))
        return {
            "held_out_error": tf.reduce_mean(self.errors),
            "held_out_errors": tf.reduce_mean(self.errors, axis=0),
            "ending_recall": tf.math.divide_no_nan(hits, logged),
            "ending_precision": tf.math.divide_no_nan(hits, foreseen),
        }

    def keep_best(self, kept: Dynamics, trained: Dynamics) -> None:
        """Copies the members that are still about as good as they have ever been."""
        good = tf.reduce_mean(self.errors, axis=1) <= _TOLERANCE * self.lowest
        for old, new in zip(kept.variables, trained.variables, strict=True):
            is_stacked = len(old.shape) == 3
            old.value.assign(tf.where(good[:, None, None], new, old) if is_stacked else new)

    def elites(self, n: int) -> tf.Tensor:
        """1 for the n best members, and 0 for the rest."""
        error, order = tf.convert_to_tensor(self.lowest), tf.range(self.lowest.shape[0])
        ahead = (error < error[:, None]) | ((error == error[:, None]) & (order < order[:, None]))
        return tf.cast(tf.reduce_sum(tf.cast(ahead, tf.float32), axis=1) < n, tf.float32)
