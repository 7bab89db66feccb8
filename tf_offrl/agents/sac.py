"""Soft actor-critic, as BRAC uses it to make its datasets."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.optimize import blend, every, minimize
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.value_range import value_range_warnings
from tf_offrl.networks.actors import BoundedActor, mode_and_sample
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import Scalar, with_target
from tf_offrl.ops.backups import mix, td_loss, td_target


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(AgentSettings):
    """Soft actor-critic with a trained temperature. Nothing keeps it near logged actions."""

    discount: float = fields.discount()
    update_rate: float = fields.update_rate()
    update_freq: int = fields.update_freq()
    n_critics: int = fields.n_critics()
    ensemble_q_lambda: float = fields.ensemble_q_lambda(1.0)
    actor_layers: tuple[int, ...] = fields.layers(200, 200)
    critic_layers: tuple[int, ...] = fields.layers(300, 300)
    actor_learning_rate: float = fields.learning_rate(5e-4)
    critic_learning_rate: float = fields.learning_rate(5e-4)
    alpha_learning_rate: float = fields.learning_rate(5e-4)
    actor_weight_decay: float = fields.weight_decay()
    critic_weight_decay: float = fields.weight_decay()
    target_entropy: float | None = fields.target_entropy()

    def build(self, task: Task, seed: int) -> "SACAgent":
        return SACAgent(self, task, np.random.default_rng(seed))


class SACAgent(Agent):
    def __init__(self, settings: SAC, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task
        self.actor = BoundedActor(task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(task, settings.critic_layers, settings.n_critics, rng, GLOROT)
        )
        self.log_alpha = Scalar(0.0)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, epsilon=1e-7)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics, epsilon=1e-7)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.log_alpha, epsilon=1e-7)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size, self.settings.discount)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        return mode_and_sample(self.actor, "explore")

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        remedy = "SAC has no setting against this. Use an offline agent, such as BRACPrimal."
        return value_range_warnings(metrics, self.task, self.settings.discount, remedy)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        settings = self.settings
        critic_key, actor_key, alpha_key = key.split(3)
        blend(
            self.target_critics,
            self.critics,
            every(settings.update_freq, step, settings.update_rate),
        )
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key))
        metrics |= minimize(self.alpha_optimizer, lambda: self.alpha_loss(batch, alpha_key))
        return metrics | {"alpha": tf.exp(self.log_alpha())}

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        value = self._soft_value(self.target_critics, batch.next_observation, key)
        return td_loss(self.critics(batch.observation, batch.action), td_target(batch, value))

    def actor_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        loss = -tf.reduce_mean(self._soft_value(self.critics, batch.observation, key))
        return loss, {"actor_loss": loss}

    def alpha_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = tf.exp(self.log_alpha()) * excess
        return loss, {"alpha_loss": loss}

    def _soft_value(self, critics: Critics, observation: tf.Tensor, key: Key) -> tf.Tensor:
        policy = self.actor(observation)
        raw = policy.sample_raw(key)
        q = mix(critics(observation, tf.tanh(raw)), self.settings.ensemble_q_lambda)
        return q - tf.exp(self.log_alpha()) * policy.log_prob(raw)
