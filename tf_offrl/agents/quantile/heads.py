"""Where each head puts its fractions. This is all that FQF, IQN and QR-DQN differ in."""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.core.random import Key
from tf_offrl.networks.initializers import glorot
from tf_offrl.networks.layers import Dense, Network
from tf_offrl.ops.quantiles import midpoints_of


class Atoms(NamedTuple):
    """Both are [batch, n], or [1, n] if all rows share them."""

    fractions: tf.Tensor
    masses: tf.Tensor


class EvenFractions(Network):
    def __init__(self, n: int) -> None:
        super().__init__()
        self.n = n

    def acting(self, features: tf.Tensor) -> Atoms:
        return Atoms((tf.range(self.n, dtype=tf.float32)[None] + 0.5) / self.n, _equal(self.n))

    def choosing(self, features: tf.Tensor, key: Key) -> Atoms:
        """For the backup's action."""
        return self.acting(features)

    def learning(self, features: tf.Tensor, key: Key) -> tuple[Atoms, Atoms]:
        """For the online quantiles, and for their targets."""
        atoms = self.acting(features)
        return atoms, atoms


class RandomFractions(EvenFractions):
    """Acts on even fractions, so that a checkpoint is deterministic."""

    def __init__(self, settings: Any) -> None:
        super().__init__(settings.n_policy_quantiles)
        self.n_online, self.n_target = settings.n_quantiles, settings.n_target_quantiles

    def choosing(self, features: tf.Tensor, key: Key) -> Atoms:
        return _drawn(features, self.n, key)

    def learning(self, features: tf.Tensor, key: Key) -> tuple[Atoms, Atoms]:
        online_key, target_key = key.split(2)
        return _drawn(features, self.n_online, online_key), _drawn(
            features, self.n_target, target_key
        )


class ProposedFractions(EvenFractions):
    def __init__(self, settings: Any, n_features: int, rng: np.random.Generator) -> None:
        super().__init__(settings.n_quantiles)
        self.proposal = Dense(n_features, self.n, rng, glorot(0.01))
        self.weigh_targets = settings.target_weighting == "mass"

    def log_masses(self, features: tf.Tensor) -> tf.Tensor:
        return tf.nn.log_softmax(self.proposal(tf.stop_gradient(features)))

    def acting(self, features: tf.Tensor) -> Atoms:
        masses = tf.stop_gradient(tf.exp(self.log_masses(features)))
        return Atoms(midpoints_of(masses), masses)

    def learning(self, features: tf.Tensor, key: Key) -> tuple[Atoms, Atoms]:
        # Equal weights on unequal fractions would overweight wherever the fractions cluster.
        atoms = self.acting(features)
        return atoms, atoms if self.weigh_targets else Atoms(atoms.fractions, _equal(self.n))


def _equal(n: int) -> tf.Tensor:
    return tf.fill([1, n], 1 / n)


def _drawn(features: tf.Tensor, n: int, key: Key) -> Atoms:
    return Atoms(key.uniform([features.shape[0], n]), _equal(n))
