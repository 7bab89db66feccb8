"""The twin: what a logged step would have led to, from another state and with another action.

Each logged step leaves a residual, which is what happened less what a member predicts. A replay
adds it to that member's prediction, so the logged actions reproduce the log exactly, and the
weather comes back as it was (arXiv 1510.09142, 1811.06272).
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.core import formula_tensors, units
from tf_offrl.core.agent import Metrics
from tf_offrl.core.batches import Transitions
from tf_offrl.core.history import History
from tf_offrl.core.task import Task
from tf_offrl.networks.dynamics import Extent, StackedMLP
from tf_offrl.networks.layers import Network
from tf_offrl.twin import exogenous
from tf_offrl.twin.bounds import Bounds
from tf_offrl.twin.regression import Regression
from tf_offrl.twin.stacks import Stacks

_ENDING_LAYERS = (32, 32)
_N_CLONES = 2


@dataclasses.dataclass(frozen=True)
class Quantity:
    """A number that each step gives. It is learned unless the twin can compute its `formula`."""

    formula: str | None = None
    is_margin: bool = False


class Steps(NamedTuple):
    """Logged steps, as [..., rows, size]. `values` has the reward, and then the rest."""

    stack: tf.Tensor
    action: tf.Tensor  # A choice is one-hot.
    following: tf.Tensor  # The next observation alone.
    values: tf.Tensor
    ended: tf.Tensor  # 1 or 0, with a last axis of 1.


class Residuals(NamedTuple):
    """What each member leaves unexplained of logged steps."""

    following: tf.Tensor  # With the member's prediction where the log lacks it.
    noise: tf.Tensor  # As a multiple of the spread that the member expects there.
    values: tf.Tensor
    ending: tf.Tensor  # The chance that the member gave to a termination.


class Twin(Network):
    """It works in the units of `task`, on tensors whose first axis is the members.

    Call `prepare` once, and then minimise `loss`, with `project` after each step.
    """

    def __init__(
        self,
        task: Task,
        history: History,
        quantities: Sequence[Quantity],
        n_members: int,
        layers: Sequence[int],
        rng: np.random.Generator,
        *,
        may_end: bool,
    ) -> None:
        super().__init__()
        self._task, self._layout = task, task.frame or task.observations
        size, n_actions = self._layout.size, task.actions.size
        self.n_members, self.stacks = n_members, Stacks(history, size, n_actions)
        past = (-1,) if history.frames > 1 else ()
        offsets = (0, 1, *past), (0, *past) if history.actions else (0,)
        self._computed = {
            index: each
            for index, each in enumerate(quantities)
            if each.formula
            and formula_tensors.is_readable(each.formula, self._layout, task.actions, offsets)
        }
        self._learned = tuple(sorted(set(range(len(quantities))) - set(self._computed)))
        width, narrow = self.stacks.width, [-(-n // 2) for n in layers]
        n_step = (3 + len(past)) * size + (1 + history.actions) * n_actions
        self.dynamics = Regression(n_members, [width + n_actions, *layers, size], rng, spread=True)
        self.behavior = Regression(min(n_members, _N_CLONES), [width, *narrow, n_actions], rng)
        self.outcomes, self.endings, self.step_inputs = None, None, Extent(n_step)
        if self._learned:
            self.outcomes = Regression(n_members, [n_step, *layers[:2], len(self._learned)], rng)
        if may_end:
            self.endings = StackedMLP(n_members, [n_step, *_ENDING_LAYERS, 1], rng)
        self.bounds = Bounds(size, task.normalization)
        self.changes, self.values = Extent(size), Extent(len(quantities))
        self.is_moved = self.weight("is_moved", np.ones(size), trainable=False)

    def computes(self, index: int) -> bool:
        """Whether that quantity comes from its formula."""
        return index in self._computed

    def steps_of(self, batch: Transitions, columns: Sequence[str]) -> Steps:
        """`columns` names the extras that hold the quantities after the reward."""
        return Steps(
            batch.observation,
            units.action_features(self._task.actions, batch.action),
            self.stacks.frame(batch.next_observation),
            tf.stack([batch.reward, *(batch.extras[name] for name in columns)], axis=-1),
            tf.cast(batch.bootstrap == 0, tf.float32)[:, None],
        )

    def prepare(self, steps: Steps, weights: np.ndarray) -> None:
        """Takes the scales, and makes the linear fits. `weights` is [rows, members]."""
        stacks, known = self.stacks, ~self._is_filler(steps).numpy()[:, 0]
        known |= not known.any()
        stack, action, following, values, _ = (np.asarray(column) for column in steps)
        changes, features = following - stacks.frame(stack), np.asarray(stacks.features(stack))
        self.bounds.measure(np.concatenate([following, stacks.frame(stack)]))
        self.changes.measure(iter([changes[known]]))
        self.values.measure(iter([values]))
        n_framed = stacks.history.frames * stacks.size
        frames = stack[:, :n_framed].reshape(len(stack), -1, stacks.size)
        taken = np.hstack([stack[:, n_framed:], action]).reshape(len(stack), -1, stacks.action_size)
        self.is_moved.assign(exogenous.moved_columns(frames[known], taken[known], following[known]))
        inputs = np.hstack([features, action])
        self.dynamics.fit_linear(inputs[known], changes[known], weights[known])
        self.behavior.fit_linear(features, action, weights)
        predicted = self._predict(self.for_members(stack), self.for_members(action))[0][0]
        inputs = self._step_features(stack, action, np.where(known[:, None], following, predicted))
        self.step_inputs.measure(iter([inputs.numpy()]))
        if self.outcomes is not None:
            self.outcomes.fit_linear(inputs.numpy(), values[:, self._learned], weights)
        if self.endings is not None:
            share = np.clip(np.mean(steps.ended), 1e-6, 1 - 1e-6)
            self.endings.biases[-1].assign(
                np.full((self.n_members, 1, 1), np.log(share / (1 - share)))
            )

    def loss(self, steps: Steps, weights: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """On rows that all members share, with `weights` of [rows, members]."""
        steps, weights = Steps(*map(self.for_members, steps)), tf.transpose(weights)[..., None]
        features, is_filler = self.stacks.features(steps.stack), self._is_filler(steps)
        changes = steps.following - self.stacks.frame(steps.stack)
        changes = tf.where(is_filler | (self.is_moved == 0), np.nan, changes)
        inputs, n = tf.concat([features, steps.action], axis=-1), self.behavior.n_members
        losses = {
            "dynamics_loss": self.dynamics.loss(inputs, changes, weights),
            "cloning_loss": self.behavior.loss(features[:n], steps.action[:n], weights[:n]),
        }
        following = steps.following
        if self.endings is not None:
            predicted = tf.stop_gradient(self._predict(steps.stack, steps.action)[0])
            following = tf.where(is_filler, predicted, following)
        inputs = self._step_features(steps.stack, steps.action, following)
        if self.outcomes is not None:
            targets = tf.gather(steps.values, self._learned, axis=-1)
            losses["reward_loss"] = self.outcomes.loss(inputs, targets, weights)
        if self.endings is not None:
            logits = self.endings(self.step_inputs.standardized(inputs))
            surprise = weights * (tf.nn.softplus(logits) - steps.ended * logits)
            losses["ending_loss"] = self.n_members * tf.reduce_mean(surprise)
        return tf.add_n(list(losses.values())), losses

    def project(self) -> None:
        for regression in (self.dynamics, self.behavior, self.outcomes):
            if regression is not None:
                regression.project()

    def unexplained(self) -> tf.Tensor:
        """For each moved column, the share of its changes' variance that the members miss."""
        return self.is_moved * tf.math.divide_no_nan(self.dynamics.error(), self.changes.std) ** 2

    def for_members(self, rows: Any) -> tf.Tensor:
        return tf.tile(tf.convert_to_tensor(rows)[None], [self.n_members, 1, 1])

    def clone(self, stack: tf.Tensor) -> tf.Tensor:
        """The logging policy's mean action, for [rows, width]."""
        return tf.reduce_mean(self.clones(stack), axis=0)

    def clones(self, stack: tf.Tensor) -> tf.Tensor:
        features = self.stacks.features(stack)[None]
        return self.behavior(tf.tile(features, [self.behavior.n_members, 1, 1]))[0]

    def explain(self, steps: Steps) -> Residuals:
        mean, spread = self._predict(steps.stack, steps.action)
        following = tf.where(self._is_filler(steps), mean, steps.following)
        step = steps.stack, steps.action, following
        values = steps.values - self.quantities(*step)
        return Residuals(following, (following - mean) / spread, values, self.ending(*step))

    def move(
        self, stack: tf.Tensor, action: tf.Tensor, noise: tf.Tensor, logged: tf.Tensor
    ) -> tf.Tensor:
        """The next observation. The columns that no action moves are those of `logged`."""
        mean, spread = self._predict(stack, action)
        return tf.where(self.is_moved > 0, self.bounds.confine(mean + spread * noise), logged)

    def quantities(self, stack: tf.Tensor, action: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
        """The reward and the rest, from the whole step: a head on (x, a) would be exploited."""
        found = {}
        if self.outcomes is not None:
            learned = self.outcomes(self._step_features(stack, action, following))[0]
            found = dict(zip(self._learned, tf.unstack(learned, axis=-1), strict=True))
            if 0 in found:  # Many rewards have a ceiling, which a fit would carry on through.
                found[0] = tf.minimum(found[0], self.values.high[0])
        for index, quantity in self._computed.items():
            value = self._by_formula(quantity, stack, action, following)
            found[index] = value if index else units.reward_to_agent(self._task, value)
        return tf.stack([found[index] for index in sorted(found)], axis=-1)

    def ending(self, stack: tf.Tensor, action: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
        if self.endings is None:
            return tf.zeros_like(stack[..., :1])
        inputs = self.step_inputs.standardized(self._step_features(stack, action, following))
        return tf.sigmoid(self.endings(inputs))

    def _predict(self, stack: tf.Tensor, action: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        change, spread = self.dynamics(tf.concat([self.stacks.features(stack), action], axis=-1))
        return self.stacks.frame(stack) + change, spread

    def _is_filler(self, steps: Steps) -> tf.Tensor:
        """Where a log lacks an episode's last observation, the one before it stands in."""
        is_same = tf.equal(steps.following, self.stacks.frame(steps.stack))
        return tf.reduce_all(is_same, axis=-1, keepdims=True) & (steps.ended > 0)

    def _step_features(self, stack: Any, action: Any, following: Any) -> tf.Tensor:
        stacks, now = self.stacks, self.stacks.frame(stack)
        parts = [now, following, following - now, action]
        parts += [now - stacks.frame(stack, 1)] if stacks.history.frames > 1 else []
        parts += [action - stacks.last_action(stack)] if stacks.history.actions else []
        return tf.concat(parts, axis=-1)

    def _by_formula(
        self, quantity: Quantity, stack: tf.Tensor, action: tf.Tensor, following: tf.Tensor
    ) -> tf.Tensor:
        stacks, actions = self.stacks, self._task.actions
        frames, taken = {0: stacks.frame(stack), 1: following}, {0: action}
        frames |= {-1: stacks.frame(stack, 1)} if stacks.history.frames > 1 else {}
        taken |= {-1: stacks.last_action(stack)} if stacks.history.actions else {}
        frames = {
            at: tf.reshape(self.bounds.in_users_units(x), (-1, stacks.size))
            for at, x in frames.items()
        }
        taken = {at: tf.reshape(x, (-1, actions.size)) for at, x in taken.items()}
        if not actions.discrete:
            taken = {at: actions.centre + actions.half_width * x for at, x in taken.items()}
        value = formula_tensors.on_tensors(
            quantity.formula or "",
            self._layout,
            actions,
            frames,
            taken,
            as_margin=quantity.is_margin,
        )
        # Outside the log a formula may have no value, as with the root of a level below 0.
        return tf.reshape(tf.where(tf.math.is_finite(value), value, 0.0), stack.shape[:-1])


def paired_ending(replayed: tf.Tensor, logged: tf.Tensor, ended: tf.Tensor) -> tf.Tensor:
    """The chance that a replayed step terminates, given the same luck as the logged one had."""
    tiny = 1e-6
    if_ended = tf.minimum((replayed + tiny) / (logged + tiny), 1.0)
    return tf.where(ended > 0, if_ended, tf.nn.relu(replayed - logged) / (1 - logged + tiny))
