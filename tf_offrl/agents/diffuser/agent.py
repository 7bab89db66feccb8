"""Diffuser's networks, losses and updates."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.diffuser import policies
from tf_offrl.agents.diffuser.plan_networks import ActionsValue, InverseDynamics
from tf_offrl.agents.diffuser.plans import Planner, PlanSpace, denoise, value_slope
from tf_offrl.agents.diffuser.settings import DiffuserSettings
from tf_offrl.agents.diffuser.temporal_unet import Architecture, Denoiser, PlanValue
from tf_offrl.core import devices
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.batches import WindowRequest, Windows
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import blend, minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.layers import RunningMean
from tf_offrl.networks.mlp import MLP, with_target
from tf_offrl.ops.cosine_diffusion import Schedule, loss_weights
from tf_offrl.ops.expectiles import expectile_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class Diffuser(DiffuserSettings):
    """Denoises whole plans, steered by a value network or pinned to a goal."""

    def build(self, task: Task, seed: int) -> "DiffuserAgent":
        return DiffuserAgent(self, task, np.random.default_rng(seed))


class DiffuserAgent(Agent):
    def __init__(self, settings: Diffuser, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task
        self.space = PlanSpace(settings, task)
        self.schedule = Schedule.cosine(settings.n_diffusion_steps)
        shape = Architecture(
            self.space.shape[1],
            settings.width,
            settings.width_multipliers,
            settings.kernel_size,
            settings.n_groups,
        )
        self.denoiser, self.average_denoiser = with_target(
            lambda: Denoiser(
                shape, rng, attention=settings.attention, takes_return=settings.return_conditioning
            )
        )
        self.denoiser_optimizer = self._optimizer("denoiser", self.denoiser, settings.train_steps)
        self.value: Any = None
        self.average_value = self.inverse = None
        self.usual_slope: RunningMean | None = None
        if settings.steps_with_value:
            self._add_value(rng)
        if settings.inverse_dynamics:
            self.inverse = InverseDynamics(self.space, settings.inverse_layers, rng)
            self.inverse_optimizer = self._optimizer("denoiser", self.inverse, settings.train_steps)

    def _add_value(self, rng: np.random.Generator) -> None:
        settings, space, n_steps = self.settings, self.space, self.settings.value_steps
        if settings.bootstraps:
            hidden, n_states = settings.value_layers, space.shape[1] - space.n_actions
            n_read = settings.n_value_actions or settings.horizon
            self.value, self.average_value = with_target(
                lambda: ActionsValue(space, n_read, hidden, rng)
            )
            self.state_value = MLP(n_states, hidden, 1, rng, layer_norm=True)
            self.state_value_optimizer = self._optimizer("value", self.state_value, n_steps)
        else:
            shape = Architecture(space.shape[1], *settings.value_shape, settings.n_groups)
            self.value, self.average_value = with_target(
                lambda: PlanValue(shape, settings.horizon, rng)
            )
        self.value_optimizer = self._optimizer("value", self.value, n_steps)
        if settings.relative_guidance:
            self.usual_slope = RunningMean(0.0)

    def _optimizer(self, name: str, network: Any, n_steps: int) -> Optimizer:
        decay_steps = n_steps * self.settings.cosine_decay
        return self.settings.optimizer_for(name, network, decay_steps=decay_steps)

    def phases(self) -> list[Phase]:
        settings, n_both = self.settings, self.settings.steps_with_value
        request = WindowRequest(
            settings.batch_size,
            settings.horizon,
            settings.discount,
            settings.termination_penalty,
            settings.use_padding,
            settings.join_episodes,
            outcome=settings.bootstraps,
        )
        return [
            Phase("denoiser_and_value", n_both, request, self.update_both),
            Phase("denoiser", settings.train_steps - n_both, request, self.update_denoiser),
        ]

    def policies(self) -> dict[str, Policy]:
        settings, space = self.settings, self.space
        planner = Planner(
            settings,
            space,
            self.average_denoiser,
            self.average_value,
            self.inverse,
            self.usual_slope,
        )
        if settings.mode == "goal":
            return {"waypoint": policies.waypoint_following(settings, self.task, space, planner)}
        unguided = {"unguided": policies.replanning(settings, space, planner, guided=False)}
        if self.value is None:
            return unguided
        return {"replan": policies.replanning(settings, space, planner, guided=True), **unguided}

    def update_denoiser(self, batch: Windows, key: Key, step: tf.Tensor) -> Metrics:
        metrics = minimize(self.denoiser_optimizer, lambda: self.diffusion_loss(batch, key))
        blend(self.average_denoiser, self.denoiser, self.average_rate(step))
        if self.inverse is not None:
            metrics |= minimize(self.inverse_optimizer, lambda: self.inverse_loss(batch))
        return metrics

    def update_both(self, batch: Windows, key: Key, step: tf.Tensor) -> Metrics:
        denoiser_key, value_key = key.split(2)
        metrics = self.update_denoiser(batch, denoiser_key, step)
        metrics |= minimize(self.value_optimizer, lambda: self.value_loss(batch, value_key))
        if self.settings.bootstraps:
            metrics |= minimize(self.state_value_optimizer, lambda: self.state_value_loss(batch))
        blend(self.average_value, self.value, self.average_rate(step))
        if self.usual_slope is not None:
            self.usual_slope.follow(devices.global_mean(lambda: self._steepness(batch)))
        return metrics

    def average_rate(self, step: tf.Tensor) -> tf.Tensor:
        settings, n_done = self.settings, step + 1
        rate = tf.where(n_done < settings.average_start_steps, 1.0, settings.update_rate)
        return tf.where(n_done % settings.update_freq == 0, rate, 0.0)

    def diffusion_loss(self, batch: Windows, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean W (U(x_k, k) - x)^2, or with the noise in place of x."""
        settings, space = self.settings, self.space
        noise_key, dropout_key = key.split(2)
        k, clean, noise, noisy = self._add_noise(batch, noise_key)
        shown = tf.cast(
            dropout_key.uniform([k.shape[0], 1]) >= settings.condition_dropout, tf.float32
        )
        returns = batch.return_to_go / self._return_scale()
        output = denoise(settings, self.denoiser, noisy, k, returns, shown)
        errors = tf.square(output - (noise if settings.predict_epsilon else clean))
        weights = loss_weights(
            settings.horizon,
            space.n_actions,
            space.given,
            settings.action_weight,
            settings.loss_discount,
        )
        loss = tf.reduce_mean(weights * errors)
        metrics = {"diffusion_loss": loss}
        if space.n_actions:
            metrics["a0_loss"] = tf.reduce_mean(errors[:, 0, : space.n_actions])
        return loss, metrics

    def inverse_loss(self, batch: Windows) -> tuple[tf.Tensor, Metrics]:
        """mean (I(s_h, s_h+1) - a_h)^2, with 0 where the second state is padding."""
        assert self.inverse is not None and batch.real is not None
        inferred = self.inverse(self.space.encode(batch.observations, batch.actions))
        errors = tf.square(inferred - self.space.actions.normalize(batch.actions[:, :-1]))
        loss = tf.reduce_mean(errors * batch.real[:, 1:, None])
        return loss, {"inverse_loss": loss}

    def state_value_loss(self, batch: Windows) -> tuple[tf.Tensor, Metrics]:
        """V(s) is an expectile of Jbar over the logged plans that start at s."""
        assert self.average_value is not None
        clean = self.space.encode(batch.observations, batch.actions)
        values = self.state_value(clean[:, 0, self.space.n_actions :])[:, 0]
        loss = expectile_loss(self.average_value(clean) - values, self.settings.expectile)
        return loss, {"state_value_loss": loss}

    def value_loss(self, batch: Windows, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean (J(x_k, k) - G)^2, where G is the return to the episode's end.

        Bootstrapped, J reads the clean plan, and G is its own rewards plus V of where it ends.
        """
        k, clean, _, noisy = self._add_noise(batch, key)
        if self.settings.bootstraps:
            following = self.state_value(self.space.states.normalize(batch.next_observation))[:, 0]
            predicted, target = self.value(clean), batch.reward + batch.bootstrap * following
        else:
            predicted, target = self.value(noisy, k), batch.return_to_go
        loss = tf.reduce_mean(tf.square(predicted - target))
        metrics = {"value_loss": loss, "value_corr": _correlation(predicted, target)}
        for name, values in (("value_pred", predicted), ("value_target", target)):
            metrics[f"{name}_mean"] = tf.reduce_mean(values)
            metrics[f"{name}_min"] = tf.reduce_min(values)
            metrics[f"{name}_max"] = tf.reduce_max(values)
        return loss, metrics

    def _steepness(self, batch: Windows) -> tf.Tensor:
        clean = self.space.encode(batch.observations, batch.actions)
        return self.space.first_action_norm(value_slope(self.average_value, clean, tf.constant(0)))

    def _add_noise(self, batch: Windows, key: Key) -> tuple[tf.Tensor, ...]:
        step_key, noise_key = key.split(2)
        clean = self.space.encode(batch.observations, batch.actions)
        k = step_key.integers([clean.shape[0]], self.settings.n_diffusion_steps)
        signal_scale, noise_scale = self.schedule.scales(k)
        noise = noise_key.normal(clean.shape)
        return (
            k,
            clean,
            noise,
            self.space.condition(signal_scale * clean + noise_scale * noise, clean),
        )

    def _return_scale(self) -> float:
        if self.settings.return_scale is not None:
            return self.settings.return_scale
        rewards = self.task.reward_statistics
        assert rewards is not None
        largest = max(abs(rewards.low[0]), abs(rewards.high[0])) or 1.0
        return largest / max(1 - self.settings.discount, 1e-3)


def _correlation(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    covariance = tf.reduce_mean((a - tf.reduce_mean(a)) * (b - tf.reduce_mean(b)))
    return tf.math.divide_no_nan(covariance, tf.math.reduce_std(a) * tf.math.reduce_std(b))
