"""Drawing batches of transitions inside compiled code."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices, units
from tf_offrl.core.agent import Metrics
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.random import Key
from tf_offrl.sampling.priorities import PriorityTree
from tf_offrl.sampling.store import CONTINUES, TERMINATED, TRUNCATED, Store, device_variable, take


class TransitionSampler:
    def __init__(
        self,
        store: Store,
        request: TransitionRequest,
        tree: PriorityTree | None = None,
        derived: tf.Variable | None = None,
    ) -> None:
        self._store, self._request, self._tree, self._derived = store, request, tree, derived
        self._episodes = None
        if request.episode_index:
            assert store.dataset is not None
            indices = np.arange(store.dataset.n_episodes, dtype=np.int32)
            self._episodes = device_variable(np.repeat(indices, store.dataset.lengths))

    def sample(self, key: Key, step: tf.Tensor) -> tuple[Transitions, tf.Tensor]:
        """This replica's share of a batch, and the rows it came from."""
        request, store = self._request, self._store
        n = request.batch_size // devices.n_replicas()
        uniform_key, priority_key = key.split(2)
        draws = store.head + uniform_key.integers([n, 1 + request.extra_draws], store.size)
        rows, *extra_rows = tf.unstack(draws % store.capacity, axis=1)
        weight = None
        if request.priorities:
            assert self._tree is not None
            rows, relative_mass = self._tree.draw(priority_key, n)
            weight = relative_mass ** -self._beta(step)
        extra = tuple(self.gather(more) for more in extra_rows)
        return dataclasses.replace(self.gather(rows), replay_weight=weight, extra_draws=extra), rows

    def reprioritize(self, rows: tf.Tensor, priorities: tf.Tensor, step: tf.Tensor) -> Metrics:
        assert self._tree is not None and self._request.priorities
        masses = priorities**self._request.priorities.exponent
        self._tree.set(devices.global_rows(rows), devices.global_rows(masses))
        return {"replay_beta": self._beta(step)}

    def gather(self, rows: tf.Tensor) -> Transitions:
        request, store = self._request, self._store
        ahead = rows[:, None] + tf.range(request.n_step)
        ends = tf.cast(store.column("end", ahead), tf.int32)
        # A step counts while no earlier step of the window has ended the episode.
        counts = tf.cumsum(ends, axis=1, exclusive=True) == CONTINUES
        span = tf.reduce_sum(tf.cast(counts, tf.int32), axis=1)
        end = tf.reduce_sum(tf.where(counts, ends, CONTINUES), axis=1)
        discounts = (request.discount ** np.arange(request.n_step + 1)).astype(np.float32)
        rewards = units.reward_to_agent(store.task, store.column("reward", ahead))
        position = store.column("position", rows)
        age = tf.cast(store.column("age", rows), tf.int32)

        optional: dict[str, Any] = {}
        if request.next_action:
            # After an episode's end the row's own action is a finite filler.
            optional["next_action"] = self._action(tf.where(end == CONTINUES, rows + span, rows))
            usable = tf.cast(end != TRUNCATED, tf.float32)
            share = devices.global_mean(usable)
            optional["next_action_weight"] = tf.math.divide_no_nan(usable, share)
        if self._derived is not None:
            optional["derived"] = take(self._derived, position)
            optional["next_derived"] = take(self._derived, position + span)
        if self._episodes is not None:
            optional["episode_index"] = take(self._episodes, rows)
        return Transitions(
            observation=self._observation(position, age),
            action=self._action(rows),
            reward=tf.reduce_sum(tf.where(counts, rewards * discounts[:-1], 0.0), axis=1),
            # Truncation bootstraps: the task did not end.
            bootstrap=tf.where(end == TERMINATED, 0.0, tf.gather(discounts, span)),
            next_observation=self._observation(position + span, age + span),
            **optional,
        )

    def _action(self, rows: tf.Tensor) -> tf.Tensor:
        return units.action_to_agent(self._store.task.actions, self._store.column("action", rows))

    def _observation(self, position: tf.Tensor, age: tf.Tensor) -> tf.Tensor:
        """Frames joined on the last axis, oldest first. An episode's first frame repeats."""
        frames = [
            self._store.observation(position - tf.minimum(back, age) if back else position)
            for back in reversed(range(self._request.frames))
        ]
        return tf.concat([units.observation_to_agent(self._store.task, f) for f in frames], axis=-1)

    def _beta(self, step: tf.Tensor) -> tf.Tensor:
        schedule = self._request.priorities
        assert schedule is not None
        progress = tf.minimum(tf.cast(step, tf.float32) / max(schedule.beta_steps, 1), 1.0)
        return schedule.beta + (1 - schedule.beta) * progress
