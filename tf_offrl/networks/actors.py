"""Networks from an observation to an action, or to a distribution over actions."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Policy
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.initializers import FAN_IN, GLOROT, Init
from tf_offrl.networks.mlp import MLP, Network
from tf_offrl.ops.gaussians import SquashedGaussian


class BoundedActor(Network):
    """BRAC's policy: the log standard deviation moves smoothly within (-5, 0)."""

    def __init__(self, task: Task, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = MLP(task.observations.size, hidden, 2 * task.actions.size, rng, GLOROT)

    def call(self, observation: tf.Tensor) -> SquashedGaussian:
        mean, spread = tf.split(self.mlp(observation), 2, axis=-1)
        return SquashedGaussian(mean, -5 + 2.5 * (tf.tanh(spread) + 1))


class ClippedActor(Network):
    """BEAR's policy: the log standard deviation is clipped to [-20, 2]."""

    def __init__(self, task: Task, hidden: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = MLP(task.observations.size, hidden, 2 * task.actions.size, rng, FAN_IN)

    def call(self, observation: tf.Tensor) -> SquashedGaussian:
        mean, log_std = tf.split(self.mlp(observation), 2, axis=-1)
        return SquashedGaussian(mean, tf.clip_by_value(log_std, -20.0, 2.0))


class DeterministicActor(Network):
    """TD3's policy."""

    def __init__(
        self,
        task: Task,
        hidden: Sequence[int],
        rng: np.random.Generator,
        init: Init = FAN_IN,
        last_init: Init | None = None,
    ) -> None:
        super().__init__()
        self.mlp = MLP(
            task.observations.size, hidden, task.actions.size, rng, init, last_init=last_init
        )

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.mlp(observation))

    def noisy(self, observation: tf.Tensor, key: Key, std: float, limit: float = 2.0) -> tf.Tensor:
        action = self(observation)
        noise = tf.clip_by_value(std * key.normal(shape_of(action)), -limit, limit)
        return tf.clip_by_value(action + noise, -1.0, 1.0)

    def policies(self, noise: float) -> dict[str, Policy]:
        explore = Policy.stateless(lambda seen, key: self.noisy(seen, key, noise), evaluated=())
        return {"main": Policy.stateless(lambda seen, key: self(seen)), "explore": explore}


def mode_and_sample(actor: Network, sample_name: str) -> dict[str, Policy]:
    """The policies of an actor that gives a distribution. Only its mode is evaluated."""
    sample = Policy.stateless(lambda seen, key: actor(seen).sample(key), evaluated=())
    return {"main": Policy.stateless(lambda seen, key: actor(seen).mode()), sample_name: sample}
