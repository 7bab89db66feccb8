"""Networks from an observation to an action, or to a distribution over actions."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import FAN_IN, GLOROT, Init
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import MLP, ObservationMLP
from tf_offrl.ops import choices
from tf_offrl.ops.gaussians import SquashedGaussian

_CHOICE_NOISE = 0.78  # Over the number of levels, it reaches each neighbour a tenth of the time.


class GaussianActor(Network):
    """BRAC's tanh-Gaussian policy: the log standard deviation moves smoothly within (-5, 0)."""

    def __init__(
        self,
        settings: AgentSettings,
        task: Task,
        hidden: Sequence[int],
        rng: np.random.Generator,
        init: Init = GLOROT,
        **options: Any,
    ) -> None:
        super().__init__()
        self.mlp = ObservationMLP(
            settings, task, hidden, 2 * task.actions.size, rng, init, **options
        )

    def call(self, observation: tf.Tensor) -> SquashedGaussian:
        mean, spread = tf.split(self.mlp(observation), 2, axis=-1)
        return SquashedGaussian(mean, self.log_std(spread))

    def log_std(self, spread: tf.Tensor) -> tf.Tensor:
        return -5 + 2.5 * (tf.tanh(spread) + 1)

    def policies(self, sampling: str = "explore") -> dict[str, Policy]:
        """`main` takes the mode and is evaluated. The policy named `sampling` draws."""

        def density(observation: tf.Tensor, *_: Any) -> Any:
            return self(observation).distribution()

        sample = Policy.stateless(lambda seen, key: self(seen).sample(key), evaluated=())
        main = Policy.stateless(lambda seen, key: self(seen).mode())
        both = {"main": main, sampling: sample}
        return {name: dataclasses.replace(p, distribution=density) for name, p in both.items()}


class DeterministicActor(Network):
    """TD3's policy."""

    def __init__(
        self,
        settings: AgentSettings,
        task: Task,
        hidden: Sequence[int],
        rng: np.random.Generator,
        init: Init = FAN_IN,
        **options: Any,
    ) -> None:
        super().__init__()
        self.mlp = ObservationMLP(settings, task, hidden, task.actions.size, rng, init, **options)
        self._actions = task.actions

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        return tf.tanh(self.mlp(observation))

    def noisy(self, observation: tf.Tensor, key: Key, std: Any, limit: float = 2.0) -> tf.Tensor:
        action = self(observation)
        noise = tf.clip_by_value(std * key.normal(shape_of(action)), -limit, limit)
        return tf.clip_by_value(action + noise, -1.0, 1.0)

    def policies(self, noise: float) -> dict[str, Policy]:
        std: Any = noise
        if noise and self._actions.levels:  # Noise that suits an amount would never flip a switch.
            least = [_CHOICE_NOISE / len(each) if each else 0 for each in self._actions.levels]
            std = np.maximum(noise, least).astype(np.float32)
        explore = Policy.stateless(lambda seen, key: self.noisy(seen, key, std), evaluated=())
        return {"main": Policy.stateless(lambda seen, key: self(seen)), "explore": explore}


class ChoiceNetwork(Network):
    """A number for each discrete action: a logit, or a value."""

    def __init__(
        self,
        settings: AgentSettings,
        task: Task,
        hidden: Sequence[int],
        rng: np.random.Generator,
        init: Init = FAN_IN,
    ) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        self.mlp = MLP(self.encoder.size, hidden, task.actions.size, rng, init)

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        return self.mlp(self.encoder(observation))


def choice_policies(logits_of: Callable[..., tf.Tensor]) -> tuple[Policy, Policy]:
    """The likeliest allowed action, and a draw, from `logits_of(observation, action_mask)`."""

    def logits(observation: tf.Tensor, action_mask: choices.Mask = None, **goal: Any) -> tf.Tensor:
        return choices.masked(logits_of(observation, action_mask, **goal), action_mask)

    def density(observation: tf.Tensor, *_: Any, **given: tf.Tensor) -> Any:
        return choices.distribution(logits(observation, **given))

    def likeliest(observation: tf.Tensor, key: Key, **given: tf.Tensor) -> tf.Tensor:
        return choices.best(logits(observation, **given))

    def drawn(observation: tf.Tensor, key: Key, **given: tf.Tensor) -> tf.Tensor:
        return key.categorical(logits(observation, **given))

    return (
        Policy.stateless(likeliest, distribution=density),
        Policy.stateless(drawn, distribution=density, evaluated=()),
    )
