"""The data on the device, in variables that compiled code samples from."""

import numpy as np
import tensorflow as tf

from tf_offrl.core.task import Task
from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset

CONTINUES, TRUNCATED, TERMINATED = 0, 1, 2
OLDEST_AGE = 255


def device_variable(array: np.ndarray) -> tf.Variable:
    """A variable that, on a CPU, shares the array's memory."""
    shared = arrays.aligned(array, array.dtype)
    if not shared.flags.writeable:
        return tf.Variable(shared, trainable=False)
    return tf.Variable(tf.experimental.dlpack.from_dlpack(shared.__dlpack__()), trainable=False)


def transition_columns(dataset: Dataset) -> dict[str, np.ndarray]:
    """One row a transition. `position` indexes its observation, and the next one follows."""
    last_rows = np.cumsum(dataset.lengths) - 1
    position = arrays.aligned_zeros((dataset.n_transitions,), np.int32)
    position[:] = 1
    position[0] = 0
    position[dataset.starts[1:]] = 2
    np.cumsum(position, out=position)
    end = np.full(dataset.n_transitions, CONTINUES, np.uint8)
    end[last_rows] = np.where(dataset.terminated, TERMINATED, TRUNCATED)
    first_positions = np.repeat(dataset.observation_starts.astype(np.int32), dataset.lengths)
    return {
        "action": dataset.actions,
        "reward": dataset.rewards,
        "position": position,
        "end": end,
        "age": np.minimum(position - first_positions, OLDEST_AGE).astype(np.uint8),
    }


class Store:
    """Observations, each stored once, and a column per property of a transition.

    Both are rings: the transitions in use are `size` rows starting at `head`. `age` counts the
    steps since an episode began, for stacking frames.
    """

    dataset: Dataset | None = None

    def __init__(
        self, task: Task, observations: np.ndarray, columns: dict[str, np.ndarray], size: int
    ) -> None:
        self.task = task
        self.capacity = len(columns["reward"])
        self.observation_capacity = len(observations)
        self.observations = device_variable(observations)
        self.columns = {name: device_variable(column) for name, column in columns.items()}
        self.head = tf.Variable(0, trainable=False)
        self.size = tf.Variable(size, trainable=False)

    @classmethod
    def of(cls, dataset: Dataset, task: Task) -> "Store":
        store = cls(task, dataset.observations, transition_columns(dataset), dataset.n_transitions)
        store.dataset = dataset
        return store

    def column(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        return take(self.columns[name], rows % self.capacity)

    def observation(self, positions: tf.Tensor) -> tf.Tensor:
        return take(self.observations, positions % self.observation_capacity)


def take(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
    # Gathering from the variable itself would first copy a buffer that NumPy shares.
    return tf.gather(table.value(), rows)
