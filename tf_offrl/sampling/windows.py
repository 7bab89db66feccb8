"""Drawing windows of consecutive steps inside compiled code."""

import numpy as np
import tensorflow as tf
from scipy.signal import lfilter

from tf_offrl.base.errors import InputError
from tf_offrl.core import devices, units
from tf_offrl.core.batches import WindowRequest, Windows
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.data import cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.sampling.store import TERMINATED, Store, device_variable, take


class WindowSampler:
    def __init__(
        self, store: Store, request: WindowRequest, history: History | None = None
    ) -> None:
        assert store.dataset is not None
        self._store, self._request, self._history = store, request, history or History()
        rows, steps_left, returns = list_windows(store.dataset, store.task, request)
        self.n_windows = len(rows)
        self._rows = device_variable(rows)
        self._steps_left = device_variable(steps_left)
        self._returns = device_variable(returns)
        if request.every_step:
            starts = np.repeat(store.dataset.starts.astype(np.int32), store.dataset.lengths)
            self._step_numbers = device_variable(rows - starts)

    def sample(self, key: Key, step: tf.Tensor) -> tuple[Windows, tf.Tensor]:
        def draw() -> tuple[dict[str, tf.Tensor], tf.Tensor]:
            chosen = key.integers(
                [self._request.batch_size // devices.n_replicas()], self.n_windows
            )
            return {k: v for k, v in vars(self.gather(chosen)).items() if v is not None}, chosen

        columns, chosen = devices.fused(draw)
        return Windows(**columns), chosen

    def gather(self, chosen: tf.Tensor) -> Windows:
        store, task, offsets = self._store, self._store.task, tf.range(self._request.horizon)
        rows = take(self._rows, chosen)[:, None] + offsets
        real = offsets < take(self._steps_left, chosen)[:, None]
        flat = tf.reshape(rows, [-1])
        age = tf.cast(store.column("age", flat), tf.int32)
        seen = store.seen(self._history, flat, store.column("position", flat), age)
        # Padding is zero in the user's units.
        blank = units.observation_to_agent(task, tf.zeros([1, *task.observations.shape]))
        no_actions = [tf.zeros([1, task.actions.size])] * self._history.n_actions
        padding = self._history.join(task, [blank] * self._history.frames, no_actions)
        seen = tf.reshape(seen, [*rows.shape, *seen.shape[1:]])
        logged = store.column("action", rows)
        actions = tf.where(real if task.actions.discrete else real[..., None], logged, 0)
        more = self._each_step(rows, real) if self._request.every_step else {}
        if self._request.outcome:
            more |= self._outcome(rows, take(self._steps_left, chosen))
        return Windows(
            tf.where(tf.reshape(real, [*real.shape, *[1] * (seen.shape.rank - 2)]), seen, padding),
            units.action_to_agent(task.actions, actions),
            take(self._returns, chosen),
            tf.cast(real, tf.float32),
            **more,
        )

    def _each_step(self, rows: tf.Tensor, real: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = tf.where(real, rows, rows[:, :1])  # Every row starts a window, so it numbers one.
        columns = {
            "returns_to_go": take(self._returns, rows),
            "step_numbers": take(self._step_numbers, rows),
        }
        if self._store.task.masked:
            allowed = tf.cast(self._store.column("action_mask", rows), tf.bool)
            columns["action_mask"] = allowed | ~real[..., None]
        return columns

    def _outcome(self, rows: tf.Tensor, steps_left: tf.Tensor) -> dict[str, tf.Tensor]:
        store, request = self._store, self._request
        span = tf.minimum(steps_left, request.horizon)
        last = rows[:, 0] + span - 1
        falls = (span == steps_left) & (tf.cast(store.column("end", last), tf.int32) == TERMINATED)
        discounts = (request.discount ** np.arange(request.horizon + 1)).astype(np.float32)
        rewards = units.reward_to_agent(store.task, store.column("reward", rows)) * discounts[:-1]
        earned = tf.where(tf.range(request.horizon) < span[:, None], rewards, 0.0)
        penalty = tf.where(falls, request.termination_penalty * tf.gather(discounts, span - 1), 0.0)
        position, age = store.column("position", last), tf.cast(store.column("age", last), tf.int32)
        return {
            "reward": tf.reduce_sum(earned, axis=1) + penalty,
            "bootstrap": tf.where(falls, 0.0, tf.gather(discounts, span)),
            "next_observation": store.seen(self._history, last + 1, position + 1, age + 1),
        }


def list_windows(
    dataset: Dataset, task: Task, request: WindowRequest
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each window's first row, the steps left in its episode, and its return to go."""
    starts, lengths, terminated = _stretches(dataset, request)
    padded = (terminated & request.padding) | request.every_step
    counts = np.where(padded, lengths, np.maximum(lengths - request.horizon + 1, 0))
    if lengths.max() < request.horizon and not request.every_step:
        raise InputError(
            f"The horizon is {request.horizon} steps, but the longest episode has "
            f"{lengths.max()}. Shorten the horizon, or set join_episodes=True if each episode "
            "starts where the one before it stopped."
        )
    rows, steps_left, returns = (
        cache.zeros((int(counts.sum()),), dtype, dataset.on_disk) for dtype in ("i4", "i4", "f4")
    )
    filled = 0
    for start, length, count, ends in zip(starts, lengths, counts, terminated, strict=True):
        logged = dataset.rewards[start : start + length]
        rewards = np.array(units.reward_to_agent(task, logged), np.float64)
        rewards[-1] += request.termination_penalty * ends
        windows, offsets = slice(filled, filled + count), np.arange(count)
        rows[windows], steps_left[windows] = start + offsets, length - offsets
        returns[windows] = lfilter([1], [1, -request.discount], rewards[::-1])[::-1][:count]
        filled += count
    return rows, steps_left, returns


def _stretches(
    dataset: Dataset, request: WindowRequest
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Episodes, or runs of episodes that each begin in the state where the last one stopped."""
    begins = np.ones(dataset.n_episodes, bool)
    if request.join_episodes:
        # A goal may change between episodes while the state carries on.
        state = dataset.observation_layout.columns("observation") or slice(None)
        firsts = dataset.observation_starts[1:]
        same = dataset.observations[firsts][:, state] == dataset.observations[firsts - 1][:, state]
        begins[1:] = ~same.all(axis=1)
    first_episodes = np.flatnonzero(begins)
    last_episodes = np.append(first_episodes[1:], dataset.n_episodes) - 1
    lengths = np.add.reduceat(dataset.lengths, first_episodes)
    return dataset.starts[first_episodes], lengths, dataset.terminated[last_episodes]
