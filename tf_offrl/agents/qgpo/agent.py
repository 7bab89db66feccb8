"""QGPO's networks, sampler, losses and updates."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.qgpo.networks import GuidanceNetwork, ResidualGuidance, ScoreNetwork
from tf_offrl.core import devices
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import DerivedColumn, TransitionRequest, Transitions
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.layers import RunningMean
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import slopes, vp_diffusion
from tf_offrl.ops.backups import pick, softmax_value, td_loss

# From noisy actions, the estimate of the clean ones, and the time, to the energy's gradient.
Guide = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]

_WIDEST_NOISE = 3.0  # In action spreads. Beyond it, a noisy action says under 10% of the clean one.


class QGPOAgent(CriticAgent):
    valuing_phase = 1

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.is_residual = settings.guidance_form == "residual"
        self.behavior = ScoreNetwork(settings, task, rng)
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng))
        form = ResidualGuidance if self.is_residual else GuidanceNetwork
        self.guidance: Any = form(settings, task, rng)
        self.q_spread = RunningMean(1.0) if settings.relative_beta else None
        self.support_variance = RunningMean(0.04) if settings.action_spread is None else None
        self.behavior_optimizer = self._optimizer("behavior", settings.behavior_steps)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        n_before = settings.cloning_steps + settings.q_steps * self.is_residual
        self.guidance_optimizer = self._optimizer("guidance", settings.train_steps - n_before)

    def _optimizer(self, name: str, n_steps: int) -> Optimizer:
        # The sampler magnifies the noise that a constant rate leaves in the weights.
        decay_steps = n_steps if self.settings.cosine_decay else 0
        return self.settings.optimizer_for(name, getattr(self, name), decay_steps=decay_steps)

    def phases(self) -> list[Phase]:
        settings = self.settings
        # Checkpoints do not hold these: a resumed run draws the same ones again.
        support = DerivedColumn(
            "support actions",
            (settings.n_support, self.task.actions.size),
            lambda observation, key: self.sample(observation, key, settings.n_support),
            remedy="Lower QGPO.n_support, or use less data with --n_train.",
        )
        plain = TransitionRequest(settings.behavior_batch_size)
        supported = settings.transitions(derived=support)
        n_last = settings.train_steps - settings.cloning_steps - settings.q_steps
        return [
            Phase("behavior", settings.cloning_steps, plain, self.update_behavior),
            Phase("critic", settings.q_steps, supported, self.update_critics)
            if self.is_residual
            else Phase("critic_and_guidance", settings.q_steps, supported, self.update_both),
            Phase("guidance", n_last, supported, self.update_guidance),
        ]

    def own_actions(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """Draws from the support, tilted as by guidance. Sampling would be too slow."""

        def draw(observation: tf.Tensor, support: tf.Tensor, key: Key) -> tf.Tensor:
            tilt = self.settings.guidance_scale * self._relative(self.settings.beta)
            values = self.target_critics.lowest(observation, support)
            return pick(support, key.categorical(tilt * values))

        now, later = key.split(2)
        return (
            draw(batch.observation, batch.derived, now),
            draw(batch.next_observation, batch.next_derived, later),
        )

    def borrowed_variables(self) -> dict[str, tuple[str, str]]:
        lender = self.settings.behavior_run
        return {"behavior": (lender, "behavior")} if lender else {}

    def policies(self) -> dict[str, Policy]:
        def guided(observation: tf.Tensor, key: Key, scale: tf.Tensor) -> tf.Tensor:
            return self.sample(observation, key, 1, scale)[:, 0]

        def critic_gradient(observation: tf.Tensor, key: Key, scale: tf.Tensor) -> tf.Tensor:
            return self.sample(observation, key, 1, scale, learned=False)[:, 0]

        sweep = [{}, *({"scale": scale} for scale in self.settings.guidance_scales)]
        defaults = {"scale": self.settings.guidance_scale}
        sampling = ["solver_evaluations", "sampling_noise"]
        return {
            "guided": Policy.stateless(
                guided,
                parameters=defaults,
                evaluated=sweep,
                acting_settings=[
                    *sampling,
                    "max_shift" if self.is_residual else "max_energy_shift",
                ],
            ),
            "critic_gradient": Policy.stateless(
                critic_gradient,
                parameters=defaults,
                evaluated=([{}] if self.is_residual else []),
                acting_settings=[*sampling, "max_shift"],
            ),
        }

    def sample(
        self,
        observation: tf.Tensor,
        key: Key,
        n: int,
        scale: tf.Tensor | None = None,
        learned: bool = True,
    ) -> tf.Tensor:
        """[batch, n, size] actions. With no scale they are the behaviour's, with all its noise."""
        settings, n_rows = self.settings, shape_of(observation)[0]
        n_turns, power = settings.solver_evaluations, settings.time_power
        times = tf.constant(vp_diffusion.solver_times(n_turns, power), tf.float32)
        signal_scales, noise_scales = vp_diffusion.schedule(times)
        shifts = self.behavior.shifts(observation, tf.tile(times[:, None], [1, n_rows]))
        start, guide = key.normal([n_rows, n, self.task.actions.size]), None
        if scale is not None:
            start *= settings.sampling_noise
            if learned and not self.is_residual:
                guide = self._energy_guide(observation, scale)
            else:
                guide = self._critic_guide(observation, scale, learned)

        def predict_noise(noisy: tf.Tensor, turn: tf.Tensor) -> tf.Tensor:
            noise = -self.behavior(noisy, [shift[turn] for shift in shifts])
            if guide is None:
                return noise
            clean = (noisy - noise_scales[turn] * noise) / signal_scales[turn]
            return noise - noise_scales[turn] * guide(noisy, clean, times[turn])

        actions = vp_diffusion.solve(predict_noise, start, n_turns, power=power)
        return tf.clip_by_value(actions, -1.0, 1.0)

    def _energy_guide(self, observation: tf.Tensor, scale: tf.Tensor) -> Guide:
        """The paper's: scale grad f(x, s, t)."""
        features, most = self.guidance.encoder(observation), self.settings.max_energy_shift

        def guide(noisy: tf.Tensor, clean: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
            times = tf.fill(shape_of(noisy)[:1], time)
            pull = scale * slopes.slope(
                lambda x: self.guidance.on_features(x, features, times), noisy
            )
            if most is None:
                return pull
            rate = self._clarity(time) / vp_diffusion.schedule(time)[0]
            return rate * self._limited(pull / rate, most)

        return guide

    def _critic_guide(self, observation: tf.Tensor, scale: tf.Tensor, learned: bool) -> Guide:
        """scale beta (c / a) grad Q at the clean estimate, which x moves at the rate c / a.

        For a Gaussian behaviour and a linear Q this is exact, and shifts the mean by
        variance scale beta grad Q.
        """
        most = self.settings.max_shift

        def guide(noisy: tf.Tensor, clean: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
            clarity = self._clarity(time)
            clarities = tf.fill(shape_of(noisy)[:1], clarity) if learned else None
            tilt = functools.partial(self._tilt, observation, clarity=clarities)
            pull = scale * slopes.slope(tilt, tf.clip_by_value(clean, -1.0, 1.0))
            if most is not None:
                pull = self._limited(pull, most)
            return clarity / vp_diffusion.schedule(time)[0] * pull

        return guide

    def _clarity(self, time: tf.Tensor) -> tf.Tensor:
        """The share of a noisy action's variance that is the action's own."""
        variance, (signal, noise) = self._action_variance(), vp_diffusion.schedule(time)
        return variance / (variance + tf.square(noise / signal))

    def _limited(self, pull: tf.Tensor, most: float) -> tf.Tensor:
        """Shortens a gradient at clean actions until it moves them by at most `most` spreads."""
        squared = self._action_variance() * tf.reduce_sum(tf.square(pull), -1, keepdims=True)
        return pull * (most / tf.maximum(tf.sqrt(squared), most))

    def _tilt(
        self, observation: tf.Tensor, actions: tf.Tensor, clarity: tf.Tensor | None = None
    ) -> tf.Tensor:
        """beta Q, and given a clarity for each row, the learned correction on top."""
        tilt = self._relative(self.settings.beta) * self.target_critics.lowest(observation, actions)
        return tilt if clarity is None else tilt + self.guidance(actions, observation, clarity)

    def _relative(self, beta: float) -> tf.Tensor | float:
        return beta if self.q_spread is None else beta / tf.maximum(self.q_spread(), 1e-12)

    def _action_variance(self) -> tf.Tensor | float:
        if self.support_variance is None:
            return self.settings.action_spread**2
        return tf.maximum(self.support_variance(), 1e-8)

    def update_behavior(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.behavior_optimizer, lambda: self.behavior_loss(batch, key))

    def update_critics(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        self._measure_spreads(batch)
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        self.move_targets(step)
        return metrics

    def update_both(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return self.update_critics(batch, key, step) | self.update_guidance(batch, key, step)

    def update_guidance(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.guidance_optimizer, functools.partial(self.guidance_loss, batch, key))

    def _measure_spreads(self, batch: Transitions) -> None:
        def variance(values: tf.Tensor) -> tf.Tensor:
            n = self.settings.n_support
            return n / (n - 1) * tf.math.reduce_variance(values, axis=1)

        def q_spread() -> tf.Tensor:
            # The backup asks for the same values, and the compiler computes them once.
            values = self.target_critics.lowest(batch.next_observation, batch.next_derived)
            return tf.sqrt(variance(values))

        if self.q_spread is not None:
            self.q_spread.follow(devices.global_mean(q_spread))
        if self.support_variance is not None:
            self.support_variance.follow(devices.global_mean(lambda: variance(batch.derived)))

    def behavior_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean |h(a_t, s, t) + z|^2, where z is the noise in a_t."""
        time, noise, noisy = self._add_noise(batch.action[:, None], key)
        error = self.behavior(noisy, self.behavior.shifts(batch.observation, time)) + noise
        loss = tf.reduce_mean(tf.reduce_sum(tf.square(error), axis=-1))
        return loss, {"behavior_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """Half of sum_k mean (Q_k(s, a) - y)^2, with V(s') a softmax mean over the support."""
        next_q = self.target_critics.lowest(batch.next_observation, batch.next_derived)
        target = self.backup(batch, softmax_value(next_q, self._relative(self.settings.beta_q)))
        loss, metrics = td_loss(self.critics(batch.observation, batch.action), target)
        return loss / 2, metrics | {"critic_loss": loss / 2}

    def guidance_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """Contrastive energy prediction, over the support actions alone."""
        q = self.target_critics.lowest(batch.observation, batch.derived)
        if self.is_residual:
            energies = self._tilt(batch.observation, *self._blur(batch.derived, key))
        else:
            time, _, noisy = self._add_noise(batch.derived, key)
            energies = self.guidance(noisy, batch.observation, time)
        tilts = self._relative(self.settings.beta) * q
        loss, entropy = vp_diffusion.contrastive_energy_loss(energies, tilts)
        return loss, {
            "guidance_loss": loss,
            "label_entropy": entropy,
            "guidance_kl": loss - entropy,
            "support_q_std": tf.reduce_mean(tf.math.reduce_std(q, axis=-1)),
        }

    def _add_noise(self, actions: tf.Tensor, key: Key) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """One time for each row of [batch, n, size], and fresh noise for each action."""
        time_key, noise_key = key.split(2)
        even = time_key.uniform([actions.shape[0]], vp_diffusion.EARLIEST_TIME, 1.0)
        time = vp_diffusion.packed(even, self.settings.time_power)
        signal_scale, noise_scale = vp_diffusion.schedule(time[:, None, None])
        noise = noise_key.normal(actions.shape)
        return time, noise, signal_scale * actions + noise_scale * noise

    def _blur(self, support: tf.Tensor, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """Support actions as a Gaussian denoiser recovers them from noise, and their clarity."""
        level_key, noise_key = key.split(2)
        level = level_key.uniform([support.shape[0], 1, 1], 0.0, _WIDEST_NOISE)
        noisy = support + level * self._action_variance() ** 0.5 * noise_key.normal(support.shape)
        clarity, mean = 1 / (1 + tf.square(level)), tf.reduce_mean(support, axis=1, keepdims=True)
        return tf.clip_by_value(mean + clarity * (noisy - mean), -1.0, 1.0), clarity[:, 0, 0]
