"""Layers over [batch, horizon, channels].

On a CPU, convolutions are matrix products over shifted or transformed copies of the input. Inside a
compiled loop there, XLA's own convolutions are some forty times slower.
"""

import functools
import math

import numpy as np
import tensorflow as tf

from tf_offrl.agents.diffuser.short_convolution import convolve
from tf_offrl.core import devices
from tf_offrl.core.updates import precision
from tf_offrl.networks.gradients import with_gradient
from tf_offrl.networks.initializers import FAN_IN
from tf_offrl.networks.layers import Dense, LayerNorm, Network, project


def mish(x: tf.Tensor) -> tf.Tensor:
    """x tanh(softplus(x)), rewritten to need one exponential."""

    def parts() -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        grown = tf.exp(tf.minimum(x, 20.0))
        numerator = grown * (grown + 2)
        inverse = 1 / (numerator + 2)
        return grown, inverse, numerator * inverse

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        grown, inverse, gate = parts()  # From x again, so that second derivatives are right.
        return [upstream * (gate + 4 * x * (grown * inverse) * ((grown + 1) * inverse))]

    return with_gradient(x * parts()[2], [x], gradient)


class Conv1D(Dense):
    """Pads kernel // 2 zeros on each side. The kernel's rows are ordered by tap, then channel."""

    def __init__(
        self, n_in: int, n_out: int, taps: int, rng: np.random.Generator, stride: int = 1
    ) -> None:
        super().__init__(n_in * taps, n_out, rng)
        self.taps, self.stride = taps, stride

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        batch, length, n_in = inputs.shape
        reach, n_out = self.taps // 2, self.kernel.shape[1]
        if self.taps == 1:
            return super().call(inputs)
        if devices.on_a_gpu():
            padded = tf.pad(inputs, [[0, 0], [reach, reach], [0, 0]])
            native = functools.partial(tf.nn.conv1d, stride=self.stride, padding="VALID")
            taps = tf.reshape(self.kernel, (self.taps, n_in, n_out))
            return precision.product(native, padded, taps) + self.bias
        # The transforms pay for themselves only where the products are large.
        is_large = (batch or 0) >= 32 and min(n_in, n_out) >= 64
        if is_large and self.stride == 1 and self.taps >= 5 and 4 <= length <= 16:
            return convolve(inputs, self.kernel) + self.bias
        # Taps that could only ever meet padding are left out.
        last_centre = (length - 1) // self.stride * self.stride
        first, stop = max(0, reach - last_centre), min(self.taps, reach + length)
        kernel = (
            self.kernel if stop - first == self.taps else self.kernel[first * n_in : stop * n_in]
        )
        padded = tf.pad(inputs, [[0, 0], [reach, reach], [0, 0]])
        copies = [padded[:, tap : tap + length : self.stride] for tap in range(first, stop)]
        return project(tf.concat(copies, axis=-1), kernel, self.bias)


class Upsample(Network):
    """A transposed convolution with four taps and stride 2, which doubles the length."""

    def __init__(self, channels: int, rng: np.random.Generator) -> None:
        super().__init__()
        taps = FAN_IN.kernel(rng, (4 * channels, channels))
        self.kernel = self.weight("kernel", taps.reshape(channels, 4 * channels))
        self.bias = self.weight("bias", FAN_IN.bias(rng, (4 * channels, channels)))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        _, length, channels = inputs.shape
        # Input row i reaches output rows 2i - 1 to 2i + 2.
        before, even, odd, after = tf.split(project(inputs, self.kernel), 4, axis=-1)
        even += tf.pad(after[:, :-1], [[0, 0], [1, 0], [0, 0]])
        odd += tf.pad(before[:, 1:], [[0, 0], [0, 1], [0, 0]])
        return tf.reshape(tf.concat([even, odd], axis=-1), (-1, 2 * length, channels)) + self.bias


class GroupNorm(Network):
    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self.scale = self.weight("scale", np.ones(channels))
        self.offset = self.weight("offset", np.zeros(channels))
        group_of = np.arange(channels) // (channels // groups)
        self._averaging = ((group_of[:, None] == group_of) * groups / channels).astype(np.float32)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        centred = inputs - self._mean(inputs)
        return (
            centred * (tf.math.rsqrt(self._mean(tf.square(centred)) + 1e-5) * self.scale)
            + self.offset
        )

    def _mean(self, values: tf.Tensor) -> tf.Tensor:
        # A small product averages each group and hands the mean back to its channels, which
        # keeps every loop over whole rows of channels.
        return tf.matmul(tf.reduce_mean(values, axis=1), self._averaging)[:, None]


class ConvBlock(Network):
    def __init__(
        self, n_in: int, n_out: int, taps: int, groups: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.conv, self.norm = Conv1D(n_in, n_out, taps, rng), GroupNorm(n_out, groups)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return mish(self.norm(self.conv(inputs)))


class ResidualBlock(Network):
    def __init__(
        self,
        n_in: int,
        n_out: int,
        n_embedding: int,
        taps: int,
        groups: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__()
        self.first = ConvBlock(n_in, n_out, taps, groups, rng)
        self.second = ConvBlock(n_out, n_out, taps, groups, rng)
        self.embedding = Dense(n_embedding, n_out, rng)
        self.skip = None if n_in == n_out else Dense(n_in, n_out, rng)

    def call(self, inputs: tf.Tensor, embedding: tf.Tensor) -> tf.Tensor:
        """`embedding`, already through mish, has a row for each plan or one for all."""
        hidden = self.second(self.first(inputs) + self.embedding(embedding)[:, None])
        return hidden + (inputs if self.skip is None else self.skip(inputs))


class LinearAttention(Network):
    _HEADS, _HEAD_SIZE = 4, 32

    def __init__(self, channels: int, rng: np.random.Generator) -> None:
        super().__init__()
        width = self._HEADS * self._HEAD_SIZE
        self.norm = LayerNorm(channels, 1e-5)
        self.kernel = self.weight("kernel", FAN_IN.kernel(rng, (channels, 3 * width)))
        self.last = Dense(width, channels, rng)

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        length = inputs.shape[1]
        projected = project(self.norm(inputs), self.kernel)
        queries, keys, values = tf.unstack(
            tf.reshape(projected, (-1, length, 3, self._HEADS, self._HEAD_SIZE)), axis=2
        )
        summary = tf.einsum("blhk,blhv->bhkv", tf.nn.softmax(keys, axis=1), values)
        heads = tf.einsum("blhk,bhkv->blhv", queries / math.sqrt(self._HEAD_SIZE), summary)
        return inputs + self.last(tf.reshape(heads, (-1, length, self._HEADS * self._HEAD_SIZE)))
