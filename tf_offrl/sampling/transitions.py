"""Drawing batches of transitions inside compiled code."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices, units
from tf_offrl.core.agent import Metrics
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.sampling.goals import GoalSampler
from tf_offrl.sampling.priorities import PriorityTree
from tf_offrl.sampling.store import CONTINUES, TERMINATED, TRUNCATED, Store, device_variable, take


class TransitionSampler:
    def __init__(
        self,
        store: Store,
        request: TransitionRequest,
        tree: PriorityTree | None = None,
        derived: tf.Variable | None = None,
        history: History | None = None,
    ) -> None:
        self._store, self._request, self._tree, self._derived = store, request, tree, derived
        self._history = history or History()
        self._episodes = self._goals = None
        if request.hindsight:
            self._goals = GoalSampler(store, request.hindsight, request.discount, self._history)
        if request.episode_index:
            assert store.dataset is not None
            indices = np.arange(store.dataset.n_episodes, dtype=np.int32)
            self._episodes = device_variable(np.repeat(indices, store.dataset.lengths))

    def sample(self, key: Key, step: tf.Tensor) -> tuple[Transitions, tf.Tensor]:
        """This replica's share of a batch, and the rows it came from."""
        drawn, rows = devices.fused(lambda: self._draw(key, step))
        if self._request.next_action:
            for columns in drawn:
                usable = columns["next_action_weight"]
                share = devices.global_mean(lambda usable=usable: usable)  # type: ignore[misc]
                columns["next_action_weight"] = tf.math.divide_no_nan(usable, share)
        first, *extra = (Transitions(**columns) for columns in drawn)
        return dataclasses.replace(first, extra_draws=tuple(extra)), rows

    def reprioritize(self, rows: tf.Tensor, priorities: tf.Tensor, step: tf.Tensor) -> Metrics:
        tree, schedule = self._tree, self._request.priorities
        assert tree is not None and schedule
        rows, priorities = devices.global_rows(rows), devices.global_rows(priorities)

        def write() -> Metrics:
            tree.set(rows, priorities**schedule.exponent)
            return {"replay_beta": self._beta(step)}

        return devices.fused(write)

    def gather(self, rows: tf.Tensor) -> Transitions:
        """These very rows, with images unshifted and `next_action_weight` as 0 or 1."""
        return Transitions(**self._columns(rows, (None, None, None)))

    def _draw(self, key: Key, step: tf.Tensor) -> tuple[list[dict[str, Any]], tf.Tensor]:
        request, store = self._request, self._store
        n, (head, size) = request.batch_size // devices.n_replicas(), store.extent()
        uniform_key, priority_key, shift_key = key.split(3)
        draws = head + uniform_key.integers([n, 1 + request.extra_draws], size)
        each = tf.unstack(draws % store.capacity, axis=1)
        weight = {}
        if request.priorities:
            assert self._tree is not None
            each[0], relative_mass = self._tree.draw(priority_key, n)
            weight["replay_weight"] = relative_mass ** -self._beta(step)
        keys = shift_key.split(len(each))
        first, *extra = (
            self._columns(rows, k.split(3)) for rows, k in zip(each, keys, strict=True)
        )
        return [first | weight, *extra], each[0]

    def _columns(self, rows: tf.Tensor, keys: Sequence[Key | None]) -> dict[str, Any]:
        request, store, history = self._request, self._store, self._history
        ahead = rows[:, None] + tf.range(request.n_step)
        ends = tf.cast(store.column("end", ahead), tf.int32)
        # A step counts while no earlier step of the window has ended the episode.
        counts = tf.cumsum(ends, axis=1, exclusive=True) == CONTINUES
        span = tf.reduce_sum(tf.cast(counts, tf.int32), axis=1)
        end = tf.reduce_sum(tf.where(counts, ends, CONTINUES), axis=1)
        # As single numbers, which a compiled loop takes as inputs.
        discounts = tf.stack(
            [tf.constant(request.discount**k, tf.float32) for k in range(request.n_step + 1)]
        )
        rewards = units.reward_to_agent(store.task, store.column("reward", ahead))
        position = store.column("position", rows)
        age = tf.cast(store.column("age", rows), tf.int32)
        columns = {
            "observation": store.seen(history, rows, position, age, keys[0]),
            "action": store.action(rows),
            "reward": tf.reduce_sum(tf.where(counts, rewards * discounts[:-1], 0.0), axis=1),
            # Truncation bootstraps: the task did not end.
            "bootstrap": tf.where(end == TERMINATED, 0.0, tf.gather(discounts, span)),
            "next_observation": store.seen(
                history, rows + span, position + span, age + span, keys[1]
            ),
            "row": rows,
            "extras": {name: store.column(name, rows) for name in request.extras},
        }
        if request.next_action:
            # After an episode's end the row's own action is a finite filler.
            columns["next_action"] = store.action(tf.where(end == CONTINUES, rows + span, rows))
            columns["next_action_weight"] = tf.cast(end != TRUNCATED, tf.float32)
        if request.chunk:
            columns["chunk"] = tf.where(counts[..., None], store.action(ahead), 0.0)
            columns["chunk_real"] = counts
        if self._goals and keys[2]:
            columns |= self._goals.relabel(rows, span, end == TERMINATED, keys[2])
        if store.task.masked:
            columns["action_mask"] = tf.cast(store.column("action_mask", rows), tf.bool)
            following = store.column("next_action_mask", rows + span - 1)
            columns["next_action_mask"] = tf.cast(following, tf.bool)
        if self._derived is not None:
            columns["derived"] = take(self._derived, position)
            columns["next_derived"] = take(self._derived, position + span)
        if self._episodes is not None:
            columns["episode_index"] = take(self._episodes, rows)
        return columns

    def _beta(self, step: tf.Tensor) -> tf.Tensor:
        schedule = self._request.priorities
        assert schedule is not None
        progress = tf.minimum(tf.cast(step, tf.float32) / max(schedule.beta_steps, 1), 1.0)
        return schedule.beta + (1 - schedule.beta) * progress
