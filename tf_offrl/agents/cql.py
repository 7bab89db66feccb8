"""Conservative Q-learning for continuous actions (Kumar et al., arXiv 2006.04779)."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import Loss, minimize_together
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.actors import GaussianActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import FAN_IN, glorot, orthogonal
from tf_offrl.networks.layers import Scalar
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import conservative_gap, td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQL(ActorCriticSettings):
    """Soft actor-critic whose critics are pushed down on actions that were not logged."""

    train_steps: int = fields.train_steps(1_000_000)
    actor_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    critic_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-5)
    cql_weight: float = setting(
        10.0, "Weight of the gap; it competes with the rewards.", at_least=0
    )
    n_action_samples: int = setting(10, "Actions from each of the gap's three sources.", at_least=1)
    target_entropy: float | None = fields.target_entropy()

    def build(self, task: Task, seed: int) -> "CQLAgent":
        return CQLAgent(self, task, np.random.default_rng(seed))


class ScaledActor(GaussianActor):
    """The log standard deviation has a trained gain and offset."""

    def __init__(self, settings: CQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task, settings.actor_layers, rng, FAN_IN, last_init=glorot(0.01))
        self.gain, self.offset = Scalar(1.0), Scalar(-1.0)

    def log_std(self, spread: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.gain() * spread + self.offset(), -20.0, 2.0)


class CQLAgent(CriticAgent):
    def __init__(self, settings: CQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = ScaledActor(settings, task, rng)
        hidden, last = orthogonal(math.sqrt(2)), orthogonal(0.01)
        self.critics, self.target_critics = with_target(
            lambda: Critics(settings, task, rng, hidden, last_init=last)
        )
        self.log_temperature = Scalar(0.0)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.temperature_optimizer = settings.optimizer_for(
            "actor", self.log_temperature, weight_decay=0
        )

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies()

    def runaway_remedy(self, q_mean: float) -> str:
        return f"{'Lower' if q_mean < 0 else 'Raise'} CQL.cql_weight."

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        critic_key, actor_key = key.split(2)
        losses: dict[Optimizer, Loss] = {
            self.critic_optimizer: lambda: self.critic_loss(batch, critic_key),
            self.actor_optimizer: lambda: self.actor_loss(batch, actor_key),
            self.temperature_optimizer: lambda: self.temperature_loss(batch, actor_key),
        }
        metrics = minimize_together(losses)
        self.move_targets(step)
        return metrics | {"temperature": tf.exp(self.log_temperature())}

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2 + cql_weight sum_k mean gap_k, with V(s') = min_k Qbar_k."""
        backup_key, proposal_key = key.split(2)
        next_action = self.actor(batch.next_observation).sample(backup_key)
        target = self.backup(batch, self.target_critics.lowest(batch.next_observation, next_action))
        values = self.critics(batch.observation, batch.action)
        td, metrics = td_loss(values, target)
        actions, log_probs = self.proposals(batch, proposal_key)
        gaps = conservative_gap(self.critics(batch.observation, actions), log_probs, values)
        loss = td + self.settings.cql_weight * tf.reduce_sum(tf.reduce_mean(gaps, axis=1))
        return loss, metrics | {"critic_loss": loss, "td_loss": td, "cql_gap": tf.reduce_mean(gaps)}

    def proposals(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """Uniform actions, and the policy's at both observations, with their log-densities."""
        (n_rows, size), n = batch.action.shape, self.settings.n_action_samples
        uniform_key, *keys = key.split(3)
        actions = [uniform_key.uniform([n_rows, n, size], -1.0, 1.0)]
        log_probs = [tf.fill([n_rows, n], -size * math.log(2))]
        for observation, policy_key in zip(
            (batch.observation, batch.next_observation), keys, strict=True
        ):
            policy = self.actor(observation)
            raw = policy.sample_raw(policy_key, n)
            actions.append(tf.tanh(raw))
            log_probs.append(policy.log_prob(raw))
        return tf.concat(actions, axis=1), tf.concat(log_probs, axis=1)

    def actor_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean(T log pi(b|s) - min_k Q_k(s, b)), b ~ pi."""
        policy = self.actor(batch.observation)
        raw = policy.sample_raw(key)
        q = self.critics.lowest(batch.observation, tf.tanh(raw))
        loss = tf.reduce_mean(tf.exp(self.log_temperature()) * policy.log_prob(raw) - q)
        return loss, {"actor_loss": loss}

    def temperature_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """log T (H(pi) - target)."""
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = self.log_temperature() * excess
        return loss, {"temperature_loss": loss}
