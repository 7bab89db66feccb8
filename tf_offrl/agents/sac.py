"""Soft actor-critic, as BRAC uses it to make its datasets."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import GaussianActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.layers import Scalar
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import mix, td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class SAC(ActorCriticSettings):
    """Soft actor-critic with a trained temperature. Nothing keeps it near logged actions."""

    ensemble_q_lambda: float = fields.ensemble_q_lambda(1.0)
    actor_layers: tuple[int, ...] = fields.layers(200, 200)
    critic_layers: tuple[int, ...] = fields.layers(300, 300)
    actor_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    critic_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    alpha_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    alpha_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    target_entropy: float | None = fields.target_entropy()

    def build(self, task: Task, seed: int) -> "SACAgent":
        return SACAgent(self, task, np.random.default_rng(seed))


class SACAgent(CriticAgent):
    def __init__(self, settings: SAC, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = GaussianActor(settings, task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(settings, task, rng, GLOROT)
        )
        self.log_alpha = Scalar(0.0)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, epsilon=1e-7)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics, epsilon=1e-7)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.log_alpha, epsilon=1e-7)

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies()

    def runaway_remedy(self, q_mean: float) -> str:
        return "Nothing keeps SAC near the data, so use an offline agent."

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        critic_key, actor_key, alpha_key = key.split(3)
        self.move_targets(step)
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key))
        metrics |= minimize(self.alpha_optimizer, lambda: self.alpha_loss(batch, alpha_key))
        return metrics | {"alpha": tf.exp(self.log_alpha())}

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = mix_k Qbar_k(s', b) - alpha log pi(b|s')."""
        value = self._soft_value(self.target_critics, batch.next_observation, key)
        return td_loss(self.critics(batch.observation, batch.action), self.backup(batch, value))

    def actor_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean(alpha log pi(b|s) - mix_k Q_k(s, b)), b ~ pi."""
        loss = -tf.reduce_mean(self._soft_value(self.critics, batch.observation, key))
        return loss, {"actor_loss": loss}

    def alpha_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """alpha (H(pi) - target)."""
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = tf.exp(self.log_alpha()) * excess
        return loss, {"alpha_loss": loss}

    def _soft_value(self, critics: Critics, observation: tf.Tensor, key: Key) -> tf.Tensor:
        policy = self.actor(observation)
        raw = policy.sample_raw(key)
        q = mix(critics(observation, tf.tanh(raw)), self.settings.ensemble_q_lambda)
        return q - tf.exp(self.log_alpha()) * policy.log_prob(raw)
