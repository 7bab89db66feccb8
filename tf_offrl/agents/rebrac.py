"""ReBRAC (Tarasov et al., arXiv 2305.09836)."""

import dataclasses

import numpy as np
import tensorflow as tf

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
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import td_loss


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
    cosine_decay: bool = fields.actor_cosine_decay()
    policy_noise: float = fields.policy_noise()
    noise_clip: float = fields.noise_clip()
    exploration_noise: float = fields.exploration_noise()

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
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=n_actor_steps * settings.cosine_decay
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)

    def phases(self) -> list[Phase]:
        settings = self.settings
        cycle = [self.update_all] + [self.update_critics] * (settings.update_freq - 1)
        request = settings.transitions(next_action=True)
        return [Phase("main", settings.train_steps, request, cycle)]

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies(self.settings.exploration_noise)

    def runaway_remedy(self, q_mean: float) -> str:
        return "Raise ReBRAC.beta_actor."

    def update_critics(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.critic_optimizer, lambda: self.critic_loss(batch, key))

    def update_all(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = self.update_critics(batch, key, step)
        self.move_targets()  # Before the actor's step.
        q_scale = devices.global_mean(lambda: tf.abs(self._actor_q(batch)))
        return metrics | minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q_scale))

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
        distance = tf.reduce_sum(tf.square(self.actor(batch.observation) - batch.action), axis=-1)
        cloning, q = tf.reduce_mean(distance), tf.reduce_mean(self._actor_q(batch))
        loss = self.settings.beta_actor * cloning - q / tf.maximum(q_scale, 1e-8)
        return loss, {"actor_loss": loss, "cloning_loss": cloning}

    def _actor_q(self, batch: Transitions) -> tf.Tensor:
        return self.critics.lowest(batch.observation, self.actor(batch.observation))
