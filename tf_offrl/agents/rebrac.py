"""ReBRAC (Tarasov et al., arXiv 2305.09836)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import devices, fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import DeterministicActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import fan_in, uniform
from tf_offrl.networks.layers import RunningMean
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import td_loss

_MAX_LOG_BETA_FACTOR = 10.0  # By then the actor only clones.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReBRAC(ActorCriticSettings):
    """TD3 with squared-distance penalties on both the actor and the backup, and layer norm."""

    train_steps: int = fields.train_steps(1_000_000)
    batch_size: int = fields.batch_size(1024)
    update_freq: int = fields.delayed_update_freq()
    actor_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    critic_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    actor_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    critic_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    beta_actor: float = setting(0.01, "Weight of the actor's distance from the log.", at_least=0)
    beta_critic: float = setting(0.01, "Weight of that distance in the backup.", at_least=0)
    max_shift: float | None = setting(
        None,
        "Raises beta_actor as needed to keep the actor this near the behaviour, in standard "
        "deviations of the logged actions' noise. Not in the paper.",
        above=0,
    )
    cosine_decay: bool = fields.actor_cosine_decay()
    policy_noise: float = fields.policy_noise()
    noise_clip: float = fields.noise_clip()
    exploration_noise: float = fields.exploration_noise()

    def check(self) -> None:
        if self.max_shift is not None and not self.beta_actor:
            raise InputError("ReBRAC.max_shift multiplies ReBRAC.beta_actor, which must exceed 0.")

    def build(self, task: Task, seed: int) -> "ReBRACAgent":
        return ReBRACAgent(self, task, np.random.default_rng(seed))


class ReBRACAgent(CriticAgent):
    def __init__(self, settings: ReBRAC, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        init = fan_in(bias=0.1)
        self.actor, self.target_actor = with_target(
            lambda: DeterministicActor(
                settings, task, settings.actor_layers, rng, init, last_init=uniform(1e-3)
            )
        )
        self.critics, self.target_critics = with_target(
            lambda: Critics(
                settings,
                task,
                rng,
                init,
                last_init=uniform(3e-3),
            )
        )
        n_actor_steps = -(-settings.train_steps // settings.update_freq)
        decay_steps = n_actor_steps * settings.cosine_decay
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, decay_steps=decay_steps)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        if settings.max_shift is not None:
            self.clone = DeterministicActor(settings, task, settings.actor_layers, rng)
            self.clone_optimizer = settings.optimizer_for(
                "actor", self.clone, decay_steps=decay_steps
            )
            self.log_beta_factor = RunningMean(0.0)

    def phases(self) -> list[Phase]:
        settings = self.settings
        cycle = [self.update_all] + [self.update_critics] * (settings.update_freq - 1)
        request = settings.transitions(next_action=True)
        return [Phase("main", settings.train_steps, request, cycle)]

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies(self.settings.exploration_noise)

    def runaway_remedy(self, q_mean: float) -> str:
        if self.settings.max_shift is not None:
            return "Lower ReBRAC.max_shift."
        return "Raise ReBRAC.beta_actor."

    def update_critics(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.critic_optimizer, lambda: self.critic_loss(batch, key))

    def update_all(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = self.update_critics(batch, key, step)
        self.move_targets()  # Before the actor's step.
        if self.settings.max_shift is not None:
            metrics |= self.update_beta(batch)
            metrics |= minimize(self.clone_optimizer, lambda: self.clone_loss(batch))
        q_scale = devices.global_mean(lambda: tf.abs(self._actor_q(batch)))
        return metrics | minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q_scale))

    def update_beta(self, batch: Transitions) -> Metrics:
        """Dual ascent on shift^2 <= max_shift^2.

        A clone's error is the logged actions' noise. What the actor's error adds to it is the
        actor's squared distance from the behaviour's mean, with no part from a poor fit.
        """
        noise = devices.global_mean(lambda: _squared_distance(self.clone, batch))
        error = devices.global_mean(lambda: _squared_distance(self.actor, batch))
        squared_shift = self.task.actions.size * (error / tf.maximum(noise, 1e-8) - 1)
        excess = tf.clip_by_value(squared_shift / self.settings.max_shift**2 - 1, -1.0, 1.0)
        wanted = self.log_beta_factor() + excess / 2
        self.log_beta_factor.follow(tf.clip_by_value(wanted, 0.0, _MAX_LOG_BETA_FACTOR))
        return {"shift": tf.sqrt(tf.nn.relu(squared_shift)), "beta_actor": self._beta_actor()}

    def clone_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        loss = tf.reduce_mean(_squared_distance(self.clone, batch))
        return loss, {"behavior_loss": loss}

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, V(s') = min_k Qbar_k(s', b) - beta_critic |b - a'|^2."""
        settings, following = self.settings, batch.next_observation
        action = self.target_actor.noisy(following, key, settings.policy_noise, settings.noise_clip)
        distance = tf.reduce_sum(tf.square(action - batch.next_action), axis=-1)
        value = self.target_critics.lowest(following, action) - settings.beta_critic * distance
        values = self.critics(batch.observation, batch.action)
        return td_loss(values, self.backup(batch, value), batch.next_action_weight)

    def actor_loss(self, batch: Transitions, q_scale: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """beta_actor mean |pi(s) - a|^2 - mean Q / mean |Q|, with Q = min_k Q_k(s, pi(s))."""
        cloning = tf.reduce_mean(_squared_distance(self.actor, batch))
        q = tf.reduce_mean(self._actor_q(batch))
        loss = self._beta_actor() * cloning - q / tf.maximum(q_scale, 1e-8)
        return loss, {"actor_loss": loss, "cloning_loss": cloning}

    def _beta_actor(self) -> tf.Tensor | float:
        if self.settings.max_shift is None:
            return self.settings.beta_actor
        return self.settings.beta_actor * tf.exp(self.log_beta_factor())

    def _actor_q(self, batch: Transitions) -> tf.Tensor:
        return self.critics.lowest(batch.observation, self.actor(batch.observation))


def _squared_distance(actor: DeterministicActor, batch: Transitions) -> tf.Tensor:
    return tf.reduce_sum(tf.square(actor(batch.observation) - batch.action), axis=-1)
