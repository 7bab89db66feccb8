"""What BRAC's dual and primal forms share (Wu, Tucker and Nachum, arXiv 1911.11361)."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import TransitionRequest, Transitions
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
from tf_offrl.ops.gaussians import SquashedGaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class BRACSettings(ActorCriticSettings):
    warm_start_steps: int = fields.phase_steps(
        20_000, "First updates, in which the actor only imitates."
    )
    ensemble_q_lambda: float = fields.ensemble_q_lambda(1.0)
    actor_layers: tuple[int, ...] = fields.layers(200, 200)
    critic_layers: tuple[int, ...] = fields.layers(300, 300)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-5)
    critic_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    alpha_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    alpha_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    cosine_decay: bool = fields.actor_cosine_decay()
    alpha: float = setting(1.0, "Weight of the divergence; it must outweigh Q.", at_least=0)
    alpha_min: float = setting(0.0, "The least for a trained alpha; not in the paper.", at_least=0)
    alpha_max: float = setting(500.0, "The most that a trained alpha may reach.", above=0)
    train_alpha: bool = setting(False, "Adjust alpha to hold target_divergence.")
    target_divergence: float = setting(
        0.0, "The divergence that a trained alpha aims for. If out of reach, as 0 is, alpha climbs."
    )
    alpha_entropy: float = fields.alpha_entropy(0.0)
    train_alpha_entropy: bool = fields.train_alpha_entropy(False)
    target_entropy: float | None = fields.target_entropy()
    value_penalty: bool = setting(True, "Penalise the backup too (BRAC-v), not only the actor.")
    n_action_samples: int = fields.n_action_samples(10)

    def check(self) -> None:
        if self.alpha_min > self.alpha_max:
            raise InputError(f"{type(self).__name__}.alpha_min must not exceed alpha_max.")


def likelihood_loss(actor: GaussianActor, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
    """-mean log pi(a|s)."""
    loss = -tf.reduce_mean(actor(batch.observation).log_prob_of_action(batch.action))
    return loss, {"behavior_loss": loss}


class BRACAgent(CriticAgent):
    """A subclass supplies `divergence`, and may extend `train_divergence`."""

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator, n_steps: int) -> None:
        """`n_steps` counts the updates in which the actor and the critics train."""
        super().__init__(settings, task)
        self.n_steps = n_steps
        self.actor = GaussianActor(settings, task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(settings, task, rng, GLOROT)
        )
        self.alpha, self.alpha_entropy = Scalar(settings.alpha), Scalar(settings.alpha_entropy)
        self.actor_optimizer = settings.optimizer_for(
            "actor",
            self.actor,
            epsilon=1e-7,
            decay_steps=n_steps * settings.cosine_decay,
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics, epsilon=1e-7)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.alpha, epsilon=1e-7)
        self.entropy_optimizer = settings.optimizer_for("alpha", self.alpha_entropy, epsilon=1e-7)

    def divergence(
        self,
        observation: tf.Tensor,
        policy: SquashedGaussian,
        sample: tf.Tensor,
        logged: Any,
        key: Key,
    ) -> tf.Tensor:
        """One estimate a row. `sample` is the action that the critics are given."""
        raise NotImplementedError

    def train_divergence(self, batch: Transitions, key: Key) -> Metrics:
        return {}

    def brac_phases(self, request: TransitionRequest) -> list[Phase]:
        n_warm = self.settings.warm_start_steps
        return [
            Phase("warm_start", n_warm, request, functools.partial(self.update, use_q=False)),
            Phase("main", self.n_steps - n_warm, request, self.update),
        ]

    def policies(self) -> dict[str, Policy]:
        def max_q(observation: tf.Tensor, key: Key) -> tf.Tensor:
            candidates = self.actor(observation).sample(key, self.settings.n_action_samples)
            return self.critics.best_of(observation, candidates)

        main, explore = self.actor.policies().values()
        ranking = Policy.stateless(max_q, acting_settings=["n_action_samples"])
        return {"main": main, "max_q": ranking, "explore": explore}

    def runaway_remedy(self, q_mean: float) -> str:
        name = type(self.settings).__name__
        if self.settings.value_penalty and q_mean < 0:
            return (
                f"The penalty may outweigh the rewards: set {name}.value_penalty=False. "
                f"Otherwise raise {name}.alpha."
            )
        return f"Raise {name}.alpha, or lower {name}.actor_learning_rate."

    def update(self, batch: Transitions, key: Key, step: tf.Tensor, use_q: bool = True) -> Metrics:
        settings = self.settings
        critic_key, actor_key, divergence_key, alpha_key, entropy_key = key.split(5)
        self.move_targets(step)
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key, use_q))
        metrics |= self.train_divergence(batch, divergence_key)
        if settings.train_alpha:
            metrics |= minimize(self.alpha_optimizer, lambda: self.alpha_loss(batch, alpha_key))
            self.alpha.project(settings.alpha_min, settings.alpha_max)
            metrics["alpha"] = self.alpha()
        if settings.train_alpha_entropy:
            metrics |= minimize(
                self.entropy_optimizer, lambda: self.entropy_loss(batch, entropy_key)
            )
            self.alpha_entropy.project(0.0, math.inf)
            metrics["alpha_entropy"] = self.alpha_entropy()
        return metrics

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = mix_k Qbar_k(s', b) - alpha D(s'), b ~ pi."""
        settings, following = self.settings, batch.next_observation
        action_key, divergence_key = key.split(2)
        policy = self.actor(following)
        raw = policy.sample_raw(action_key)
        next_q = mix(self.target_critics(following, tf.tanh(raw)), settings.ensemble_q_lambda)
        value = next_q - self._entropy_cost(policy, raw)
        if settings.value_penalty:
            penalty = self.divergence(
                following, policy, tf.tanh(raw), batch.next_action, divergence_key
            )
            value -= self.alpha() * penalty
        values = self.critics(batch.observation, batch.action)
        loss, metrics = td_loss(values, self.backup(batch, value), batch.next_action_weight)
        return loss, metrics | {
            "next_q_mean": tf.reduce_mean(next_q),
            "reward_mean": tf.reduce_mean(batch.reward),
            "critic_norm": self.critics.kernel_norm(),
        }

    def actor_loss(self, batch: Transitions, key: Key, use_q: bool) -> tuple[tf.Tensor, Metrics]:
        """mean(alpha D(s) + alpha_entropy log pi(b|s) - mix_k Q_k(s, b)), b ~ pi."""
        action_key, divergence_key = key.split(2)
        policy = self.actor(batch.observation)
        raw = policy.sample_raw(action_key)
        action = tf.tanh(raw)
        divergence = self.divergence(
            batch.observation, policy, action, batch.action, divergence_key
        )
        cost = self.alpha() * divergence + self._entropy_cost(policy, raw)
        if use_q:
            cost -= mix(self.critics(batch.observation, action), self.settings.ensemble_q_lambda)
        loss = tf.reduce_mean(cost)
        return loss, {
            "actor_loss": loss,
            "divergence_mean": tf.reduce_mean(divergence),
            "divergence_std": tf.math.reduce_std(divergence),
            "actor_norm": self.actor.kernel_norm(),
        }

    def alpha_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """-alpha (mean D - target), which raises alpha while D is too large."""
        action_key, divergence_key = key.split(2)
        policy = self.actor(batch.observation)
        action = policy.sample(action_key)
        divergence = self.divergence(
            batch.observation, policy, action, batch.action, divergence_key
        )
        loss = -self.alpha() * (tf.reduce_mean(divergence) - self.settings.target_divergence)
        return loss, {"alpha_loss": loss}

    def entropy_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """alpha_entropy (H(pi) - target)."""
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = self.alpha_entropy() * excess
        return loss, {"alpha_entropy_loss": loss}

    def _entropy_cost(self, policy: SquashedGaussian, raw: tf.Tensor) -> tf.Tensor | float:
        if self.settings.alpha_entropy == 0 and not self.settings.train_alpha_entropy:
            return 0.0
        return self.alpha_entropy() * policy.log_prob(raw)
