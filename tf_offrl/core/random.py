"""Stateless randomness: every draw is a function of the seed, a name and the step."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core import devices

_PHILOX = 1
_ODD_MULTIPLIER = 0x2545F491


@dataclasses.dataclass(frozen=True)
class Key:
    """A source of noise. The same key gives the same draw, so `split` it for each use.

    The first axis of a shape is the batch. Replicas get their slices of one global draw.
    """

    seed: tf.Tensor  # int64 [2]
    path: str = ""

    @classmethod
    def at(cls, seed: Any, step: Any, stream: str = "") -> "Key":
        return cls(tf.stack([tf.cast(seed, tf.int64), tf.cast(step, tf.int64)]), stream)

    def split(self, n: int) -> list["Key"]:
        return [Key(self.seed, f"{self.path}/{branch}") for branch in range(n)]

    def fold(self, index: tf.Tensor, n_turns: int | None = None) -> "Key":
        """The key for one turn of a compiled loop. ONNX and TFLite need `n_turns`."""
        offset = (tf.cast(index, tf.int64) + 1) * _ODD_MULTIPLIER
        return Key(self.seed + tf.stack([offset, tf.zeros_like(offset)]), f"{self.path}/fold")

    def uniform(self, shape: Sequence[Any], low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        """Never exactly 0 or 1 before scaling."""
        top_bits = tf.cast(self._bits(shape) // 256, tf.float32)
        return low + (high - low) * ((top_bits + 0.5) * 2.0**-23)

    def normal(self, shape: Sequence[Any]) -> tf.Tensor:
        return math.sqrt(2) * tf.math.erfinv(self.uniform(shape, -1.0, 1.0))

    def integers(self, shape: Sequence[Any], limit: Any) -> tf.Tensor:
        """int32 values in [0, limit)."""
        high, low = tf.unstack(tf.cast(self._bits([*shape, 2]), tf.int64), axis=-1)
        return tf.cast((high * 2**31 + low) % tf.cast(limit, tf.int64), tf.int32)

    def categorical(self, logits: tf.Tensor) -> tf.Tensor:
        gumbel = -tf.math.log(-tf.math.log(self.uniform(shape_of(logits))))
        return tf.argmax(logits + gumbel, axis=-1, output_type=tf.int32)

    def _bits(self, shape: Sequence[Any]) -> tf.Tensor:
        # TensorFlow's float draws differ between XLA and plain graphs; its Philox bits do not.
        # Starting from bits makes debugging runs, replicas and exports agree with training.
        salt = np.frombuffer(hashlib.blake2b(self.path.encode(), digest_size=8).digest(), "<i8")
        words = tf.cast(tf.bitwise.bitwise_xor(self.seed, [int(salt[0]), 0]), tf.uint64)
        n_replicas = devices.n_replicas()
        bits = tf.raw_ops.StatelessRandomUniformFullIntV2(
            shape=[n_replicas, *shape],
            key=words[:1],
            counter=words[::-1] * tf.constant([2**32, 0], tf.uint64),
            alg=_PHILOX,
            dtype=tf.int32,
        )
        mine = bits[0] if n_replicas == 1 else tf.gather(bits, devices.replica_index())
        return tf.bitwise.bitwise_and(mine, 2**31 - 1)


@dataclasses.dataclass(frozen=True)
class FedKey(Key):
    """A key for runtimes that cannot draw. Its `seed` is standard normal noise, [batch, size].

    Each draw reads columns of its own. A trace with a known batch size shares them out, in
    `columns`, which a trace for any batch size can then be given.
    """

    columns: dict[str, slice] = dataclasses.field(default_factory=dict)
    turn: Any = 0
    n_turns: int = 1

    @property
    def size(self) -> int:
        """How many columns the draws so far have read."""
        return max((taken.stop for taken in self.columns.values()), default=0)

    def split(self, n: int) -> list[Key]:
        return [dataclasses.replace(self, path=f"{self.path}/{branch}") for branch in range(n)]

    def fold(self, index: tf.Tensor, n_turns: int | None = None) -> Key:
        if n_turns is None:
            raise InputError("To take its noise as an input, a policy must give fold() n_turns.")
        turn, path = self.turn * n_turns + tf.cast(index, tf.int32), f"{self.path}/fold"
        return dataclasses.replace(self, path=path, turn=turn, n_turns=self.n_turns * n_turns)

    def normal(self, shape: Sequence[Any]) -> tf.Tensor:
        if self.path not in self.columns:
            sizes = [tf.get_static_value(size, partial=True) for size in shape]
            if any(size is None for size in sizes):
                raise InputError("To take its noise as an input, a policy must draw fixed amounts.")
            width = self.n_turns * int(math.prod(sizes)) // self.seed.shape[0]
            self.columns[self.path] = slice(self.size, self.size + width)
        taken = self.columns[self.path]
        each_turn = (-1, self.n_turns, (taken.stop - taken.start) // self.n_turns)
        noise = self.seed[:, taken]
        if self.n_turns > 1:
            noise = tf.gather(tf.reshape(noise, each_turn), self.turn, axis=1)
        return tf.reshape(noise, list(shape))

    def uniform(self, shape: Sequence[Any], low: float = 0.0, high: float = 1.0) -> tf.Tensor:
        share = 0.5 + 0.5 * tf.math.erf(self.normal(shape) * 0.5**0.5)
        return low + (high - low) * tf.clip_by_value(share, 2.0**-24, 1 - 2.0**-24)

    def integers(self, shape: Sequence[Any], limit: Any) -> tf.Tensor:
        drawn = tf.cast(self.uniform(shape) * tf.cast(limit, tf.float32), tf.int32)
        return tf.minimum(drawn, tf.cast(limit, tf.int32) - 1)


def shape_of(tensor: tf.Tensor) -> list[Any]:
    """The shape as Python integers where known, and as tensors elsewhere."""
    return [
        tf.shape(tensor)[axis] if size is None else size for axis, size in enumerate(tensor.shape)
    ]
