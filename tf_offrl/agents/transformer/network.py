"""A causal transformer over the tokens R_0, s_0, a_0, R_1, ..., with an optional cache."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.core.random import Key, shape_of
from tf_offrl.networks.initializers import Init
from tf_offrl.networks.layers import Dense, LayerNorm, Network

_BLOCK_INIT = Init(lambda rng, shape: rng.normal(0, 0.02, shape))
_EPSILON = 1e-5
_HIDDEN = -1e9  # Finite, so that a token with nothing to see gives no NaN.


@dataclasses.dataclass(frozen=True)
class Dropout:
    """Masks come from a key, since a stateful layer would break exact resuming."""

    rate: float = 0.0
    key: Key | None = None

    def __call__(self, values: tf.Tensor) -> tf.Tensor:
        if not self.rate or self.key is None:
            return values
        kept = self.key.uniform(shape_of(values)) >= self.rate
        return tf.where(kept, values / (1 - self.rate), 0.0)

    def split(self, n: int) -> list["Dropout"]:
        keys = [None] * n if self.key is None else self.key.split(n)
        return [Dropout(self.rate, key) for key in keys]


NO_DROPOUT = Dropout()


def attend(
    queries: tf.Tensor, keys: tf.Tensor, values: tf.Tensor, bias: tf.Tensor, drop: Dropout
) -> tf.Tensor:
    """softmax(q k^T / sqrt(size) + bias) v, on [batch, heads, tokens, size]."""
    scores = tf.matmul(queries / math.sqrt(queries.shape[-1]), keys, transpose_b=True)
    return tf.matmul(drop(tf.nn.softmax(scores + bias)), values)


class Block(Network):
    def __init__(self, width: int, n_heads: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.first_norm, self.second_norm = LayerNorm(width, _EPSILON), LayerNorm(width, _EPSILON)
        self.query = Dense(width, width, rng, _BLOCK_INIT)
        self.key_value = Dense(width, 2 * width, rng, _BLOCK_INIT)
        self.join = Dense(width, width, rng, _BLOCK_INIT)
        self.widen = Dense(width, 4 * width, rng, _BLOCK_INIT)
        self.narrow = Dense(4 * width, width, rng, _BLOCK_INIT)

    def call(
        self,
        tokens: tf.Tensor,
        normed: tf.Tensor,
        memory: tf.Tensor,
        bias: tf.Tensor,
        drop: Dropout,
    ) -> tf.Tensor:
        """`normed` is `first_norm(tokens)`, and `memory` is `key_value` of all that they see."""
        of_weights, of_attention, of_output = drop.split(3)
        queries = self._by_head(self.query(normed))
        keys, values = map(self._by_head, tf.split(memory, 2, axis=-1))
        read = tf.transpose(attend(queries, keys, values, bias, of_weights), (0, 2, 1, 3))
        tokens += of_attention(self.join(tf.reshape(read, (-1, *tokens.shape[1:]))))
        return tokens + of_output(self.narrow(tf.nn.relu(self.widen(self.second_norm(tokens)))))

    def _by_head(self, rows: tf.Tensor) -> tf.Tensor:
        shape = (-1, rows.shape[1], self.n_heads, rows.shape[2] // self.n_heads)
        return tf.transpose(tf.reshape(rows, shape), (0, 2, 1, 3))


class Transformer(Network):
    """With `fades`, each head's attention falls with distance, as in ALiBi (arXiv 2108.12409)."""

    def __init__(
        self, width: int, n_blocks: int, n_heads: int, rng: np.random.Generator, *, fades: bool
    ) -> None:
        super().__init__()
        self.first_norm, self.last_norm = LayerNorm(width, _EPSILON), LayerNorm(width, _EPSILON)
        self.blocks = [Block(width, n_heads, rng) for _ in range(n_blocks)]
        # From steep to gentle. A lone head gets the middle of that range.
        slopes = 2.0 ** (-8 * (np.arange(n_heads) + 0.5) / n_heads)
        self._slopes = (fades * slopes).astype(np.float32)[:, None, None]

    def call(self, tokens: tf.Tensor, drop: Dropout = NO_DROPOUT) -> tuple[tf.Tensor, tf.Tensor]:
        """From [batch, 3 steps, width] to the outputs at the states' tokens, and the cache."""
        slots = tf.range(tokens.shape[1], dtype=tf.float32)[None]
        return self._run(tokens, slots, tokens.shape[1], 1, lambda depth, new: new, drop)

    def extend(
        self, tokens: tf.Tensor, slots: tf.Tensor, cache: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """Puts (a, R, s) into their `slots` of a cache of [batch, blocks, slots, 2 width]."""

        def remember(depth: int, new: tf.Tensor) -> tf.Tensor:
            return written(cache[:, depth], new, slots)

        return self._run(tokens, slots, cache.shape[2], 2, remember, NO_DROPOUT)

    def _run(
        self,
        tokens: tf.Tensor,
        slots: tf.Tensor,
        n_slots: int,
        state_offset: int,
        remember: Callable[[int, tf.Tensor], tf.Tensor],
        drop: Dropout,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        distance = slots[:, None, :, None] - tf.range(n_slots, dtype=tf.float32)
        bias = tf.where(distance >= 0, -distance * self._slopes, _HIDDEN)
        first_drop, *drops = drop.split(1 + len(self.blocks))
        tokens, memories = first_drop(self.first_norm(tokens)), []
        for depth, block in enumerate(self.blocks):
            normed = block.first_norm(tokens)
            memories.append(remember(depth, block.key_value(normed)))
            if block is self.blocks[-1]:  # Only the states' tokens are read from here on.
                tokens, normed = (_every_third(x, state_offset) for x in (tokens, normed))
                bias = bias[:, :, state_offset::3]
            tokens = block(tokens, normed, memories[-1], bias, drops[depth])
        return self.last_norm(tokens), tf.stack(memories, axis=1)


def written(rows: tf.Tensor, new: tf.Tensor, slots: tf.Tensor) -> tf.Tensor:
    """`rows` [batch, slots, size], with each of `new` in its slot. A slot of -1 is nowhere."""
    every = tf.range(rows.shape[1], dtype=tf.float32)[:, None]
    hits = tf.cast(every == slots[:, None], tf.float32)
    return rows * (1 - tf.reduce_sum(hits, axis=-1, keepdims=True)) + tf.matmul(hits, new)


def _every_third(tokens: tf.Tensor, offset: int) -> tf.Tensor:
    _, n, width = tokens.shape
    return tf.reshape(tokens, (-1, n // 3, 3 * width))[..., offset * width : (offset + 1) * width]
