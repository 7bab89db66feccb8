"""Computing a derived column over every stored observation."""

import functools
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.core import console, units
from tf_offrl.core.batches import DerivedColumn
from tf_offrl.core.compiling import compiled
from tf_offrl.core.memory import require_memory
from tf_offrl.core.random import Key
from tf_offrl.data import arrays
from tf_offrl.data.store import Store

_CHUNK_ROWS = 256


def require_room(column: DerivedColumn, store: Store) -> None:
    n_bytes = 4 * store.observation_capacity * math.prod(column.shape)
    what = f"The {column.name} of {store.observation_capacity:,} observations"
    require_memory(n_bytes, what, column.remedy)


def compute_column(
    column: DerivedColumn,
    store: Store,
    check_interrupt: Callable[[], None],
    *,
    seed: int,
    jit_compile: bool,
) -> np.ndarray:
    """Depends only on the weights and the seed, so a resumed run gets the same values again."""
    n_rows = store.observation_capacity

    @functools.partial(compiled, jit_compile=jit_compile)
    def chunk(start: tf.Tensor) -> tf.Tensor:
        stored = store.observation(start + tf.range(_CHUNK_ROWS))
        assert column.compute is not None
        key = Key.at(seed, start, column.name)
        return column.compute(units.observation_to_agent(store.task, stored), key)

    values = arrays.aligned_zeros((n_rows, *column.shape), np.float32)
    with console.Progress(column.name, n_rows, "observations") as progress:
        for start in range(0, n_rows, _CHUNK_ROWS):
            size = min(_CHUNK_ROWS, n_rows - start)
            values[start : start + size] = chunk(tf.constant(start)).numpy()[:size]
            progress.advance(size)
            check_interrupt()
    return values
