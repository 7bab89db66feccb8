"""Small dense networks that read clean plans, [batch, horizon, channels]."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.agents.diffuser.plans import PlanSpace
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import MLP


class ActionsValue(Network):
    """The value of taking a plan's first `n_steps` actions from its first state.

    It cannot see the states that the plan invents, so guidance can raise it only through actions.
    """

    def __init__(
        self, space: PlanSpace, n_steps: int, hidden: Sequence[int], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.n_steps, self.n_actions = n_steps, space.n_actions
        n_in = space.shape[1] + (n_steps - 1) * self.n_actions
        self.mlp = MLP(n_in, hidden, 1, rng, layer_norm=True)

    def call(self, plans: tf.Tensor, k: tf.Tensor | None = None) -> tf.Tensor:
        read = plans[:, : self.n_steps, : self.n_actions]
        actions = tf.reshape(read, (-1, self.n_steps * self.n_actions))
        return self.mlp(tf.concat([plans[:, 0, self.n_actions :], actions], axis=-1))[:, 0]


class InverseDynamics(Network):
    """The normalised action between each two consecutive states, [batch, horizon - 1, size]."""

    def __init__(self, space: PlanSpace, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = MLP(2 * space.shape[1], hidden, space.action_size, rng)

    def call(self, states: tf.Tensor) -> tf.Tensor:
        return self.mlp(tf.concat([states[:, :-1], states[:, 1:] - states[:, :-1]], axis=-1))
