"""TD3+BC (Fujimoto and Gu, arXiv 2106.06860)."""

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
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class TD3BC(ActorCriticSettings):
    """TD3 with a cloning term, and Q scaled so that the balance ignores the rewards' units."""

    train_steps: int = fields.train_steps(1_000_000)
    update_freq: int = fields.delayed_update_freq()
    alpha: float = setting(2.5, "Weight of Q against cloning.", at_least=0)
    sum_cloning: bool = setting(
        False,
        "Sum the cloning error over an action, so that alpha suits any size. Not in the paper.",
    )
    cosine_decay: bool = fields.actor_cosine_decay()
    policy_noise: float = fields.policy_noise()
    noise_clip: float = fields.noise_clip()
    exploration_noise: float = fields.exploration_noise()

    def build(self, task: Task, seed: int) -> "TD3BCAgent":
        return TD3BCAgent(self, task, np.random.default_rng(seed))


class TD3BCAgent(CriticAgent):
    def __init__(self, settings: TD3BC, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor, self.target_actor = with_target(
            lambda: DeterministicActor(settings, task, settings.actor_layers, rng)
        )
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng))
        self.actor_optimizer = settings.optimizer_for(
            "actor",
            self.actor,
            decay_steps=settings.train_steps // settings.update_freq * settings.cosine_decay,
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)

    def phases(self) -> list[Phase]:
        settings = self.settings
        cycle = [self.update_critics] * (settings.update_freq - 1) + [self.update_all]
        request = settings.transitions()
        return [Phase("main", settings.train_steps, request, cycle)]

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies(self.settings.exploration_noise)

    def runaway_remedy(self, q_mean: float) -> str:
        return "Lower TD3BC.alpha."

    def update_critics(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.critic_optimizer, lambda: self.critic_loss(batch, key))

    def update_all(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = self.update_critics(batch, key, step)
        q_scale = devices.global_mean(lambda: tf.abs(self._actor_q(batch)))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q_scale))
        self.move_targets()
        return metrics

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = min_k Qbar_k(s', pibar(s') + noise)."""
        settings, following = self.settings, batch.next_observation
        action = self.target_actor.noisy(following, key, settings.policy_noise, settings.noise_clip)
        target = self.backup(batch, self.target_critics.lowest(following, action))
        return td_loss(self.critics(batch.observation, batch.action), target)

    def actor_loss(self, batch: Transitions, q_scale: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """mean (pi(s) - a)^2 - alpha mean Q / mean |Q|, with Q = Q_1(s, pi(s))."""
        cloning = tf.reduce_mean(tf.square(self.actor(batch.observation) - batch.action))
        if self.settings.sum_cloning:
            cloning *= self.task.actions.size
        weight = self.settings.alpha / tf.maximum(q_scale, 1e-8)
        loss = cloning - weight * tf.reduce_mean(self._actor_q(batch))
        return loss, {"actor_loss": loss, "cloning_loss": cloning}

    def _actor_q(self, batch: Transitions) -> tf.Tensor:
        return self.critics.first(batch.observation, self.actor(batch.observation))
