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
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import GaussianActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import FAN_IN
from tf_offrl.networks.layers import Scalar
from tf_offrl.networks.mlp import with_target
from tf_offrl.networks.vae import ActionVAE
from tf_offrl.ops.backups import mix, pick, td_loss
from tf_offrl.ops.divergences import bear_mmd, squared_mmd
from tf_offrl.ops.gaussians import SquashedGaussian

_NEARLY_ONE = 0.999
_HUGE_ALPHA = 1000  # Beside it, Q has no say in the actor's loss.


@dataclasses.dataclass(frozen=True, kw_only=True)
class BEAR(ActorCriticSettings):
    """Keeps the policy within the data's support, by a constraint on the MMD from a VAE."""

    warmup_steps: int = fields.phase_steps(
        40_000, "First updates, in which the actor only imitates."
    )
    ensemble_q_lambda: float = fields.ensemble_q_lambda(0.75)
    vae_layers: tuple[int, ...] = fields.layers(750, 750)
    actor_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    vae_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    vae_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    alpha_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    alpha_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    temp_learning_rate: fields.Rate = fields.learning_rate(0.0)
    temp_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    vae_weight_decay: float = fields.weight_decay()
    initial_alpha: float = setting(1.0, "Where the constraint's multiplier starts.", above=0)
    initial_temperature: float = setting(1e-20, "Where the entropy's weight starts.", above=0)
    alpha_threshold: float | None = setting(
        None,
        "The MMD that the policy may reach. None, not in the paper, is the logged actions' own.",
        at_least=0,
    )
    vae_kl_weight: float = fields.vae_kl_weight()
    mmd_kernel: str = setting(
        "laplacian", "laplacian or gaussian.", choices=("laplacian", "gaussian")
    )
    mmd_sigma: float = setting(20.0, "Bandwidth of the kernel.", above=0)
    use_sqrt: bool = setting(
        True, "Constrain the root of the squared MMD. False, a spring, is not the authors' form."
    )
    value_penalty: bool = setting(
        False, "Subtract the constraint in the backup too, as BRAC does. Not in the paper."
    )
    cosine_decay: bool = fields.actor_cosine_decay()
    n_mmd_action_samples: int = setting(4, "Actions a side in the MMD.", at_least=1)
    n_target_samples: int = setting(10, "Actions ranked in the backup.", at_least=1)
    n_action_samples: int = fields.n_action_samples(100)

    def build(self, task: Task, seed: int) -> "BEARAgent":
        return BEARAgent(self, task, np.random.default_rng(seed))


class ClippedActor(GaussianActor):
    def log_std(self, spread: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(spread, -20.0, 2.0)


class BEARAgent(CriticAgent):
    def __init__(self, settings: BEAR, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = ClippedActor(settings, task, settings.actor_layers, rng, FAN_IN)
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng))
        self.vae = ActionVAE(settings, task, settings.vae_layers, rng, FAN_IN)
        self.log_alpha = Scalar(math.log(settings.initial_alpha))
        self.log_temperature = Scalar(math.log(settings.initial_temperature))
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=settings.train_steps * settings.cosine_decay
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.vae_optimizer = settings.optimizer_for("vae", self.vae)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.log_alpha)
        self.temperature_optimizer = settings.optimizer_for("temp", self.log_temperature)

    def phases(self) -> list[Phase]:
        settings = self.settings
        request = settings.transitions()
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

        main, explore = self.actor.policies().values()
        sample = dataclasses.replace(explore, evaluated=({},))
        return {
            "max_q": Policy.stateless(max_q, acting_settings=["n_action_samples"]),
            "sample": sample,
            "main": main,
            "explore": explore,
        }

    def runaway_remedy(self, q_mean: float) -> str:
        return "Lower BEAR.alpha_threshold, or raise BEAR.ensemble_q_lambda."

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        is_stuck = (
            metrics.get("alpha", 0) > _HUGE_ALPHA
            and metrics["mmd"] > metrics["mmd_threshold"]
            and not self.alpha_optimizer.is_still
        )
        stuck = (
            f"The MMD stays above its threshold and alpha has passed {_HUGE_ALPHA:,}, so the actor "
            "only imitates. Set BEAR.alpha_threshold above the mmd metric."
        )
        return super().warnings(metrics) + ([stuck] if is_stuck else [])

    def update(self, batch: Transitions, key: Key, step: tf.Tensor, use_q: bool = True) -> Metrics:
        settings = self.settings
        vae_key, critic_key, temperature_key, actor_key = key.split(4)
        metrics = minimize(
            self.vae_optimizer,
            lambda: self.vae.loss(batch.observation, batch.action, vae_key, settings.vae_kl_weight),
        )
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        if use_q and not self.temperature_optimizer.is_still:
            loss = functools.partial(self.temperature_loss, batch, temperature_key)
            metrics |= minimize(self.temperature_optimizer, loss)
        # Each loss has a tape of its own, so alpha's step cannot cancel the actor's gradient.
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key, use_q))
        if not self.alpha_optimizer.is_still:
            excess = metrics["mmd"] - metrics["mmd_threshold"]
            minimize(self.alpha_optimizer, lambda: (-self._constraint(excess), {}))
            self.log_alpha.project(-5.0, 10.0)
        self.move_targets(step)
        return metrics | {
            "alpha": tf.exp(self.log_alpha()),
            "temperature": tf.exp(self.log_temperature()),
        }

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = max_j mix_k Qbar_k(s', b_j), b_j ~ pi."""
        settings, following = self.settings, batch.next_observation
        policy = self.actor(following)
        raw = policy.sample_raw(key, settings.n_target_samples)
        values = mix(self.target_critics(following, tf.tanh(raw)), settings.ensemble_q_lambda)
        best = tf.argmax(values, axis=1)  # Entropy plays no part in the choice.
        value = pick(values, best) - self._entropy_cost(policy, pick(raw, best))
        if settings.value_penalty:
            mmd = self._policy_mmd(following, policy, *key.fold(1).split(2))
            value -= self._constraint(mmd - self._threshold(batch, key))
        return td_loss(self.critics(batch.observation, batch.action), self.backup(batch, value))

    def actor_loss(self, batch: Transitions, key: Key, use_q: bool) -> tuple[tf.Tensor, Metrics]:
        """alpha (MMD - threshold) + mean(T log pi(b|s) - min_k Q_k(s, b)), b ~ pi."""
        policy = self.actor(batch.observation)
        policy_key, vae_key, action_key = key.split(3)
        mmd = tf.reduce_mean(self._policy_mmd(batch.observation, policy, policy_key, vae_key))
        threshold = self._threshold(batch, vae_key)
        loss = constraint = self._constraint(mmd - threshold)
        if use_q:
            raw = policy.sample_raw(action_key)
            q = self.critics.lowest(batch.observation, tf.tanh(raw))
            loss += tf.reduce_mean(self._entropy_cost(policy, raw) - q)
        metrics = {"mmd_loss": constraint, "mmd": mmd, "mmd_threshold": threshold}
        return loss, {"actor_loss": loss, **metrics}

    def temperature_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """T (H(pi) - target), which lowers T while the entropy is above -size."""
        loss = tf.exp(self.log_temperature()) * self.actor(batch.observation).entropy_above(
            None, key
        )
        return loss, {"temperature_loss": loss}

    def _threshold(self, batch: Transitions, vae_key: Key) -> tf.Tensor:
        """No fixed number suits every size and noise of action, so the log can set it."""
        if self.settings.alpha_threshold is not None:
            return tf.constant(self.settings.alpha_threshold)
        logged = tf.atanh(tf.clip_by_value(batch.action, -_NEARLY_ONE, _NEARLY_ONE))
        return tf.reduce_mean(self._mmd(batch.observation, logged[:, None], vae_key))

    def _policy_mmd(
        self, observation: tf.Tensor, policy: SquashedGaussian, policy_key: Key, vae_key: Key
    ) -> tf.Tensor:
        samples = policy.sample_raw(policy_key, self.settings.n_mmd_action_samples)
        return self._mmd(observation, samples, vae_key)

    def _mmd(self, observation: tf.Tensor, samples: tf.Tensor, vae_key: Key) -> tf.Tensor:
        """One estimate a row, against the VAE's actions. Both sides are compared before tanh."""
        settings = self.settings
        likely = self.vae.propose(observation, settings.n_mmd_action_samples, vae_key)
        if settings.use_sqrt:
            return bear_mmd(samples, likely, settings.mmd_kernel, settings.mmd_sigma)
        return squared_mmd(samples, likely, settings.mmd_kernel, 2 * settings.mmd_sigma)

    def _constraint(self, excess: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_alpha()) * excess

    def _entropy_cost(self, policy: SquashedGaussian, raw: tf.Tensor) -> tf.Tensor:
        return tf.exp(self.log_temperature()) * policy.log_prob(raw)
