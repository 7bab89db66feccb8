"""Layer normalisation whose sums are all matrix products, which XLA runs faster on a CPU."""

from typing import Any

import tensorflow as tf


def layer_norm(rows: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> tf.Tensor:
    size = rows.shape[1]

    @tf.custom_gradient
    def normalize(rows: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor) -> Any:
        averaging = tf.fill([size, 1], 1 / size)
        centred = rows - rows @ averaging
        inverse_std = tf.math.rsqrt(tf.square(centred) @ averaging + epsilon)
        unit = centred * inverse_std

        def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
            along, weights = upstream * unit, scale[:, None] / size
            of_rows = inverse_std * (
                upstream * scale - upstream @ weights - unit * (along @ weights)
            )
            ones = tf.transpose(tf.ones_like(inverse_std))
            return of_rows, (ones @ along)[0], (ones @ upstream)[0]

        return unit * scale + offset, gradient

    return normalize(rows, scale, offset)
