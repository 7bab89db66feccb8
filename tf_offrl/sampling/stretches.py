"""Drawing runs of consecutive transitions, for an agent that replays them."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices
from tf_offrl.core.random import Key
from tf_offrl.sampling.store import device_variable, take
from tf_offrl.sampling.transitions import TransitionSampler


class StretchSampler(TransitionSampler):
    """Each run's rows lie together. Past its episode's end, a run goes on from that one's start."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        dataset = self._store.dataset
        assert dataset is not None
        self._starts, self._lengths = (
            device_variable(np.repeat(column.astype(np.int32), dataset.lengths))
            for column in (dataset.starts, dataset.lengths)
        )

    def _draw(self, key: Key, step: tf.Tensor) -> tuple[list[dict[str, Any]], tf.Tensor]:
        n, span = self._request.batch_size // devices.n_replicas(), self._request.stretch
        row_key, back_key = key.split(2)
        rows = row_key.integers([n], self._store.capacity)
        start, length = take(self._starts, rows), take(self._lengths, rows)
        # A run around a random row covers an episode's first steps as often as its later ones.
        first = tf.minimum(rows - start - back_key.integers([n], span), length - span)
        steps = tf.maximum(first, 0)[:, None] + tf.range(span)
        flat = tf.reshape(start[:, None] + steps % length[:, None], [-1])
        steps_left = tf.reshape(length[:, None] - steps, [-1])
        return [self._columns(flat, (None, None, None)) | {"steps_left": steps_left}], rows
