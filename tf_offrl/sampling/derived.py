"""Computing a derived column over every stored observation."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.memory import require_memory
from tf_offrl.core import units
from tf_offrl.core.batches import DerivedColumn
from tf_offrl.core.devices import cached
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.data import cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.sampling.store import Store

_CHUNK_ROWS = 256


def stacks_at(
    dataset: Dataset, task: Task, history: History, positions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For stored observations: [n, frames, ...] as stored, and the actions between as features."""
    episodes = np.searchsorted(dataset.observation_starts, positions, side="right") - 1
    age = (positions - dataset.observation_starts[episodes])[:, None]
    back = np.arange(history.frames)[::-1]
    frames = dataset.observations[positions[:, None] - np.minimum(back, age)]
    back = back[: history.n_actions]
    if not len(back):
        return frames, np.zeros((len(positions), 0, task.actions.size), np.float32)
    logged = dataset.actions[np.maximum((positions - episodes)[:, None] - back, 0)]
    taken = units.action_features(
        task.actions, units.action_to_agent(task.actions, tf.constant(logged))
    )
    return frames, np.where((back <= age)[..., None], taken, np.float32(0))


def require_room(column: DerivedColumn, store: Store) -> None:
    n_bytes = 4 * store.observation_capacity * math.prod(column.shape)
    what = f"The {column.name} of {store.observation_capacity:,} observations"
    if store.streamed:
        cache.needs_disk(n_bytes, what, streaming=True)
    else:
        require_memory(n_bytes, what, f"{column.remedy} Experiment.streaming=True uses the disk.")


def compute_column(
    column: DerivedColumn,
    store: Store,
    history: History,
    check_interrupt: Callable[[], None],
    *,
    seed: int,
    jit_compile: bool,
) -> np.ndarray:
    """Depends only on the weights and the seed, so a resumed run gets the same values again."""
    assert store.dataset is not None
    dataset, n_rows = store.dataset, store.observation_capacity

    def compute(seed_and_start: tf.Tensor, frames: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        assert column.compute is not None
        key = Key(seed_and_start, column.name)
        seen = [
            units.observation_to_agent(store.task, frame) for frame in tf.unstack(frames, axis=1)
        ]
        return column.compute(history.join(store.task, seen, tf.unstack(actions, axis=1)), key)

    chunk = cached(compute, jit_compile=jit_compile)
    values = cache.zeros((n_rows, *column.shape), np.float32, store.streamed)
    with console.Progress(column.name, n_rows, "observations") as progress:
        for start in range(0, n_rows, _CHUNK_ROWS):
            size = min(_CHUNK_ROWS, n_rows - start)
            stacks = stacks_at(
                dataset, store.task, history, np.arange(start, start + _CHUNK_ROWS) % n_rows
            )
            seed_and_start = tf.constant([seed, start], tf.int64)
            (found,) = chunk(seed_and_start, *map(tf.constant, stacks))
            values[start : start + size] = found.numpy()[:size]
            progress.update(size)
            check_interrupt()
    return values
