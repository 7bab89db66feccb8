"""How batches reach the compiled loop: drawn in place, or fetched ahead through tf.data."""

from collections.abc import Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_offrl.base import scopes
from tf_offrl.core import devices
from tf_offrl.core.random import Key
from tf_offrl.sampling import store

_CHUNK_BYTES = 2**22
_MOST_STEPS_A_CHUNK = 64
_READS_AT_ONCE = 8  # A disk answers several reads in the time of one.

# The first step, the step after the last, and the tensors that those steps need.
Span = tuple[int, int, Sequence[tf.Tensor]]


class Feed:
    """The sampler reads the data on the device, so nothing has to be passed in."""

    chunk_specs: Sequence[tf.TensorSpec] = ()

    def __init__(self, sampler: Any, seed: int) -> None:
        self.sampler, self._seed = sampler, seed

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        yield start, stop, ()

    def sample(self, seed: Any, step: tf.Tensor, chunk: Sequence[tf.Tensor]) -> Any:
        """This replica's share of the step's batch, and the rows that it came from."""
        return self.sampler.sample(Key.at(seed, step, "batch"), step)


class Stream(Feed):
    """Runs the sampler twice: ahead, on the host, to note what it reads; and then in the loop.

    So batches are those of a `Feed`, and depend on the step alone: there is no position to save.
    """

    def __init__(self, sampler: Any, seed: int) -> None:
        super().__init__(sampler, seed)
        self._fetch = tf.function(self._reads_of, autograph=False).get_concrete_function(
            tf.TensorSpec([], tf.int64)
        )
        reads = self._fetch.structured_outputs
        n_bytes = sum(read.shape.num_elements() * read.dtype.size for read in reads)
        self._length = max(1, min(_CHUNK_BYTES // n_bytes, _MOST_STEPS_A_CHUNK))
        self.chunk_specs = [tf.TensorSpec([self._length, *r.shape], r.dtype) for r in reads]
        self._chunks: Iterator[Sequence[tf.Tensor]] = iter(())
        self._chunk: Sequence[tf.Tensor] = ()
        self._index: int | None = None

    def spans(self, start: int, stop: int) -> Iterator[Span]:
        length = self._length
        for index in range(start // length, (stop - 1) // length + 1):
            if self._index not in (index - 1, index):
                self._chunks = iter(self._pipeline(index * length))
            if self._index != index:
                self._chunk, self._index = next(self._chunks), index
            yield max(start, index * length), min(stop, (index + 1) * length), self._chunk

    def sample(self, seed: Any, step: tf.Tensor, chunk: Sequence[tf.Tensor]) -> Any:
        fetched = iter(chunk)

        def replay(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
            everyones = next(fetched)[step % self._length]  # Slices, unlike gathers, run on a GPU.
            if devices.n_replicas() == 1:
                return everyones
            shares = tf.reshape(everyones, (devices.n_replicas(), -1, *everyones.shape[1:]))
            return shares[devices.replica_index()]

        with scopes.holding(store.READER, replay):
            return super().sample(seed, step, ())

    def _reads_of(self, step: tf.Tensor) -> tuple[tf.Tensor, ...]:
        reads = []

        def note(table: tf.Variable, rows: tf.Tensor) -> tf.Tensor:
            reads.append(store.gather(table, rows))
            return reads[-1]

        with scopes.holding(store.READER, note):
            super().sample(self._seed, tf.cast(step, tf.int32), ())
        return tuple(reads)

    def _pipeline(self, first_step: int) -> tf.data.Dataset:
        return (
            tf.data.Dataset.range(first_step, 2**31)
            .map(self._fetch, num_parallel_calls=_READS_AT_ONCE, deterministic=True)
            .batch(self._length, drop_remainder=True)
            .prefetch(2)
        )
