"""Advantage-weighted actor-critic (Nair, Gupta, Dalal and Levine, arXiv 2006.09359).

It uses only `tf_offrl.custom`, so a copy of this file is a start for an agent of your own.
"""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl import custom


@dataclasses.dataclass(frozen=True, kw_only=True)
class AWAC(custom.ActorCriticSettings):
    """Clones the logged actions, favouring those that the critics rate above the policy's own."""

    beta: float = custom.setting(1.0, "Multiplies the advantage: 1 / lambda.", at_least=0)
    max_weight: float = custom.setting(
        100.0, "The largest cloning weight. Not in the paper.", above=0
    )

    def build(self, task: custom.Task, seed: int) -> custom.Agent:
        return AWACAgent(self, task, np.random.default_rng(seed))


class AWACAgent(custom.CriticAgent):
    def __init__(self, settings: AWAC, task: custom.Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = custom.GaussianActor(settings, task, settings.actor_layers, rng)
        self.critics, self.target_critics = custom.with_target(
            lambda: custom.Critics(settings, task, rng)
        )
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)

    def phases(self) -> list[custom.Phase]:
        settings = self.settings
        return [custom.Phase("main", settings.train_steps, settings.transitions(), self.update)]

    def policies(self) -> dict[str, custom.Policy]:
        return self.actor.policies()

    def update(self, batch: custom.Transitions, key: custom.Key, step: tf.Tensor) -> custom.Metrics:
        critic_key, actor_key = key.split(2)
        metrics = custom.minimize(
            self.critic_optimizer, lambda: self.critic_loss(batch, critic_key)
        )
        metrics |= custom.minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key))
        self.move_targets(step)
        return metrics

    def critic_loss(
        self, batch: custom.Transitions, key: custom.Key
    ) -> tuple[tf.Tensor, custom.Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = min_k Qbar_k(s', b), b ~ pi."""
        following = batch.next_observation
        value = self.target_critics.lowest(following, self.actor(following).sample(key))
        return custom.td_loss(
            self.critics(batch.observation, batch.action), self.backup(batch, value)
        )

    def actor_loss(
        self, batch: custom.Transitions, key: custom.Key
    ) -> tuple[tf.Tensor, custom.Metrics]:
        """-mean(w log pi(a|s)), with w = min(exp(beta (Q(s, a) - Q(s, b))), max_weight), b ~ pi."""
        policy = self.actor(batch.observation)
        both = tf.stack([batch.action, policy.sample(key)], axis=1)
        logged, own = tf.unstack(self.critics.lowest(batch.observation, both), axis=1)
        weights = custom.advantage_weights(
            logged - own, self.settings.beta, self.settings.max_weight
        )
        loss = -tf.reduce_mean(weights * policy.log_prob_of_action(batch.action))
        return loss, {"actor_loss": loss, "weight_mean": tf.reduce_mean(weights)}
