"""Convolutions over images, written as matrix products."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core import devices
from tf_offrl.core.updates import precision
from tf_offrl.networks.layers import Dense, Network

# (filters, kernel, stride). The first is DQN's, which needs frames of at least 36 by 36.
_LARGE_FRAMES = ((32, 8, 4), (64, 4, 2), (64, 3, 1))
_SMALL_FRAMES = ((16, 4, 2), (32, 3, 1))


@keras.saving.register_keras_serializable("tf_offrl")
class Conv2D(Dense):
    """An unpadded convolution. On a CPU it is one matrix product over shifted copies of the input.

    There, XLA's own convolutions are many times slower inside a compiled loop.
    """

    def __init__(
        self, n_in: int, n_out: int, side: int, stride: int, rng: np.random.Generator | None = None
    ) -> None:
        if side % stride:
            raise InputError(f"Conv2D's stride ({stride}) must divide its side ({side}).")
        super().__init__(n_in * side * side, n_out, rng)
        self.side, self.stride = side, stride

    def get_config(self) -> dict[str, Any]:
        n_in, n_out = self.kernel.shape[0] // self.side**2, self.kernel.shape[1]
        return self.config_with(n_in=n_in, n_out=n_out, side=self.side, stride=self.stride)

    def output_side(self, side: int) -> int:
        return (side - self.side) // self.stride + 1

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        _, height, width, depth = inputs.shape
        rows, columns, stride = self.output_side(height), self.output_side(width), self.stride
        shifts = self.side // stride
        if devices.on_a_gpu():
            taps = tf.reshape(self.kernel, (shifts, shifts, stride, stride, -1))
            taps = tf.reshape(
                tf.transpose(taps, (0, 2, 1, 3, 4)), (self.side, self.side, depth, -1)
            )
            convolve = functools.partial(tf.nn.conv2d, strides=stride, padding="VALID")
            return precision.product(convolve, inputs, taps) + self.bias
        # Folding each stride-sized square into channels leaves few shifts, all of stride 1.
        tall, wide = rows + shifts - 1, columns + shifts - 1
        squares = tf.reshape(
            inputs[:, : tall * stride, : wide * stride], (-1, tall, stride, wide, stride * depth)
        )
        folded = tf.reshape(
            tf.transpose(squares, (0, 1, 3, 2, 4)), (-1, tall, wide, stride**2 * depth)
        )
        copies = [
            folded[:, down : down + rows, across : across + columns]
            for down, across in itertools.product(range(shifts), repeat=2)
        ]
        return super().call(tf.concat(copies, axis=-1))


class ImageEncoder(Network):
    def __init__(self, shape: Sequence[int], rng: np.random.Generator) -> None:
        super().__init__()
        height, width, depth = shape
        convolutions = []
        for filters, side, stride in _LARGE_FRAMES if min(height, width) >= 36 else _SMALL_FRAMES:
            layer = Conv2D(depth, filters, side, stride, rng)
            height, width, depth = layer.output_side(height), layer.output_side(width), filters
            convolutions.append(layer)
        if min(height, width) < 1:
            raise InputError(f"Images of shape {tuple(shape)} are too small. The least is 8 by 8.")
        self.convolutions, self.size = convolutions, height * width * depth

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        for layer in self.convolutions:
            inputs = tf.nn.relu(layer(inputs))
        return tf.reshape(inputs, (-1, inputs.shape[1:].num_elements()))
