"""Ensembles of action-value networks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.task import Task
from tf_offrl.networks.initializers import FAN_IN, Init
from tf_offrl.networks.mlp import MLP, Network, beside
from tf_offrl.ops.backups import pick


class Critics(Network):
    """Scores actions of shape [batch, size] or [batch, n, size]. The ensemble is the first axis."""

    def __init__(
        self,
        task: Task,
        hidden: Sequence[int],
        n_critics: int,
        rng: np.random.Generator,
        init: Init = FAN_IN,
        **options: Any,
    ) -> None:
        super().__init__()
        n_in = task.observations.size + task.actions.size
        self.members = [MLP(n_in, hidden, 1, rng, init, **options) for _ in range(n_critics)]

    def call(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        inputs = beside(observation, action)
        return tf.stack([member(inputs)[..., 0] for member in self.members])

    def first(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self.members[0](beside(observation, action))[..., 0]

    def lowest(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self(observation, action), axis=0)

    def best_of(self, observation: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """The candidate that the first critic, not the lowest, values most."""
        return pick(candidates, tf.argmax(self.first(observation, candidates), axis=1))
