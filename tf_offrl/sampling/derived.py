"""Computing a derived column over every stored observation."""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.memory import require_memory
from tf_offrl.core import units
from tf_offrl.core.batches import DerivedColumn
from tf_offrl.core.devices import compiled
from tf_offrl.core.random import Key
from tf_offrl.data import cache
from tf_offrl.sampling.store import Store

_CHUNK_ROWS = 256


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
    check_interrupt: Callable[[], None],
    *,
    seed: int,
    jit_compile: bool,
) -> np.ndarray:
    """Depends only on the weights and the seed, so a resumed run gets the same values again."""
    assert store.dataset is not None
    observations, n_rows = store.dataset.observations, store.observation_capacity

    def compute(start: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        assert column.compute is not None
        key = Key.at(seed, start, column.name)
        return column.compute(units.observation_to_agent(store.task, stored), key)

    chunk = compiled(compute, jit_compile=jit_compile)
    values = cache.zeros((n_rows, *column.shape), np.float32, store.streamed)
    with console.Progress(column.name, n_rows, "observations") as progress:
        for start in range(0, n_rows, _CHUNK_ROWS):
            size = min(_CHUNK_ROWS, n_rows - start)
            stored = observations.take(range(start, start + _CHUNK_ROWS), axis=0, mode="wrap")
            values[start : start + size] = chunk(tf.constant(start), stored).numpy()[:size]
            progress.advance(size)
            check_interrupt()
    return values
