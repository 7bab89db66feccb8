"""Bootstrapping error accumulation reduction (Kumar et al., arXiv 1906.00949)."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.optimize import blend, every, minimize
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.value_range import value_range_warnings
from tf_offrl.networks.actors import ClippedActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import FAN_IN
from tf_offrl.networks.mlp import Scalar, with_target
from tf_offrl.networks.vae import ActionVAE
from tf_offrl.ops.backups import mix, pick, td_loss, td_target
from tf_offrl.ops.divergences import bear_mmd
from tf_offrl.ops.gaussians import SquashedGaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class BEAR(AgentSettings):
    """Keeps the policy within the data's support, by a constraint on the MMD from a VAE."""

    warmup_steps: int = fields.phase_steps(
        40_000, "First updates, in which the actor only imitates."
    )
    discount: float = fields.discount()
    update_rate: float = fields.update_rate()
    update_freq: int = fields.update_freq()
    n_critics: int = fields.n_critics()
    ensemble_q_lambda: float = fields.ensemble_q_lambda(0.75)
    actor_layers: tuple[int, ...] = fields.layers(256, 256)
    critic_layers: tuple[int, ...] = fields.layers(256, 256)
    vae_layers: tuple[int, ...] = fields.layers(750, 750)
    actor_learning_rate: float = fields.learning_rate(1e-4)
    critic_learning_rate: float = fields.learning_rate(3e-4)
    vae_learning_rate: float = fields.learning_rate(3e-4)
    alpha_learning_rate: float = fields.learning_rate(1e-3)
    temp_learning_rate: float = fields.learning_rate(0.0)
    actor_weight_decay: float = fields.weight_decay()
    critic_weight_decay: float = fields.weight_decay()
    vae_weight_decay: float = fields.weight_decay()
    initial_alpha: float = setting(1.0, "Where the constraint's multiplier starts.", above=0)
    initial_temperature: float = setting(1e-20, "Where the entropy's weight starts.", above=0)
    alpha_threshold: float = setting(0.05, "The MMD that the policy may reach.", at_least=0)
    vae_kl_weight: float = fields.vae_kl_weight()
    mmd_kernel: str = setting(
        "laplacian", "laplacian or gaussian.", choices=("laplacian", "gaussian")
    )
    mmd_sigma: float = setting(20.0, "Bandwidth of the kernel.", above=0)
    n_mmd_action_samples: int = setting(4, "Actions a side in the MMD.", at_least=1)
    n_target_samples: int = setting(10, "Actions ranked in the backup.", at_least=1)
    n_action_samples: int = fields.n_action_samples(100)

    def build(self, task: Task, seed: int) -> "BEARAgent":
        return BEARAgent(self, task, np.random.default_rng(seed))


class BEARAgent(Agent):
    def __init__(self, settings: BEAR, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task
        self.actor = ClippedActor(task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(task, settings.critic_layers, settings.n_critics, rng)
        )
        self.vae = ActionVAE(task, settings.vae_layers, rng, FAN_IN)
        self.log_alpha = Scalar(math.log(settings.initial_alpha))
        self.log_temperature = Scalar(math.log(settings.initial_temperature))
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.vae_optimizer = settings.optimizer_for("vae", self.vae)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.log_alpha)
        self.temperature_optimizer = settings.optimizer_for("temp", self.log_temperature)

    def phases(self) -> list[Phase]:
        settings = self.settings
        request = TransitionRequest(settings.batch_size, settings.discount)
        return [
            Phase(
                "warmup",
                settings.warmup_steps,
                request,
                functools.partial(self.update, use_q=False),
            ),
            Phase("main", settings.train_steps - settings.warmup_steps, request, self.update),
        ]

    def policies(self) -> dict[str, Policy]:
        def max_q(observation: tf.Tensor, key: Key) -> tf.Tensor:
            candidates = self.actor(observation).sample(key, self.settings.n_action_samples)
            return self.critics.best_of(observation, candidates)

        sample = Policy.stateless(lambda seen, key: self.actor(seen).sample(key))
        return {
            "max_q": Policy.stateless(max_q),
            "sample": sample,
            "explore": dataclasses.replace(sample, evaluated=()),
        }

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        remedy = "Lower BEAR.alpha_threshold, or raise BEAR.ensemble_q_lambda."
        return value_range_warnings(metrics, self.task, self.settings.discount, remedy)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor, use_q: bool = True) -> Metrics:
        settings = self.settings
        vae_key, critic_key, temperature_key, actor_key = key.split(4)
        metrics = minimize(
            self.vae_optimizer,
            lambda: self.vae.loss(batch.observation, batch.action, vae_key, settings.vae_kl_weight),
        )
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        if use_q and settings.temp_learning_rate:
            loss = functools.partial(self.temperature_loss, batch, temperature_key)
            metrics |= minimize(self.temperature_optimizer, loss)
        # Each loss has a tape of its own, so alpha's step cannot cancel the actor's gradient.
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key, use_q))
        if settings.alpha_learning_rate:
            minimize(self.alpha_optimizer, lambda: (-self._constraint(metrics["mmd"]), {}))
            self.log_alpha.project(-5.0, 10.0)
        blend(
            self.target_critics,
            self.critics,
            every(settings.update_freq, step, settings.update_rate),
        )
        return metrics | {
            "alpha": tf.exp(self.log_alpha()),
            "temperature": tf.exp(self.log_temperature()),
        }

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        settings, following = self.settings, batch.next_observation
        policy = self.actor(following)
        raw = policy.sample_raw(key, settings.n_target_samples)
        values = mix(self.target_critics(following, tf.tanh(raw)), settings.ensemble_q_lambda)
        best = tf.argmax(values, axis=1)  # Entropy plays no part in the choice.
        value = pick(values, best) - self._entropy_cost(policy, pick(raw, best))
        return td_loss(self.critics(batch.observation, batch.action), td_target(batch, value))

    def actor_loss(self, batch: Transitions, key: Key, use_q: bool) -> tuple[tf.Tensor, Metrics]:
        settings, policy = self.settings, self.actor(batch.observation)
        policy_key, vae_key, action_key = key.split(3)
        # Both sides are compared before tanh.
        ours = policy.sample_raw(policy_key, settings.n_mmd_action_samples)
        likely = self.vae.propose(batch.observation, settings.n_mmd_action_samples, vae_key)
        mmd = tf.reduce_mean(bear_mmd(ours, likely, settings.mmd_kernel, settings.mmd_sigma))
        loss = constraint = self._constraint(mmd)
        if use_q:
            raw = policy.sample_raw(action_key)
            q = self.critics.lowest(batch.observation, tf.tanh(raw))
            loss += tf.reduce_mean(self._entropy_cost(policy, raw) - q)
        return loss, {"actor_loss": loss, "mmd_loss": constraint, "mmd": mmd}

    def temperature_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        loss = tf.exp(self.log_temperature()) * self.actor(batch.observation).entropy_above(
            None, key
        )
        return loss, {"temperature_loss": loss}

    def _constraint(self, mmd: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_alpha()) * (mmd - self.settings.alpha_threshold)

    def _entropy_cost(self, policy: SquashedGaussian, raw: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_temperature()) * policy.log_prob(raw)
