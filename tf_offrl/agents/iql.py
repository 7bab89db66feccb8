"""Implicit Q-learning (Kostrikov, Nair and Levine, arXiv 2110.06169)."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import orthogonal
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import ObservationMLP, with_target
from tf_offrl.ops.backups import td_loss
from tf_offrl.ops.expectiles import advantage_weights, expectile_loss
from tf_offrl.ops.gaussians import diagonal_normal, normal_log_prob

_INIT = orthogonal(math.sqrt(2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQL(ActorCriticSettings):
    """Values only logged actions, by expectile regression, and clones the better of them."""

    accepts_constant_returns: ClassVar[bool] = True

    train_steps: int = fields.train_steps(1_000_000)
    value_layers: tuple[int, ...] = fields.layers(256, 256)
    value_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    value_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_dropout: float = setting(
        0.0, "Dropout in the actor while it trains.", at_least=0, below=1
    )
    expectile: float = fields.expectile()
    beta: float = fields.advantage_beta()
    max_weight: float = fields.max_weight()

    def build(self, task: Task, seed: int) -> "IQLAgent":
        return IQLAgent(self, task, np.random.default_rng(seed))


class UnsquashedActor(Network):
    """The mean is squashed but samples are not, and the spread ignores the observation."""

    def __init__(self, settings: IQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = ObservationMLP(
            settings, task, settings.actor_layers, task.actions.size, rng, _INIT
        )
        self.log_std = self.weight("log_std", np.zeros(task.actions.size))

    def call(
        self, observation: tf.Tensor, dropout: float = 0.0, key: Key | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.tanh(self.mlp(observation, dropout=dropout, key=key)), tf.clip_by_value(
            self.log_std, -5.0, 2.0
        )


class IQLAgent(CriticAgent):
    def __init__(self, settings: IQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = UnsquashedActor(settings, task, rng)
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng, _INIT))
        self.value = ObservationMLP(settings, task, settings.value_layers, 1, rng, _INIT)
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=settings.train_steps
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.value_optimizer = settings.optimizer_for("value", self.value)

    def policies(self) -> dict[str, Policy]:
        def sample(observation: tf.Tensor, key: Key) -> tf.Tensor:
            mean, log_std = self.actor(observation)
            return tf.clip_by_value(mean + tf.exp(log_std) * key.normal(shape_of(mean)), -1.0, 1.0)

        def density(observation: tf.Tensor, *_: Any) -> Any:
            return diagonal_normal(*self.actor(observation))

        return {
            "main": Policy.stateless(lambda seen, key: self.actor(seen)[0], distribution=density),
            "explore": Policy.stateless(sample, evaluated=(), distribution=density),
        }

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        q = self.target_critics.lowest(batch.observation, batch.action)
        metrics = minimize(self.value_optimizer, lambda: self.value_loss(batch, q))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q, key))
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        self.move_targets(step)
        return metrics

    def value_loss(self, batch: Transitions, q: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """The expectile loss of u = min_k Qbar_k(s, a) - V(s)."""
        advantage = q - self.value(batch.observation)[:, 0]
        loss = expectile_loss(advantage, self.settings.expectile)
        return loss, {"value_loss": loss, "advantage_mean": tf.reduce_mean(advantage)}

    def actor_loss(self, batch: Transitions, q: tf.Tensor, key: Key) -> tuple[tf.Tensor, Metrics]:
        """-mean(min(exp(beta u), max_weight) log pi(a|s))."""
        settings, advantage = self.settings, q - self.value(batch.observation)[:, 0]
        weight = advantage_weights(advantage, settings.beta, settings.max_weight)
        logged = tf.clip_by_value(batch.action, 1e-5 - 1, 1 - 1e-5)
        log_prob = normal_log_prob(
            logged, *self.actor(batch.observation, settings.actor_dropout, key)
        )
        loss = -tf.reduce_mean(weight * log_prob)
        return loss, {"actor_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with the value network's V(s')."""
        target = self.backup(batch, self.value(batch.next_observation)[:, 0])
        return td_loss(self.critics(batch.observation, batch.action), target)
