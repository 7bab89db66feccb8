"""BRAC in dual form: a discriminator measures the divergence, so no behaviour model is needed."""

import dataclasses
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.brac.base import BRACAgent, BRACSettings, likelihood_loss
from tf_offrl.base.settings import setting, with_default
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase
from tf_offrl.core.batches import Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import ObservationMLP
from tf_offrl.ops.divergences import dual_divergence, gradient_penalty
from tf_offrl.ops.gaussians import SquashedGaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class BRACDual(BRACSettings):
    """Behaviour-regularised actor-critic with a learned divergence (arXiv 1911.11361)."""

    # The gradient penalty caps the discriminator's slope, so a small alpha collapses.
    alpha: float = with_default(BRACSettings, "alpha", 30.0)
    value_penalty: bool = with_default(BRACSettings, "value_penalty", False)
    divergence_name: str = setting("kl", "kl, or w for Wasserstein.", choices=("kl", "w"))
    c_iter: int = setting(3, "Discriminator steps an update, each on a new batch.", at_least=1)
    gp_weight: float = setting(5.0, "Weight of the gradient penalty.", at_least=0)
    discriminator_layers: tuple[int, ...] = fields.layers(300, 300)
    discriminator_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    discriminator_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    discriminator_weight_decay: float = fields.weight_decay()
    cloning_steps: int = fields.phase_steps(
        0, "First updates, which fit the actor to the logged actions. Not in the paper."
    )
    cloning_learning_rate: fields.Rate = fields.learning_rate(3e-3)
    cloning_weight: float = setting(
        0.0, "Weight of that fit in the actor's later updates. Not in the paper.", at_least=0
    )

    def check(self) -> None:
        super().check()
        if self.cloning_steps:
            both = self.cloning_steps + self.warm_start_steps
            self.require_within_run("cloning_steps + warm_start_steps", both)

    def build(self, task: Task, seed: int) -> "BRACDualAgent":
        return BRACDualAgent(self, task, np.random.default_rng(seed))


class BRACDualAgent(BRACAgent):
    def __init__(self, settings: BRACDual, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task, rng, settings.train_steps - settings.cloning_steps)
        self.discriminator = ObservationMLP(
            settings, task, settings.discriminator_layers, 1, rng, GLOROT, n_other=task.actions.size
        )
        self.discriminator_optimizer = settings.optimizer_for(
            "discriminator", self.discriminator, epsilon=1e-7
        )
        if settings.cloning_steps:
            self.cloning_optimizer = settings.optimizer_for(
                "cloning", self.actor, decay_steps=settings.cloning_steps
            )

    def phases(self) -> list[Phase]:
        settings = self.settings
        request = settings.transitions(
            next_action=settings.value_penalty,
            extra_draws=settings.c_iter - 1,
        )
        cloning = Phase("cloning", settings.cloning_steps, settings.transitions(), self.clone)
        return ([cloning] if cloning.length else []) + self.brac_phases(request)

    def clone(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        """A discriminator gives no gradient to an actor that starts far off in a rare state."""
        return minimize(self.cloning_optimizer, lambda: likelihood_loss(self.actor, batch))

    def actor_loss(self, batch: Transitions, key: Key, use_q: bool) -> tuple[tf.Tensor, Metrics]:
        """The likelihood also holds the actor in states too rare for the discriminator to learn."""
        loss, metrics = super().actor_loss(batch, key, use_q)
        if self.settings.cloning_weight:
            cloning, more = likelihood_loss(self.actor, batch)
            return loss + self.settings.cloning_weight * cloning, metrics | more
        return loss, metrics

    def divergence(
        self,
        observation: tf.Tensor,
        policy: SquashedGaussian,
        sample: tf.Tensor,
        logged: Any,
        key: Key,
    ) -> tf.Tensor:
        scores = self._score(observation, sample), self._score(observation, logged)
        return dual_divergence(self.settings.divergence_name, *scores)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor, use_q: bool = True) -> Metrics:
        main_key, *extra_keys = key.split(self.settings.c_iter)
        metrics = super().update(batch, main_key, step, use_q)
        for extra_batch, extra_key in zip(batch.extra_draws, extra_keys, strict=True):
            self.train_divergence(extra_batch, extra_key)
        return metrics

    def train_divergence(self, batch: Transitions, key: Key) -> Metrics:
        return minimize(self.discriminator_optimizer, lambda: self.discriminator_loss(batch, key))

    def discriminator_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """-mean D(s) + gp_weight mean(relu(|grad_a g| - 1)^2), between b ~ pi and a."""
        action_key, mix_key = key.split(2)
        policy = self.actor(batch.observation)
        action = policy.sample(action_key)
        loss = -tf.reduce_mean(
            self.divergence(batch.observation, policy, action, batch.action, key)
        )
        if self.settings.gp_weight:
            between = action + mix_key.uniform([action.shape[0], 1]) * (batch.action - action)
            score = functools.partial(self._score, batch.observation)
            loss += self.settings.gp_weight * gradient_penalty(score, between)
        return loss, {
            "discriminator_loss": loss,
            "discriminator_norm": self.discriminator.kernel_norm(),
        }

    def _score(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self.discriminator(observation, action)[:, 0]
