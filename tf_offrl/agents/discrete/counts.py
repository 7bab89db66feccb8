"""How often the log took each action near a state, as a table small enough to export."""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import tensorflow as tf

from tf_offrl.core.batches import Transitions
from tf_offrl.networks.layers import Network

_MOST_STATES_CLUSTERED = 50_000
_ROUNDING = 1e-3


class Counts(Network):
    """Counts the rows in the cell of the nearest centre, and none beyond the cell's farthest row.

    With few distinct states each is a centre, and the counts are exact. Otherwise the centres come
    from k-means.
    """

    def __init__(self, n_cells: int, size: int, n_actions: int) -> None:
        super().__init__()
        self.centres = self.weight("centres", np.zeros((n_cells, size)), trainable=False)
        self.counts = self.weight("counts", np.zeros((n_cells, n_actions)), trainable=False)
        self.reach = self.weight("reach", np.zeros(n_cells), trainable=False)

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        cell, distance = self._nearest(observation)
        inside = distance <= tf.gather(self.reach, cell) + _ROUNDING
        return tf.where(inside[:, None], tf.gather(self.counts, cell), 0.0)

    def fit(
        self, batches: Callable[[], Iterator[Transitions]], rows_a_cell: int, seed: int
    ) -> None:
        n_cells = self.centres.shape[0]
        centres = _centres(batches, n_cells, rows_a_cell, np.random.default_rng(seed))
        # Spare cells repeat the others.
        self.centres.assign(np.resize(centres, self.centres.shape))
        counts, reach = np.zeros(self.counts.shape, "f4"), np.zeros(n_cells, "f4")
        for batch in batches():
            cell, distance = (found.numpy() for found in self._nearest(batch.observation))
            np.add.at(counts, (cell % len(centres), batch.action.numpy()), 1)
            np.maximum.at(reach, cell % len(centres), distance)
        self.counts.assign(np.resize(counts[: len(centres)], counts.shape))
        self.reach.assign(np.resize(reach[: len(centres)], n_cells))

    def _nearest(self, observation: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        centres = tf.convert_to_tensor(self.centres)
        closeness = 2 * tf.matmul(observation, centres, transpose_b=True)
        cell = tf.argmax(closeness - tf.reduce_sum(tf.square(centres), 1), 1, tf.int32)
        return cell, tf.sqrt(tf.reduce_sum(tf.square(observation - tf.gather(centres, cell)), 1))


def _centres(
    batches: Callable[[], Iterator[Transitions]],
    n_cells: int,
    rows_a_cell: int,
    rng: np.random.Generator,
) -> np.ndarray:
    from scipy.cluster.vq import kmeans2  # SciPy is slow to import.

    distinct: dict[bytes, np.ndarray] = {}
    n_rows = 0
    for batch in batches():
        n_rows += len(batch.action)
        if len(distinct) <= n_cells:
            distinct |= {row.tobytes(): row.copy() for row in batch.observation.numpy()}
    if len(distinct) <= n_cells:
        return np.stack(list(distinct.values()))
    share = _MOST_STATES_CLUSTERED / n_rows
    sample = [b.observation.numpy()[rng.random(len(b.action)) < share] for b in batches()]
    n_centres = min(n_cells, max(1, n_rows // rows_a_cell))
    with warnings.catch_warnings(action="ignore"):  # An empty cell counts nothing, which is right.
        return kmeans2(np.concatenate(sample), n_centres, minit="points", seed=rng)[0]
