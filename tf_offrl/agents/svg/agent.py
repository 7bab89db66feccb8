"""SVG (arXiv 1510.09142) on logged episodes: backpropagation through their replay in a twin."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.agents.svg.prices import Prices
from tf_offrl.agents.svg.through_time import unrolled
from tf_offrl.core import units
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates import optimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.dynamics import StackedMLP, run_stacked
from tf_offrl.twin.twin import Quantity, Steps, Twin

POLICIES = {"main": 0, "cautious": 1, "bold": -1}  # Each one's power of `beta_ratio`.
_MOST_ROWS_SCANNED, _BOOTSTRAP_PERIOD = 100_000, 1009
_EPISODIC_FUTURE = 0.7  # One costate serves a whole episode, so it looks less far ahead.
_RARITY_WEIGHT = 10.0
_LEAK = 0.1  # Of the gradient, where an action is clipped, so that it can come back.


class Replay(NamedTuple):
    """Each is [members, steps, policies, stretches, size]."""

    stack: tf.Tensor
    action: tf.Tensor
    following: tf.Tensor
    distance: tf.Tensor


class SVGAgent(Agent):
    """Each actor adds a correction to the twin's clone of the logging policy, and starts at 0."""

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        assert task.episodes is not None
        self.settings, self.task, self.episodes = settings, task, task.episodes
        self.horizon = min(settings.horizon, task.episodes.longest)
        quantities = [Quantity(task.reward_formula)]
        quantities += [Quantity(each.formula, each.kind == "never") for each in task.limits]
        history = History(settings.frame_stack, settings.stack_actions)
        sizes = settings.n_models, settings.twin_layers
        self.twin = Twin(task, history, quantities, *sizes, rng, may_end=task.episodes.may_end)
        layers = [self.twin.stacks.width, *settings.actor_layers, task.actions.size]
        self.actors = [StackedMLP(1, layers, rng, from_zero=True) for _ in POLICIES]
        self.prices = Prices(task.limits, list(POLICIES.values()), self.twin.stacks.size)
        self._bootstrap = rng.poisson(size=(_BOOTSTRAP_PERIOD, settings.n_models)).astype("f4")
        n_main = settings.train_steps - settings.twin_steps
        self.twin_optimizer = settings.optimizer_for(
            "twin", self.twin, decay_steps=settings.twin_steps
        )
        # One each, so that a bold policy's exploding gradient does not stall the others.
        self.actor_optimizers = [
            settings.optimizer_for("actor", actor, decay_steps=n_main, global_clipnorm=1.0)
            for actor in self.actors
        ]
        self.price_optimizer = Optimizer(
            "sgd", self.prices, 0.3, decay_steps=n_main, decay_floor=0.1, clipvalue=100.0
        )

    def phases(self) -> list[Phase]:
        settings, extras = self.settings, tuple(each.column for each in self.task.limits)
        rows = TransitionRequest(settings.twin_batch_size, extras=extras)
        stretches = TransitionRequest(
            settings.batch_size, settings.discount, extras=extras, stretch=self.horizon
        )
        return [
            Phase("twin", settings.twin_steps, rows, self.fit_twin),
            Phase("main", settings.train_steps - settings.twin_steps, stretches, self.update),
        ]

    def policies(self) -> dict[str, Policy]:
        return {
            name: Policy.stateless(functools.partial(self.act, actor))
            for name, actor in zip(POLICIES, self.actors, strict=True)
        }

    def act(self, actor: StackedMLP, observation: tf.Tensor, key: Key) -> tf.Tensor:
        correction = actor(self._actor_inputs(observation)[None])[0]
        wanted = self._corrected(self.twin.clone(observation), correction)
        if self.task.actions.discrete:
            return tf.argmax(wanted, axis=-1, output_type=tf.int32)
        return tf.clip_by_value(wanted, -1.0, 1.0)

    def scan_data(self, batches: Callable[[], Iterator[Transitions]]) -> None:
        stride = -(-self.episodes.n_steps // _MOST_ROWS_SCANNED)
        scanned = itertools.islice(batches(), 0, None, stride)
        blocks = [(*self._steps(batch), self._weights(batch)) for batch in scanned]
        *columns, weights = map(np.concatenate, zip(*blocks, strict=True))
        self.twin.prepare(steps := Steps(*map(tf.constant, columns)), weights)
        self.prices.find_slow_states(
            steps.following.numpy(), self.twin.is_moved.numpy(), self.horizon
        )

    def fit_twin(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = optimize.minimize(
            self.twin_optimizer, lambda: self.twin.loss(self._steps(batch), self._weights(batch))
        )
        self.twin.project()
        return metrics | {"unexplained": tf.reduce_max(self.twin.unexplained())}

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        optimizers = [*self.actor_optimizers, self.price_optimizer]
        groups, metrics = optimize.gradients(optimizers, lambda: self.loss(batch))
        for optimizer, group in zip(optimizers, groups, strict=True):
            # Through chaotic dynamics a gradient can overflow, and then it says nothing.
            optimize.apply(optimizer, [tf.where(tf.math.is_finite(g), g, 0.0) for g in group])
        self.prices.project(self.horizon)
        return metrics

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean(reward / sd - beta distance^2 - penalties), and the worth of slow states after."""
        twin, settings = self.twin, self.settings
        logged = Steps(*map(twin.for_members, self._steps(batch)))
        residuals = tf.nest.map_structure(self._by_step, twin.explain(logged))
        steps_left = self._by_step(tf.cast(batch.steps_left, tf.float32)[None, :, None])
        logged = Steps(*map(self._by_step, logged))
        replay = self._replay(logged.stack[:, 0], residuals.noise, residuals.following)
        values = self._on_replay(twin.quantities, replay) + residuals.values
        weights, goes_on = self._survival(replay, logged.ended, steps_left)
        weights *= settings.discount ** np.arange(self.horizon, dtype="f4")[:, None, None, None]

        def mean(rows: tf.Tensor) -> tf.Tensor:
            """[policies, size]."""
            return tf.reduce_mean(weights * rows, axis=(0, 1, 3))

        scale = tf.where(twin.values.std > 0, twin.values.std, 1.0)
        betas = settings.beta * settings.beta_ratio ** np.array([*POLICIES.values()], "f4")
        outside = tf.reduce_sum(twin.bounds.beyond(replay.following), axis=-1, keepdims=True)
        reward, distance, outside = (
            mean(rows)[:, 0] for rows in (values / scale, replay.distance, outside)
        )
        future = goes_on * self.prices.worth(replay.following[:, -1] - twin.bounds.logged.mean)
        future = settings.discount**self.horizon * tf.reduce_mean(future, axis=(0, 2, 3))
        rarity = tf.reduce_sum(mean(twin.bounds.rarity(replay.following)), axis=-1)
        objective = (
            reward - betas * (distance + _RARITY_WEIGHT * rarity) - settings.range_penalty * outside
        )
        objective += future / self.horizon
        learning = self.prices.decay()
        if self.episodes.never_stops:
            gaps = replay.following[:, -1] - logged.following[:, -1]
            learning += self.prices.settling(tf.reduce_mean(gaps, axis=(0, 2))[:, None])
        if self.task.limits:
            noise = self._noise_in_values(logged, residuals)
            limits = values[..., 1:], logged.values[..., 1:], noise[1:], scale[1:]
            objective -= self.prices.penalty(*limits, mean, settings.limit_penalty)
        gain = mean(values - logged.values)[:, 0]
        metrics = {"actor_loss": -tf.reduce_mean(objective), "gain": gain}
        metrics |= {"distance": distance, "outside": outside}
        return self.horizon * -tf.reduce_sum(objective) + learning, metrics

    def _replay(self, first: tf.Tensor, noise: tf.Tensor, logged: tf.Tensor) -> Replay:
        """All the policies go through all the members at once."""
        twin, (n_members, _, n_stretches, width) = self.twin, first.shape
        outer, size = (n_members, len(POLICIES), n_stretches), twin.stacks.size
        by_layer = zip(*([*actor.kernels, *actor.biases] for actor in self.actors), strict=True)
        weights = [tf.concat(parts, axis=0) for parts in by_layer]
        nudge = tf.broadcast_to(self.prices.start(), (*outer, size))
        first = twin.stacks.offset(tf.broadcast_to(first, (*outer, width)), nudge)

        def rows(values: tf.Tensor) -> tf.Tensor:
            shape = (n_members, -1, values.shape[-1])
            return tf.reshape(tf.broadcast_to(values, (*outer, values.shape[-1])), shape)

        def step(stack: tf.Tensor, luck: Any, weights: Sequence[tf.Tensor]) -> Any:
            inputs = tf.transpose(self._actor_inputs(stack), (1, 0, 2, 3))
            n_layers, inputs = len(weights) // 2, tf.reshape(inputs, (outer[1], -1, width))
            correction = run_stacked(weights[:n_layers], weights[n_layers:], inputs)
            correction = tf.reshape(correction, (outer[1], n_members, n_stretches, -1))
            correction = tf.transpose(correction, (1, 0, 2, 3))
            clone = tf.reshape(twin.clone(tf.reshape(stack, (-1, width))), correction.shape)
            action, distance = self._relaxed(clone, correction)
            following = tf.reshape(twin.move(*map(rows, (stack, action, *luck))), (*outer, size))
            output = tf.concat([action, following, distance], axis=-1)
            return twin.stacks.advanced(stack, action, following), output

        luck = tuple(tf.transpose(each, (1, 0, 2, 3, 4)) for each in (noise, logged))
        widths = [width, self.task.actions.size, size, 1]
        trace = unrolled(
            step, first, luck, weights, sum(widths[1:]), self.settings.max_gradient_ratio
        )
        return Replay(*tf.split(tf.transpose(trace, (1, 0, 2, 3, 4)), widths, axis=-1))

    def _relaxed(self, clone: tf.Tensor, correction: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The action as the twin takes it, with a gradient even where it is clipped or a choice."""
        wanted = self._corrected(clone, correction)
        if self.task.actions.discrete:
            taken = tf.one_hot(tf.argmax(wanted, axis=-1), self.task.actions.size)
            smooth = tf.nn.softmax(wanted)
            divergence = smooth * (tf.nn.log_softmax(wanted) - self._corrected(clone, 0.0))
            distance = 2 * tf.reduce_sum(divergence, axis=-1, keepdims=True)
        else:
            taken = tf.clip_by_value(wanted, -1.0, 1.0)
            smooth = units.snap(self.task.actions, taken) + _LEAK * (wanted - taken)
            taken = units.snap(self.task.actions, taken)
            distance = tf.reduce_mean(tf.square(correction), axis=-1, keepdims=True)
        return tf.stop_gradient(taken - smooth) + smooth, distance

    def _corrected(self, clone: tf.Tensor, correction: tf.Tensor) -> tf.Tensor:
        """An amount in units of the clone's error, or the logits of a choice."""
        if self.task.actions.discrete:
            return tf.math.log(tf.maximum(clone, 0.01 / self.task.actions.size)) + correction
        return clone + self.twin.behavior.error() * correction

    def _actor_inputs(self, stack: tf.Tensor) -> tf.Tensor:
        return self.twin.behavior.standardized(self.twin.stacks.features(stack))

    def _survival(
        self, replay: Replay, ended: tf.Tensor, steps_left: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The chance of reaching each step, and of going on after the last."""
        is_logged = tf.cast(steps_left > 0, tf.float32)
        goes_on = tf.cast(steps_left[:, -1] > 1, tf.float32) * _EPISODIC_FUTURE
        goes_on = tf.ones_like(goes_on) if self.episodes.never_stops else goes_on
        if not self.episodes.may_end:
            return is_logged, goes_on
        logs = tf.math.log(tf.maximum(1 - self._on_replay(self.twin.ending, replay), 1e-4))
        may_outlive = tf.reduce_max(is_logged * ended, axis=1, keepdims=True)
        alive = tf.exp(tf.cumsum(logs, axis=1, exclusive=True))
        return alive * tf.maximum(is_logged, may_outlive), alive[:, -1] * goes_on

    def _noise_in_values(self, logged: Steps, residuals: Any) -> tf.Tensor:
        """How far the twin misses each quantity, one step ahead."""
        expected = self._on_replay(
            lambda stack, action, following: self.twin.quantities(
                stack, action, self.twin.move(stack, action, 0.0, following)
            ),
            logged,
        )
        errors = tf.abs(logged.values - expected)
        return tf.stop_gradient(1.25 * tf.reduce_mean(errors, axis=(0, 1, 2, 3)))

    def _on_replay(self, function: Callable[..., tf.Tensor], steps: Replay | Steps) -> tf.Tensor:
        step = steps.stack, steps.action, steps.following
        found = function(*(tf.reshape(x, (self.twin.n_members, -1, x.shape[-1])) for x in step))
        return tf.reshape(found, (*steps.stack.shape[:-1], -1))

    def _by_step(self, rows: tf.Tensor) -> tf.Tensor:
        """From [members, rows, size] to a `Replay`'s axes, with one policy."""
        rows = tf.reshape(rows, (rows.shape[0], 1, -1, self.horizon, rows.shape[-1]))
        return tf.transpose(rows, (0, 3, 1, 2, 4))

    def _steps(self, batch: Transitions) -> Steps:
        return self.twin.steps_of(batch, [each.column for each in self.task.limits])

    def _weights(self, batch: Transitions) -> tf.Tensor:
        assert batch.row is not None
        return tf.gather(self._bootstrap, batch.row % _BOOTSTRAP_PERIOD)
