"""A policy as every export has it: it judges its inputs, and has an action for bad ones."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.agent import State
from tf_offrl.core.features import Encoding
from tf_offrl.core.layouts import Part
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, GOAL, PREVIOUS_REWARD
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import limit_checks
from tf_offrl.export.given_actions import read_fallback, read_max_change, usual_action
from tf_offrl.export.probes import probe_observations

WITHIN_LIMITS = "within_limits"
FLAGS = ("valid", "in_range", WITHIN_LIMITS)
PREVIOUS_ACTION = "previous_action"
# Of a range's width. New data from the same plant often passes the old extremes a little.
MARGIN = 0.05
# An entry of the state: how many more actions an input that was out of range may sway.
_TAINTED = "steps_out_of_range"
_FOR_GOOD = 1e9  # In float32, taking 1 from it changes nothing.
_LARGEST = float(np.finfo(np.float32).max)

Ranges = tuple[Sequence[float], Sequence[float]]


class Guarded:
    """`ranges` holds the least and the most that training saw of each number but the pixels.

    By default they are the task's. `max_change` and `fallback` are in the user's units, and
    `fallback` may be a label. `outputs` names what a step gives, in order.
    """

    def __init__(
        self,
        user_policy: UserPolicy,
        ranges: Ranges | None = None,
        max_change: Sequence[Any] = (),
        fallback: Sequence[Any] = (),
    ) -> None:
        self.user_policy, self.task = user_policy, user_policy.task
        seen = self.task.observation_statistics
        self.ranges = ranges or ((seen.low, seen.high) if seen else None)
        self.inputs, actions = self.task.inputs, self.task.actions
        self.checked_limits = limit_checks.checked(self.task)
        self.outputs = ("action", *(FLAGS if self.checked_limits else FLAGS[:-1]))
        self.max_change = read_max_change(actions, max_change)
        if self.max_change is not None:
            self.inputs += (Part((PREVIOUS_ACTION,), actions.shape),)
        given = read_fallback(actions, fallback)
        if actions.discrete:
            # A mask may forbid the fallback, so every choice has a rank.
            counts = np.array(self.task.action_counts or _own_counts(user_policy), float)
            counts[[] if given is None else given] = np.inf
            self._ranks = np.argsort(np.argsort(-counts, kind="stable")).astype(np.float32)
            self.fallback = actions.choices[self._ranks.argmin()]
        else:
            self.fallback = usual_action(self.task) if given is None else given

    def initial_state(self, n: Any) -> State:
        state = self.user_policy.policy.initial_state(n)
        return state | {_TAINTED: tf.zeros([n])} if state else {}

    def step(
        self, parts: Sequence[tf.Tensor], state: State, key: Key, sound: tf.Tensor | None = None
    ) -> tuple[dict[str, tf.Tensor], State]:
        """`sound` says in which rows the caller's other inputs are. Bad rows keep their state."""
        task, n_parts = self.task, len(self.task.observations.parts)
        parts = [
            require_shape(values, part.shape, parts[0])
            for part, values in zip(self.inputs, parts, strict=True)
        ]
        usable = list(map(self._is_usable, task.inputs, parts))
        # Some runtimes turn NaN into a number, and others into an index that is out of bounds.
        clean = [
            by_row(rows, values, float(part in task.extra_inputs and part.name == ACTION_MASK))
            for part, values, rows in zip(task.inputs, parts, usable, strict=False)
        ]
        extras = {p.name: x for p, x in zip(task.extra_inputs, clean[n_parts:], strict=True)}
        flat = units.flatten_observation(task.observations, clean[:n_parts])
        checks = [*usable, *_table_checks(task.observations.encoding, flat)]
        if self.max_change is not None:
            is_position = self._is_a_position(parts[-1])
            checks.append(tf.reduce_all(tf.reshape(is_position, (-1, task.actions.size)), 1))
        valid = functools.reduce(tf.logical_and, checks if sound is None else [*checks, sound])
        chosen, following = self.user_policy.act(clean, _own(state), key)
        if task.actions.discrete:
            chosen, valid = self._choice(chosen, valid, extras.get(ACTION_MASK))
            action = units.action_to_user(task.actions, chosen)
        else:
            valid &= is_finite(chosen)
            action = by_row(valid, units.action_to_user(task.actions, chosen), self.fallback)
        if self.max_change is not None:
            action = tf.where(is_position, self._limited(action, parts[-1]), action)
            following = self.after_action(following, tf.reshape(action, (-1, task.actions.size)))
        in_range, tainted = self._is_in_range(flat, extras), state.get(_TAINTED)
        if tainted is not None:
            left = tf.where(in_range, 0.0, float(min(self.user_policy.memory, _FOR_GOOD)))
            if PREVIOUS_REWARD in extras:  # It stays in the sum of the episode's rewards.
                left = tf.where(self._is_usual_reward(extras[PREVIOUS_REWARD]), left, _FOR_GOOD)
            following = following | {_TAINTED: tf.maximum(tainted - 1, left)}
            in_range &= tainted < 1
        state = {name: by_row(valid, following[name], state[name]) for name in state}
        found = [action, valid, valid & in_range]
        if self.checked_limits:
            size = task.actions.size
            taken = (
                tf.one_hot(chosen, size)
                if task.actions.discrete
                else tf.reshape(action, (-1, size))
            )
            found.append(valid & limit_checks.are_kept(task, self.checked_limits, flat, taken))
        return dict(zip(self.outputs, found, strict=True)), state

    def after_action(self, state: State, action: tf.Tensor) -> State:
        """The state if `action`, as a dataset stores it, was taken in place of the policy's."""
        taken = units.action_to_agent(self.task.actions, action)
        return state | self.user_policy.policy.after_action(_own(state), taken)

    def limits(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The ranges with their margin."""
        if self.ranges is None:
            return None
        return _widened(*np.array(self.ranges))

    def _reach(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that the export ever answers."""
        layout = self.task.actions
        low, high = (np.reshape(side, layout.shape) for side in (layout.low, layout.high))
        sides = np.minimum(low, self.fallback), np.maximum(high, self.fallback)
        return sides[0].astype(np.float32), sides[1].astype(np.float32)

    def _is_a_position(self, previous: tf.Tensor) -> tf.Tensor:
        """For each number: whether an actuator could be there, as opposed to a sensor's fault."""
        (low, high), encoding = self._reach(), self.task.observations.encoding
        least, most = _widened(low, high)
        near = previous >= np.minimum(least, low - self.max_change)
        near &= previous <= np.maximum(most, high + self.max_change)
        for value in encoding.sentinels if encoding else ():
            near &= (previous != value) | ((low <= value) & (value <= high))
        return near

    def _limited(self, action: tf.Tensor, previous: tf.Tensor) -> tf.Tensor:
        (low, high), most = self._reach(), self.max_change
        layout, least, most = self.task.actions, previous - most, previous + most
        if layout.whole:
            whole = np.reshape(layout.whole, layout.shape)
            least, most = (
                tf.where(whole, -tf.floor(-least), least),
                tf.where(whole, tf.floor(most), most),
            )
        limited = tf.minimum(tf.maximum(action, least), most)
        limited = tf.minimum(tf.maximum(limited, low), high)
        return (
            tf.where(layout.is_choice.reshape(layout.shape), action, limited)
            if layout.levels
            else limited
        )

    def _is_usable(self, part: Part, values: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(values, (-1, math.prod(part.shape)))
        if part.categories:
            first = np.array(part.starts, np.float32)
            last = first + np.array(part.categories, np.float32) - 1
            return tf.reduce_all((rows >= first) & (rows <= last) & (tf.floor(rows) == rows), 1)
        if part in self.task.extra_inputs and part.name == ACTION_MASK:
            return tf.reduce_all((rows == 0) | (rows == 1), 1) & tf.reduce_any(rows == 1, 1)
        return is_finite(rows)

    def _is_in_range(self, flat: tf.Tensor, extras: dict[str, tf.Tensor]) -> tf.Tensor:
        layout, limits = self.task.observations, self.limits()
        rows = tf.reshape(flat, (-1, layout.size))
        low, high = np.zeros((2, 1 if layout.is_image else layout.size), np.float32)
        high += 255
        if not layout.is_image:
            low[~layout.pixels], high[~layout.pixels] = limits or (-_LARGEST, _LARGEST)
        found = _is_within(rows, low, high)
        if GOAL in extras and not layout.is_image:
            columns = list(self.task.goal_columns)
            found &= _is_within(extras[GOAL], low[columns], high[columns])
        if PREVIOUS_REWARD in extras:
            found &= self._is_usual_reward(extras[PREVIOUS_REWARD])
        return found

    def _is_usual_reward(self, rewards: tf.Tensor) -> tf.Tensor:
        """0 always is, since it stands for the reward before an episode's first step."""
        seen, scaling = self.task.reward_statistics, self.task.normalization
        low, high = -_LARGEST, _LARGEST
        if seen and not scaling.clip_rewards:
            ends = np.array([*seen.low, *seen.high]) / scaling.reward_scale + scaling.reward_shift
            low, high = _widened(ends.min(), ends.max())
        return (rewards == 0) | ((rewards >= float(low)) & (rewards <= float(high)))

    def _choice(
        self, index: tf.Tensor, valid: tf.Tensor, mask: tf.Tensor | None
    ) -> tuple[tf.Tensor, tf.Tensor]:
        size, fallback = self.task.actions.size, int(self._ranks.argmin())
        index = tf.cast(index, tf.int32)
        if mask is not None:
            valid &= tf.reduce_sum(tf.one_hot(index, size) * mask, 1) > 0
            fallback = tf.argmax(mask * (size - self._ranks), 1, tf.int32)
        return tf.where(valid, index, fallback), valid


def _own(state: State) -> State:
    return {name: value for name, value in state.items() if name != _TAINTED}


def _widened(low: Any, high: Any) -> tuple[Any, Any]:
    slack = MARGIN * (high - low) + 1e-6 * np.maximum(abs(low), abs(high))
    return low - slack, high + slack


def _is_within(rows: tf.Tensor, low: np.ndarray, high: np.ndarray) -> tf.Tensor:
    return tf.reduce_all((rows >= low) & (rows <= high), 1)


def is_finite(values: tf.Tensor) -> tf.Tensor:
    """For each row of [batch, size]. TFLite has no operator for this, but NaN compares false."""
    return tf.reduce_all(tf.abs(values) <= _LARGEST, 1)


def require_shape(values: tf.Tensor, shape: Sequence[int], batch: tf.Tensor) -> tf.Tensor:
    """A runtime that checks no shapes would broadcast one column, or one row, to all of them."""
    return tf.reshape(values, [tf.shape(batch)[0], *shape])


def by_row(rows: tf.Tensor, values: tf.Tensor, otherwise: Any) -> tf.Tensor:
    return tf.where(tf.reshape(rows, [-1] + [1] * (values.shape.rank - 1)), values, otherwise)


def _own_counts(user_policy: UserPolicy) -> tuple[int, ...]:
    """Runs from 1.0.0 did not count the logged choices, so the policy's own stand in."""
    parts = probe_observations(user_policy.task, 64)
    state = user_policy.policy.initial_state(64)
    chosen = user_policy.act(list(map(tf.constant, parts)), state, Key.at(0, 0))[0]
    return tuple(np.bincount(chosen, minlength=user_policy.task.actions.size))


def _table_checks(encoding: Encoding | None, flat: tf.Tensor) -> list[tf.Tensor]:
    """No number stands for a missing reading, and each category is exactly one of its kind."""
    if encoding is None:
        return []
    is_number = encoding.is_number
    checks = [~tf.reduce_any((flat == value) & is_number, 1) for value in encoding.sentinels]
    if not is_number.all():
        owners = encoding.owners[~is_number]
        members = (owners[:, None] == np.unique(owners)).astype(np.float32)
        flags = tf.gather(flat, np.flatnonzero(~is_number).astype(np.int32), axis=1)
        checks.append(tf.reduce_all((flags == 0) | (flags == 1), 1))
        checks.append(tf.reduce_all(tf.matmul(flags, members) == 1, 1))
    return checks
