"""QGPO's score and guidance networks."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.random import shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import uniform
from tf_offrl.networks.layers import Dense, Network
from tf_offrl.networks.mlp import MLP

_EMBEDDING = 32


def silu(inputs: tf.Tensor) -> tf.Tensor:
    return inputs * tf.sigmoid(inputs)  # tf.nn.silu's custom gradient recomputes the sigmoid.


class TimeEmbedding(Network):
    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self.frequencies = self.weight(
            "frequencies", rng.normal(0, 30, _EMBEDDING // 2), trainable=False
        )
        self.dense = Dense(_EMBEDDING, _EMBEDDING, rng)

    def call(self, time: tf.Tensor) -> tf.Tensor:
        angles = 2 * math.pi * time[..., None] * self.frequencies
        return self.dense(tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1))


class _Block(Network):
    def __init__(self, n_in: int, n_out: int, n_context: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.first, self.second = Dense(n_in, n_out, rng), Dense(n_out, n_out, rng)
        self.context = Dense(n_context, n_out, rng)
        self.skip = None if n_in == n_out else Dense(n_in, n_out, rng)

    def call(self, inputs: tf.Tensor, shift: tf.Tensor) -> tf.Tensor:
        hidden = silu(self.second(silu(self.first(inputs)) + shift[:, None]))
        return hidden + (inputs if self.skip is None else self.skip(inputs))


class ScoreNetwork(Network):
    """Predicts minus the noise in actions of shape [batch, n, size].

    What the observation and the time contribute is computed apart, by `shifts`: once for all n
    actions, and when sampling, for all times in one product.
    """

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        super().__init__()
        (wide, middle, narrow), n_context = settings.behavior_layers, settings.context_size
        self.encoder = make_encoder(settings, task, rng)
        self.time = TimeEmbedding(rng)
        self.observation = Dense(self.encoder.size, _EMBEDDING, rng)
        self.context = MLP(2 * _EMBEDDING, [n_context], n_context, rng, activation=silu)
        sizes = [(task.actions.size, wide), (wide, middle), (middle, narrow), (narrow, narrow)]
        sizes += [(2 * narrow, middle), (2 * middle, wide)]
        self.blocks = [_Block(n_in, n_out, n_context, rng) for n_in, n_out in sizes]
        self.last = Dense(2 * wide, task.actions.size, rng)

    def shifts(self, observation: tf.Tensor, time: tf.Tensor) -> list[tf.Tensor]:
        """`time` is [batch], or [n_times, batch]."""
        seen, moments = silu(self.observation(self.encoder(observation))), self.time(time)
        joined = tf.concat([tf.broadcast_to(seen, shape_of(moments)), moments], axis=-1)
        context = silu(self.context(joined))
        return [block.context(context) for block in self.blocks]

    def call(self, noisy: tf.Tensor, shifts: Sequence[tf.Tensor]) -> tf.Tensor:
        skips, hidden = [], noisy
        for block, shift in zip(self.blocks[:3], shifts[:3], strict=True):
            hidden = block(hidden, shift)
            skips.append(hidden)
        hidden = self.blocks[3](hidden, shifts[3])
        for block, shift in zip(self.blocks[4:], shifts[4:], strict=True):
            hidden = block(tf.concat([skips.pop(), hidden], axis=-1), shift)
        return self.last(tf.concat([skips.pop(), hidden], axis=-1))


class GuidanceNetwork(Network):
    """The energy of noisy actions, [batch, n, size], whose gradient steers the sampler."""

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        self.time = TimeEmbedding(rng)
        n_in = task.actions.size + _EMBEDDING + self.encoder.size
        self.mlp = MLP(n_in, settings.guidance_layers, 1, rng, activation=silu)

    def call(self, noisy: tf.Tensor, observation: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        return self.on_features(noisy, self.encoder(observation), time)

    def on_features(self, noisy: tf.Tensor, features: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
        return self.mlp.call_shared(noisy, tf.concat([self.time(time), features], axis=-1))[..., 0]


class ResidualGuidance(Network):
    """What the energy of denoised actions, [batch, n, size], adds to beta Q. It starts near 0."""

    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        n_in = task.actions.size + 1 + self.encoder.size
        self.mlp = MLP(
            n_in, settings.guidance_layers, 1, rng, activation=silu, last_init=uniform(1e-3)
        )

    def call(self, clean: tf.Tensor, observation: tf.Tensor, clarity: tf.Tensor) -> tf.Tensor:
        shared = tf.concat([clarity[:, None], self.encoder(observation)], axis=-1)
        return self.mlp.call_shared(clean, shared)[..., 0]
