"""Drawing hindsight goals inside compiled code (OGBench, arXiv 2410.20092)."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.batches import GoalMix, Goals, Hindsight
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.sampling.store import Store, device_variable, take


class GoalSampler:
    """A goal is a logged row's observation, and is reached at that very row."""

    def __init__(self, store: Store, request: Hindsight, discount: float, history: History) -> None:
        assert store.dataset is not None
        self._store, self._request, self._discount = store, request, discount
        self._history = history
        last_rows = (store.dataset.starts + store.dataset.lengths - 1).astype(np.int32)
        self._last_rows = device_variable(np.repeat(last_rows, store.dataset.lengths))

    def relabel(
        self, rows: tf.Tensor, span: tf.Tensor, terminated: tf.Tensor, key: Key
    ) -> dict[str, Any]:
        """The goals, reward and bootstrap of transitions that last `span` steps."""
        request, store, last = self._request, self._store, take(self._last_rows, rows)
        policy_key, value_key = key.split(2)
        setting = (rows, last, store.capacity, self._discount)
        for_policy, is_random = draw_rows(request.policy, *setting, policy_key)
        goals, columns = {"policy": self._goal(for_policy)}, {}
        if request.value:
            for_value, _ = draw_rows(request.value, *setting, value_key)
            goals["value"] = self._goal(for_value)
            columns["reward"], columns["bootstrap"] = outcome(
                for_value - rows, span, terminated, self._discount
            )
        if request.n_subgoal_steps:
            ahead = tf.minimum(rows + request.n_subgoal_steps, last)
            waypoint = tf.where(is_random, ahead, tf.minimum(ahead, for_policy))
            position, age = store.column("position", waypoint), store.column("age", waypoint)
            goals["ahead"], goals["waypoint"] = self._goal(ahead), self._goal(waypoint)
            goals["waypoint_observation"] = store.seen(
                self._history, waypoint, position, tf.cast(age, tf.int32)
            )
        return columns | {"goals": Goals(**goals)}

    def _goal(self, rows: tf.Tensor) -> tf.Tensor:
        store = self._store
        stored = store.observation(store.column("position", rows))
        return units.goal_to_agent(store.task, tf.gather(stored, store.task.goal_columns, axis=1))


def draw_rows(
    mix: GoalMix, rows: tf.Tensor, last: tf.Tensor, n_rows: int, discount: float, key: Key
) -> tuple[tf.Tensor, tf.Tensor]:
    """A goal's row for each row, whose episode ends at `last`, and whether it is a random one."""
    share_key, row_key = key.split(2)
    source, share = tf.unstack(share_key.uniform([rows.shape[0], 2]), axis=1)
    room = tf.cast(last - rows, tf.float32)
    if mix.geometric:
        steps = tf.math.ceil(tf.math.log(share) / math.log(discount))
    else:
        steps = 1 + tf.round(share * (room - 1))
    future = rows + tf.cast(tf.minimum(tf.maximum(steps, 1.0), room), tf.int32)
    is_random = source > 1 - mix.random
    chosen = tf.where(is_random, row_key.integers(rows.shape, n_rows), tf.minimum(future, last))
    return tf.where(source < mix.current, rows, chosen), is_random


def outcome(
    distance: tf.Tensor, span: tf.Tensor, terminated: tf.Tensor, discount: float
) -> tuple[tf.Tensor, tf.Tensor]:
    """Each step costs 1 until the goal, which lies `distance` rows on.

    After a termination that cost goes on for ever, or else ending would look like arriving.
    """
    reached = (distance >= 0) & (distance < span)
    left = discount ** tf.cast(tf.where(reached, distance, span), tf.float32)
    left = tf.where(terminated & ~reached, 0.0, left)
    return (left - 1) / (1 - discount), tf.where(reached, 0.0, left)
