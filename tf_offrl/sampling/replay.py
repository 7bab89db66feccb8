"""A store that online training keeps adding to."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.memory import require_memory
from tf_offrl.core.devices import cached
from tf_offrl.core.task import Task
from tf_offrl.data import arrays, packed
from tf_offrl.data.dataset import Dataset
from tf_offrl.sampling.priorities import PriorityTree
from tf_offrl.sampling.store import (
    CONTINUES,
    OLDEST_AGE,
    TERMINATED,
    TRUNCATED,
    Store,
    device_variable,
    transition_columns,
)

_SPARE_FRAMES = 64  # Kept behind the oldest transition, for its stacked frames.


class ReplayBuffer(Store):
    """Drops its oldest transitions when either ring is full.

    The newest transition of an unfinished episode is marked as truncated until the next arrives,
    so that nothing sampled reads past it.
    """

    def __init__(
        self, task: Task, room: int, dataset: Dataset | None = None, *, prioritized: bool = False
    ) -> None:
        n_rows = dataset.n_transitions if dataset else 0
        n_frames = len(dataset.observations) if dataset else 0
        capacity = n_rows + room
        # An episode has one more observation than it has steps.
        frame_capacity = n_frames + room + min(room, max(room // 16, 1024)) + 2 * _SPARE_FRAMES
        layout, actions = task.observations, task.actions
        row_bytes = layout.row_bytes + 4 * actions.size + 16
        require_memory(frame_capacity * row_bytes, "The replay buffer", "Lower Online.buffer_size.")
        observations = packed.stored(packed.zeros(frame_capacity, layout), layout)
        columns = {
            "action": arrays.aligned_zeros((capacity,), np.int32)
            if actions.discrete
            else arrays.aligned_zeros((capacity, actions.size), np.float32),
            "reward": arrays.aligned_zeros((capacity,), np.float32),
            "position": arrays.aligned_zeros((capacity,), np.int32),
            "end": arrays.aligned_zeros((capacity,), np.uint8),
            "age": arrays.aligned_zeros((capacity,), np.uint8),
        }
        # Positions counted since the start, where the device holds them modulo the ring.
        self._positions = np.zeros(capacity, np.int64)
        if dataset:
            observations[:n_frames] = packed.stored(dataset.observations, layout)
            for name, column in transition_columns(dataset).items():
                columns[name][:n_rows] = column
            self._positions[:n_rows] = columns["position"][:n_rows]
        super().__init__(task, observations, columns)
        self._extent = device_variable(np.array([0, n_rows], np.int64))
        self.tree = PriorityTree(capacity, n_rows) if prioritized else None
        self._n_dropped, self._n_rows, self._n_frames = 0, n_rows, n_frames
        self._write = cached(self._write_step)

    def extent(self) -> Any:
        return tf.unstack(tf.cast(self._extent, tf.int32))

    def add(
        self,
        observation: np.ndarray,
        action: np.ndarray,
        reward: float,
        next_observation: np.ndarray,
        *,
        age: int,
        terminated: bool,
    ) -> None:
        """Appends a step of flat arrays. `age` counts the episode's earlier steps."""
        position = self._n_frames - (age > 0)
        self._n_frames = position + 2
        first_dropped = self._n_dropped
        self._n_dropped = max(self._n_dropped, self._n_rows + 1 - self.capacity)
        oldest_safe = self._n_frames - self.observation_capacity + _SPARE_FRAMES
        while (
            self._n_dropped < self._n_rows
            and self._positions[self._n_dropped % self.capacity] < oldest_safe
        ):
            self._n_dropped += 1
        self._positions[self._n_rows % self.capacity] = position
        self._n_rows += 1
        numbers = [
            (self._n_rows - 1) % self.capacity,
            position % self.observation_capacity,
            min(age, OLDEST_AGE),
            TERMINATED if terminated else TRUNCATED,
            self._n_dropped % self.capacity,
            self._n_rows - self._n_dropped,
            self._n_dropped - first_dropped,
        ]
        self._write(
            np.array(numbers, np.int32),
            packed.stored(np.stack([observation, next_observation]), self.task.observations),
            np.asarray(action, np.int32 if self.task.actions.discrete else np.float32),
            np.array(reward, np.float32),
        )

    def _write_step(
        self, numbers: tf.Tensor, frames: tf.Tensor, action: tf.Tensor, reward: tf.Tensor
    ) -> tuple[()]:
        row, position, age, end, head, size, n_dropped = tf.unstack(numbers)
        slots = (position + tf.range(2)) % self.observation_capacity
        self.observations.scatter_update(tf.IndexedSlices(frames, slots))
        # The step before, if it is in this episode, is no longer the last.
        previous = tf.where(age > 0, (row - 1) % self.capacity, row)
        writes = [("end", previous, CONTINUES), ("end", row, end), ("age", row, age)]
        writes += [("action", row, action), ("reward", row, reward), ("position", row, position)]
        for name, where, value in writes:
            column = self.columns[name]
            value = tf.reshape(tf.cast(value, column.dtype), (1, *column.shape[1:]))
            column.scatter_update(tf.IndexedSlices(value, where[None]))
        self._extent.assign(tf.cast([head, size], tf.int64))
        if self.tree is not None:
            back = tf.range(2)  # A step adds at most two observations, so drops at most two rows.
            dropped = tf.where(back < n_dropped, (head - 1 - back) % self.capacity, row)
            self.tree.set(dropped, tf.zeros([2]))
            self.tree.set(row[None], self.tree.largest[None])
        return ()

    def snapshot(self) -> dict[str, np.ndarray]:
        """Only the filled part, so that early checkpoints stay small."""
        values = {name: column[: self._n_rows].numpy() for name, column in self.columns.items()}
        values |= {name: v.view(np.int32) for name, v in values.items() if v.dtype == np.uint32}
        values["observations"] = self.observations[: self._n_frames].numpy()
        values["positions"] = self._positions[: self._n_rows]
        values["counts"] = np.array([self._n_dropped, self._n_rows, self._n_frames])
        return {f"replay/{name}": value for name, value in values.items()}

    def restore(self, values: Mapping[str, np.ndarray]) -> None:
        # Up to 1.1.0, a Dict's pixels were saved as floats.
        frames = packed.stored(values["replay/observations"], self.task.observations)
        self.observations[: len(frames)].assign(frames)
        for name, variable in self.columns.items():
            filled = values[f"replay/{name}"].view(variable.dtype.as_numpy_dtype)
            variable[: len(filled)].assign(filled)
        self._n_dropped, self._n_rows, self._n_frames = values["replay/counts"].tolist()
        self._positions[: self._n_rows] = values["replay/positions"]
        self._extent.assign([self._n_dropped % self.capacity, self._n_rows - self._n_dropped])


def saved_episodes(snapshot: Mapping[str, np.ndarray], task: Task) -> Dataset:
    """The episodes in a snapshot, oldest first. Its names come without the prefix `replay/`."""
    n_dropped, n_rows, _ = snapshot["counts"]
    actions, rewards, positions, ends = (
        snapshot[name].take(np.arange(n_dropped, n_rows), axis=0, mode="wrap")
        for name in ("action", "reward", "position", "end")
    )
    lasts = np.flatnonzero(ends != CONTINUES)
    lengths = np.diff(lasts, prepend=-1)
    frames = np.insert(positions, lasts + 1, positions[lasts] + 1)
    table = packed.stored(snapshot["observations"], task.observations)
    return Dataset(
        observations=packed.readable(table.take(frames, axis=0, mode="wrap"), task.observations),
        actions=actions,
        rewards=rewards,
        lengths=lengths,
        terminated=ends[lasts] == TERMINATED,
        returns=np.add.reduceat(rewards, lasts + 1 - lengths, dtype=np.float64),
        observation_layout=task.observations,
        action_layout=task.actions,
        declares_observations=True,
        declares_actions=True,
    )
