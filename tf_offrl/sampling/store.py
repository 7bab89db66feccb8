"""The data in variables that compiled code samples from."""

import contextlib
import contextvars
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.agent_checks import DATA
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.data import arrays, cache, packed
from tf_offrl.data.dataset import Dataset

CONTINUES, TRUNCATED, TERMINATED = 0, 1, 2
OLDEST_AGE = 255


def device_variable(array: np.ndarray) -> tf.Variable:
    """A variable that, on a CPU, shares the array's memory. Read it with `take`.

    TensorFlow keeps every int32 variable on the host, where XLA on a GPU cannot read it, so those
    are held as uint32. Flags are held as uint8.
    """
    shared = arrays.aligned(array, array.dtype)
    shared = shared.view(
        {"int32": np.uint32, "bool": np.uint8}.get(shared.dtype.name, shared.dtype)
    )
    if not shared.flags.writeable:
        return tf.Variable(shared, trainable=False, name=DATA)
    cache.expect_random_reads(shared)
    tensor = tf.experimental.dlpack.from_dlpack(shared.__dlpack__())
    return tf.Variable(tensor, trainable=False, name=DATA)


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

    Both are rings: the transitions in use are those of `extent`. `age` counts the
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
        self.observations = device_variable(packed.stored(observations, task.observations))
        self.columns = {name: device_variable(column) for name, column in columns.items()}

    @classmethod
    def of(cls, dataset: Dataset, task: Task, *, streamed: bool = False) -> "Store":
        with tf.device("CPU") if streamed else contextlib.nullcontext():
            store = cls(
                task, dataset.observations, {**dataset.extras, **transition_columns(dataset)}
            )
        store.dataset, store.streamed = dataset, streamed
        return store

    def extent(self) -> Any:
        """The first row in use, and how many there are."""
        return 0, self.capacity

    def column(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return take(self.columns[name], rows % self.capacity)

    def observation(self, positions: tf.Tensor) -> tf.Tensor:
        stored = take(self.observations, positions % self.observation_capacity)
        return units.unpacked(self.task.observations, stored)

    def seen(
        self,
        history: History,
        rows: tf.Tensor,
        position: tf.Tensor,
        age: tf.Tensor,
        key: Key | None = None,
    ) -> tf.Tensor:
        """What an agent sees before it takes each row's action, `age` steps into an episode."""
        task, frames, actions = self.task, [], []
        for back in reversed(range(history.frames)):
            stored = self.observation(position - tf.minimum(back, age) if back else position)
            frames.append(units.observation_to_agent(task, stored))
            if back and history.actions:
                taken = units.action_features(task.actions, self.action(rows - back))
                actions.append(tf.where((age >= back)[:, None], taken, 0.0))
        return history.join(task, frames, actions, key)

    def action(self, rows: tf.Tensor) -> tf.Tensor:
        """In the agent's units."""
        return units.action_to_agent(self.task.actions, self.column("action", rows))


Reader = Callable[[tf.Variable, tf.Tensor], tf.Tensor]


def gather(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    # A plain gather has no GPU kernel for uint8, so it would copy whole tables to the host. On
    # the host, though, a sparse read would first copy the buffer that NumPy shares.
    if isinstance(table, tf.distribute.DistributedValues) or "GPU" in table.device:
        return tf.raw_ops.ResourceGather(resource=table.handle, indices=rows, dtype=table.dtype)
    return tf.gather(table.value(), rows)


READER: contextvars.ContextVar[Reader] = contextvars.ContextVar("reader", default=gather)


def take(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    """Samplers read all data through this, so that a stream can fetch it for them."""
    values = READER.get()(table, rows)
    return tf.cast(values, tf.int32) if values.dtype == tf.uint32 else values
