"""Conservative Q-learning for continuous actions (Kumar et al., arXiv 2006.04779)."""

import dataclasses
import math

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.optimize import apply, blend, every, gradients
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.networks.actors import mode_and_sample
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import glorot, orthogonal
from tf_offrl.networks.mlp import MLP, Network, Scalar, with_target
from tf_offrl.ops.backups import td_loss, td_target
from tf_offrl.ops.gaussians import SquashedGaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class CQL(AgentSettings):
    """Soft actor-critic whose critics are pushed down on actions that were not logged."""

    train_steps: int = fields.train_steps(1_000_000)
    normalize_observations: bool = fields.normalize_observations(True)
    discount: float = fields.discount()
    update_rate: float = fields.update_rate()
    update_freq: int = fields.update_freq()
    n_critics: int = fields.n_critics()
    actor_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    critic_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    actor_learning_rate: float = fields.learning_rate(3e-5)
    critic_learning_rate: float = fields.learning_rate(3e-4)
    cql_weight: float = setting(
        10.0, "Weight of the gap; it competes with the rewards.", at_least=0
    )
    n_action_samples: int = setting(10, "Actions from each of the gap's three sources.", at_least=1)
    target_entropy: float | None = fields.target_entropy()

    def build(self, task: Task, seed: int) -> "CQLAgent":
        return CQLAgent(self, task, np.random.default_rng(seed))


class ScaledActor(Network):
    """The log standard deviation has a trained gain and offset."""

    def __init__(self, task: Task, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
        super().__init__()
        self.mlp = MLP(
            task.observations.size, hidden, 2 * task.actions.size, rng, last_init=glorot(0.01)
        )
        self.gain, self.offset = Scalar(1.0), Scalar(-1.0)

    def call(self, observation: tf.Tensor) -> SquashedGaussian:
        mean, spread = tf.split(self.mlp(observation), 2, axis=-1)
        return SquashedGaussian(
            mean, tf.clip_by_value(self.gain() * spread + self.offset(), -20.0, 2.0)
        )


class CQLAgent(Agent):
    def __init__(self, settings: CQL, task: Task, rng: np.random.Generator) -> None:
        self.settings = settings
        self.actor = ScaledActor(task, settings.actor_layers, rng)
        hidden, last = orthogonal(math.sqrt(2)), orthogonal(0.01)
        self.critics, self.target_critics = with_target(
            lambda: Critics(
                task, settings.critic_layers, settings.n_critics, rng, hidden, last_init=last
            )
        )
        self.log_temperature = Scalar(0.0)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.temperature_optimizer = settings.optimizer_for("actor", self.log_temperature)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size, self.settings.discount)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        return mode_and_sample(self.actor, "explore")

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        settings = self.settings
        critic_key, actor_key = key.split(2)
        losses = {
            self.critic_optimizer: lambda: self.critic_loss(batch, critic_key),
            self.actor_optimizer: lambda: self.actor_loss(batch, actor_key),
            self.temperature_optimizer: lambda: self.temperature_loss(batch, actor_key),
        }
        # All three gradients are taken before any variable moves.
        taken = [(optimizer, *gradients([optimizer], loss)) for optimizer, loss in losses.items()]
        metrics: Metrics = {}
        for optimizer, (found,), diagnostics in taken:
            apply(optimizer, found)
            metrics |= diagnostics
        blend(
            self.target_critics,
            self.critics,
            every(settings.update_freq, step, settings.update_rate),
        )
        return metrics | {"temperature": tf.exp(self.log_temperature())}

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        backup_key, proposal_key = key.split(2)
        next_action = self.actor(batch.next_observation).sample(backup_key)
        target = td_target(batch, self.target_critics.lowest(batch.next_observation, next_action))
        values = self.critics(batch.observation, batch.action)
        td, metrics = td_loss(values, target)
        actions, log_probs = self.proposals(batch, proposal_key)
        gaps = (
            tf.reduce_logsumexp(self.critics(batch.observation, actions) - log_probs, -1) - values
        )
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
        policy = self.actor(batch.observation)
        raw = policy.sample_raw(key)
        q = self.critics.lowest(batch.observation, tf.tanh(raw))
        loss = tf.reduce_mean(tf.exp(self.log_temperature()) * policy.log_prob(raw) - q)
        return loss, {"actor_loss": loss}

    def temperature_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = self.log_temperature() * excess
        return loss, {"temperature_loss": loss}
