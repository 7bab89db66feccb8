"""The data in variables that compiled code samples from."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.task import Task
from tf_offrl.data import arrays, cache
from tf_offrl.data.dataset import Dataset

CONTINUES, TRUNCATED, TERMINATED = 0, 1, 2
OLDEST_AGE = 255


def device_variable(array: np.ndarray) -> tf.Variable:
    """A variable that, on a CPU, shares the array's memory."""
    shared = arrays.aligned(array, array.dtype)
    if not shared.flags.writeable:
        return tf.Variable(shared, trainable=False)
    cache.expect_random_reads(shared)
    return tf.Variable(tf.experimental.dlpack.from_dlpack(shared.__dlpack__()), trainable=False)


def transition_columns(dataset: Dataset) -> dict[str, np.ndarray]:
    """One row a transition. `position` indexes its observation, and the next one follows."""
    n, starts = dataset.n_transitions, dataset.starts
    position, end, age = (
        cache.zeros((n,), dtype, dataset.on_disk) for dtype in (np.int32, np.uint8, np.uint8)
    )
    for block in arrays.blocks(n, 4):
        rows = np.arange(block.start, block.stop)
        episodes = np.searchsorted(starts, rows, side="right") - 1
        position[block] = rows + episodes
        age[block] = np.minimum(rows - starts[episodes], OLDEST_AGE)
    end[starts + dataset.lengths - 1] = np.where(dataset.terminated, TERMINATED, TRUNCATED)
    return {
        "action": dataset.actions,
        "reward": dataset.rewards,
        "position": position,
        "end": end,
        "age": age,
    }


class Store:
    """Observations, each stored once, and a column per property of a transition.

    Both are rings: the transitions in use are `size` rows starting at `head`. `age` counts the
    steps since an episode began, for stacking frames. A `streamed` store stays on the host.
    """

    dataset: Dataset | None = None
    streamed = False

    def __init__(
        self, task: Task, observations: np.ndarray, columns: dict[str, np.ndarray]
    ) -> None:
        self.task = task
        self.capacity = len(columns["reward"])
        self.observation_capacity = len(observations)
        self.observations = device_variable(observations)
        self.columns = {name: device_variable(column) for name, column in columns.items()}
        self.head: Any = 0
        self.size: Any = self.capacity

    @classmethod
    def of(cls, dataset: Dataset, task: Task, *, streamed: bool = False) -> "Store":
        with tf.device("CPU") if streamed else contextlib.nullcontext():
            store = cls(task, dataset.observations, transition_columns(dataset))
        store.dataset, store.streamed = dataset, streamed
        return store

    def column(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return take(self.columns[name], rows % self.capacity)

    def observation(self, positions: tf.Tensor) -> tf.Tensor:
        return take(self.observations, positions % self.observation_capacity)


Reader = Callable[[tf.Variable, tf.Tensor], tf.Tensor]


def gather(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    # Gathering from the variable itself would first copy a buffer that NumPy shares.
    return tf.gather(table.value(), rows)


_reader: contextvars.ContextVar[Reader] = contextvars.ContextVar("reader", default=gather)


def take(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Samplers read all data through this, so that a stream can fetch it for them."""
    return _reader.get()(table, rows)


@contextlib.contextmanager
def reading_with(reader: Reader) -> Iterator[None]:
    """Applies to this thread alone: each replica is traced in its own."""
    token = _reader.set(reader)
    try:
        yield
    finally:
        _reader.reset(token)
