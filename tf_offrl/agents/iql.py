"""Implicit Q-learning (Kostrikov, Nair and Levine, arXiv 2110.06169)."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.optimize import blend, every, minimize
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import orthogonal
from tf_offrl.networks.mlp import MLP, Network, with_target
from tf_offrl.ops.backups import td_loss, td_target
from tf_offrl.ops.gaussians import normal_log_prob

_INIT = orthogonal(math.sqrt(2))


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQL(AgentSettings):
    """Values only logged actions, by expectile regression, and clones the better of them."""

    accepts_constant_returns: ClassVar[bool] = True

    train_steps: int = fields.train_steps(1_000_000)
    reward_tune: str = fields.reward_tune("return_range")
    discount: float = fields.discount()
    update_rate: float = fields.update_rate()
    update_freq: int = fields.update_freq()
    n_critics: int = fields.n_critics()
    actor_layers: tuple[int, ...] = fields.layers(256, 256)
    critic_layers: tuple[int, ...] = fields.layers(256, 256)
    value_layers: tuple[int, ...] = fields.layers(256, 256)
    actor_learning_rate: float = fields.learning_rate(3e-4)
    critic_learning_rate: float = fields.learning_rate(3e-4)
    value_learning_rate: float = fields.learning_rate(3e-4)
    actor_dropout: float = setting(
        0.0, "Dropout in the actor while it trains.", at_least=0, below=1
    )
    expectile: float = setting(0.7, "How far V leans to the best logged action.", above=0, below=1)
    beta: float = setting(3.0, "Multiplies the advantage in the cloning weights.", at_least=0)
    max_weight: float = setting(100.0, "The largest cloning weight.", above=0)

    def build(self, task: Task, seed: int) -> "IQLAgent":
        return IQLAgent(self, task, np.random.default_rng(seed))


class GaussianActor(Network):
    """The mean is squashed but samples are not, and the spread ignores the observation."""

    def __init__(self, task: Task, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = MLP(task.observations.size, hidden, task.actions.size, rng, _INIT)
        self.log_std = self.weight("log_std", np.zeros(task.actions.size))

    def call(
        self, observation: tf.Tensor, dropout: float = 0.0, key: Key | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        return tf.tanh(self.mlp(observation, dropout, key)), tf.clip_by_value(
            self.log_std, -5.0, 2.0
        )


class IQLAgent(Agent):
    def __init__(self, settings: IQL, task: Task, rng: np.random.Generator) -> None:
        self.settings = settings
        self.actor = GaussianActor(task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(task, settings.critic_layers, settings.n_critics, rng, _INIT)
        )
        self.value = MLP(task.observations.size, settings.value_layers, 1, rng, _INIT)
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=settings.train_steps
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.value_optimizer = settings.optimizer_for("value", self.value)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size, self.settings.discount)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        def sample(observation: tf.Tensor, key: Key) -> tf.Tensor:
            mean, log_std = self.actor(observation)
            return tf.clip_by_value(mean + tf.exp(log_std) * key.normal(shape_of(mean)), -1.0, 1.0)

        return {
            "main": Policy.stateless(lambda seen, key: self.actor(seen)[0]),
            "explore": Policy.stateless(sample, evaluated=()),
        }

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        settings = self.settings
        q = self.target_critics.lowest(batch.observation, batch.action)
        metrics = minimize(self.value_optimizer, lambda: self.value_loss(batch, q))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q, key))
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        blend(
            self.target_critics,
            self.critics,
            every(settings.update_freq, step, settings.update_rate),
        )
        return metrics

    def value_loss(self, batch: Transitions, q: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        advantage, expectile = q - self.value(batch.observation)[:, 0], self.settings.expectile
        loss = tf.reduce_mean(
            tf.where(advantage > 0, expectile, 1 - expectile) * tf.square(advantage)
        )
        return loss, {"value_loss": loss, "advantage_mean": tf.reduce_mean(advantage)}

    def actor_loss(self, batch: Transitions, q: tf.Tensor, key: Key) -> tuple[tf.Tensor, Metrics]:
        settings, advantage = self.settings, q - self.value(batch.observation)[:, 0]
        weight = tf.exp(tf.minimum(settings.beta * advantage, math.log(settings.max_weight)))
        logged = tf.clip_by_value(batch.action, 1e-5 - 1, 1 - 1e-5)
        log_prob = normal_log_prob(
            logged, *self.actor(batch.observation, settings.actor_dropout, key)
        )
        loss = -tf.reduce_mean(weight * log_prob)
        return loss, {"actor_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        target = td_target(batch, self.value(batch.next_observation)[:, 0])
        return td_loss(self.critics(batch.observation, batch.action), target)
