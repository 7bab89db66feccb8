"""Gaussian distributions over actions."""

import dataclasses
import math
from typing import Any

import tensorflow as tf

from tf_offrl.core.random import Key, shape_of
from tf_offrl.ops.densities import tfp, transformed

_EDGE = 1e-3  # A logged action of exactly 1 has no finite pre-tanh value.


def diagonal_normal(mean: tf.Tensor, log_std: tf.Tensor) -> Any:
    distributions = tfp().distributions
    return distributions.Independent(distributions.Normal(mean, tf.exp(log_std)), 1)


def normal_log_prob(value: tf.Tensor, mean: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
    """Summed over the last axis."""
    return tf.reduce_sum(tfp().distributions.Normal(mean, tf.exp(log_std)).log_prob(value), -1)


def kl_from_unit_normal(mean: tf.Tensor, log_std: tf.Tensor) -> tf.Tensor:
    normal = tfp().distributions.Normal
    return normal(mean, tf.exp(log_std)).kl_divergence(normal(0.0, 1.0))


@dataclasses.dataclass(frozen=True)
class SquashedGaussian:
    """tanh of a diagonal Gaussian. A `raw` value is one before tanh.

    Parameters are [batch, size]. Values are [batch, size] or [batch, n, size].
    """

    mean: tf.Tensor
    log_std: tf.Tensor

    def mode(self) -> tf.Tensor:
        return tf.tanh(self.mean)

    def distribution(self) -> Any:
        return transformed(diagonal_normal(self.mean, self.log_std), tfp().bijectors.Tanh())

    def sample_raw(self, key: Key, n: int | None = None) -> tf.Tensor:
        batch, size = shape_of(self.mean)
        noise = key.normal([batch, size] if n is None else [batch, n, size])
        mean, log_std = self._shaped_for(noise)
        return mean + tf.exp(log_std) * noise

    def sample(self, key: Key, n: int | None = None) -> tf.Tensor:
        return tf.tanh(self.sample_raw(key, n))

    def raw_log_prob(self, raw: tf.Tensor) -> tf.Tensor:
        """The Gaussian's own density, with no Jacobian."""
        return normal_log_prob(raw, *self._shaped_for(raw))

    def log_prob(self, raw: tf.Tensor) -> tf.Tensor:
        """The density of tanh(raw), which stays finite where tanh saturates."""
        # TFP's Tanh would cache this Jacobian, and so keep the whole graph alive for good.
        log_slopes = 2 * (math.log(2) - raw - tf.nn.softplus(-2 * raw))
        return self.raw_log_prob(raw) - tf.reduce_sum(log_slopes, -1)

    def log_prob_of_action(self, action: tf.Tensor) -> tf.Tensor:
        return self.log_prob(tf.atanh(tf.clip_by_value(action, _EDGE - 1, 1 - _EDGE)))

    def entropy_above(self, target: float | None, key: Key) -> tf.Tensor:
        """The batch's mean entropy, from one sample a row, less `target` (by default -size)."""
        entropy = -tf.reduce_mean(self.log_prob(self.sample_raw(key)))
        return entropy - (-self.mean.shape[-1] if target is None else target)

    def _shaped_for(self, values: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        if values.shape.rank == 3:
            return self.mean[:, None], self.log_std[:, None]
        return self.mean, self.log_std
