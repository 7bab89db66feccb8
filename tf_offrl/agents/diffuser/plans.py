"""What a plan is, and how plans are sampled from trained networks."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.diffuser.normalizers import Normalizer
from tf_offrl.agents.diffuser.settings import DiffuserSettings
from tf_offrl.agents.diffuser.short_convolution import fixed_kernels
from tf_offrl.agents.diffuser.temporal_unet import energy_gradient
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.ops import slopes
from tf_offrl.ops.backups import pick
from tf_offrl.ops.cosine_diffusion import Schedule


class PlanSpace:
    """Row h of a plan is the normalised [action, state] of step h, or the state alone."""

    def __init__(self, settings: DiffuserSettings, task: Task) -> None:
        assert task.observation_statistics and task.action_statistics
        goal_mode = settings.mode == "goal"
        self.state_columns = (goal_mode and task.observations.columns("observation")) or slice(None)
        self.states = Normalizer.fit(
            settings.normalizer, task.observation_statistics, self.state_columns
        )
        self.actions = Normalizer.fit(settings.normalizer, task.action_statistics)
        self.action_size = task.actions.size
        self.n_actions = 0 if settings.inverse_dynamics else self.action_size  # A plan's columns.
        self.shape = (settings.horizon, self.n_actions + len(self.states.centre))
        self.given = np.zeros(self.shape, bool)
        self.given[[0, -1] if goal_mode else 0, self.n_actions :] = True

    def encode(self, observations: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        states = self.states.normalize(observations[..., self.state_columns])
        if not self.n_actions:
            return states
        return tf.concat([self.actions.normalize(actions), states], axis=-1)

    def decode(self, plans: tf.Tensor, inverse: Any = None) -> tuple[tf.Tensor, tf.Tensor]:
        """Actions in [-1, 1], and states in the user's units. `inverse` infers the actions."""
        normalized = plans[..., : self.n_actions] if inverse is None else inverse(plans)
        actions = tf.clip_by_value(self.actions.restore(normalized), -1.0, 1.0)
        return actions, self.states_of(plans)

    def states_of(self, plans: tf.Tensor) -> tf.Tensor:
        return self.states.restore(plans[..., self.n_actions :])

    def anchors(self, first: tf.Tensor, last: tf.Tensor | None = None) -> tf.Tensor:
        """Plans whose given entries are these raw states."""
        rows = [
            self.states.normalize(state)[:, None]
            for state in (first, first if last is None else last)
        ]
        is_first = np.arange(self.shape[0])[:, None] == 0
        return tf.pad(tf.where(is_first, *rows), [[0, 0], [0, 0], [self.n_actions, 0]])

    def condition(self, plans: tf.Tensor, anchors: tf.Tensor) -> tf.Tensor:
        return tf.where(self.given, anchors, plans)

    def first_action_norm(self, plans: tf.Tensor) -> tf.Tensor:
        return tf.sqrt(tf.reduce_sum(tf.square(plans[:, 0, : self.n_actions]), axis=-1))


def denoise(settings: DiffuserSettings, denoiser: Any, plans: tf.Tensor, *inputs: Any) -> tf.Tensor:
    """The predicted noise or clean plan, as `predict_epsilon` says."""
    if not settings.calc_energy:
        return denoiser(plans, *inputs)
    noise = energy_gradient(lambda x: denoiser(x, *inputs), plans)
    return noise if settings.predict_epsilon else plans - noise


def value_slope(value: Any, plans: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
    return slopes.slope(lambda x: value(x, k), plans)


class Planner:
    def __init__(
        self,
        settings: DiffuserSettings,
        space: PlanSpace,
        denoiser: Any,
        value: Any,
        inverse: Any = None,
        usual_slope: Any = None,
    ) -> None:
        self._settings, self._space = settings, space
        self._denoiser, self._value = denoiser, value
        self.inverse, self._usual_slope = inverse, usual_slope
        self._schedule = Schedule.cosine(settings.n_diffusion_steps, settings.n_sampling_steps)

    def sample(
        self, anchors: tf.Tensor, key: Key, scale: tf.Tensor | None = None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """A plan for each anchor, and the input of the last denoising step."""
        start_key, noise_key = key.split(2)
        condition = functools.partial(self._space.condition, anchors=anchors)
        guide = None if scale is None else functools.partial(self._guide, anchors, scale)
        predict = self._predict_clean
        if guide is not None and self._settings.bootstraps:
            predict, guide = functools.partial(self._predict_guided, guide), None
        start, share = start_key.normal(shape_of(anchors)), self._settings.sampling_noise
        with fixed_kernels():
            return self._schedule.sample(start, noise_key, predict, condition, guide, share)

    def best(self, state: tf.Tensor, key: Key, scale: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """For each state, the most valuable of a batch of guided plans, and its value."""
        n_plans = self._settings.plan_batch_size
        anchors = tf.tile(self._space.anchors(state)[:, None], [1, n_plans, 1, 1])
        plans, last_input = self.sample(tf.reshape(anchors, (-1, *self._space.shape)), key, scale)
        judged = plans if self._settings.bootstraps else last_input
        values = tf.reshape(self._value(judged, tf.constant(0)), (-1, n_plans))
        best = tf.argmax(values, axis=1)
        return pick(tf.reshape(plans, (-1, n_plans, *self._space.shape)), best), pick(values, best)

    def _predict_guided(self, guide: Any, plans: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        """A bootstrapped value knows only clean plans, so it shifts the clean estimate."""
        clean = self._space.condition(self._predict_clean(plans, k), plans)
        return guide(clean, k, tf.gather(tf.constant(self._schedule.variance, tf.float32), k))

    def _predict_clean(self, plans: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        settings = self._settings
        output = denoise(settings, self._denoiser, plans, k)
        if settings.return_conditioning:
            asked = denoise(settings, self._denoiser, plans, k, tf.constant(settings.target_return))
            output += settings.condition_weight * (asked - output)
        if settings.predict_epsilon:
            signal_scale, noise_scale = self._schedule.scales(k)
            output = (plans - noise_scale * output) / signal_scale
        return tf.clip_by_value(output, -1.0, 1.0) if settings.clip_denoised else output

    def _guide(
        self,
        anchors: tf.Tensor,
        scale: tf.Tensor,
        plans: tf.Tensor,
        k: tf.Tensor,
        variance: tf.Tensor,
    ) -> tf.Tensor:
        settings = self._settings
        by_variance = settings.scale_grad_by_variance and not settings.relative_guidance
        size = scale * variance if by_variance else scale
        n_shifts = tf.where((k >= settings.t_stopgrad) & (scale != 0), settings.n_guide_steps, 0)

        def shift(done: tf.Tensor, x: tf.Tensor) -> Any:
            slope = value_slope(self._value, x, k)
            if settings.relative_guidance:
                # Where the action matters less than usual, it moves less.
                steepness = self._space.first_action_norm(slope)[:, None, None]
                slope = tf.math.divide_no_nan(slope, tf.maximum(steepness, self._usual_slope()))
            moved = self._space.condition(x + size * slope, anchors)
            return done + 1, tf.ensure_shape(moved, plans.shape)

        return tf.while_loop(lambda done, _: done < n_shifts, shift, (tf.constant(0), plans))[1]
