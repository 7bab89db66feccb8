"""Networks that give quantiles of the return, [batch, n, actions]."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.networks.layers import Dense, Network
from tf_offrl.networks.mlp import MLP


class FixedQuantiles(Network):
    """QR-DQN's head: an output for each of n evenly spaced fractions."""

    def __init__(
        self,
        settings: Any,
        encoder: Network,
        n_actions: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.encoder, self.n, self.n_actions = encoder, settings.n_quantiles, n_actions
        self.head = _head(settings, encoder.size, self.n * n_actions, rng)

    def call(self, features: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
        return tf.reshape(self.head(features), (-1, self.n, self.n_actions))


class ImplicitQuantiles(Network):
    """IQN's head: the fraction is an input, [batch, n], or [1, n] if all rows share it."""

    def __init__(
        self,
        settings: Any,
        encoder: Network,
        n_actions: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.encoder, self.n_cosines = encoder, settings.n_cosines
        self.embedding = Dense(self.n_cosines, encoder.size, rng)
        self.head = _head(settings, encoder.size, n_actions, rng)

    def call(self, features: tf.Tensor, fractions: tf.Tensor) -> tf.Tensor:
        embedded = tf.nn.relu(self.embedding(cosines(fractions, self.n_cosines)))
        return self.head(features[:, None] * embedded)


def _head(settings: Any, n_in: int, n_out: int, rng: np.random.Generator) -> MLP:
    return MLP(n_in, settings.critic_layers, n_out, rng, layer_norm=settings.critic_layer_norm)


def cosines(fractions: tf.Tensor, n: int) -> tf.Tensor:
    """cos(pi j fraction) for j = 1..n, along a new last axis."""
    turns = fractions[..., None] * (np.arange(1, n + 1, dtype=np.float32) / 2)
    # XLA's cosine on a CPU is not vectorised, and would take most of an update's time. This is
    # the same function to 3e-7: fold the angle into a quarter turn, then take the sine's series.
    angle = (0.25 - tf.abs(turns - tf.floor(turns + 0.5))) * (2 * math.pi)
    series = [(-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(6))]
    return angle * tf.math.polyval(series, tf.square(angle))
