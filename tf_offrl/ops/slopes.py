"""Derivatives with respect to an input, where training takes them with respect to weights."""

from collections.abc import Callable

import tensorflow as tf


def slope(function: Callable[[tf.Tensor], tf.Tensor], point: tf.Tensor) -> tf.Tensor:
    """The gradient of the sum of `function(point)`, which is each row's own if rows do not mix."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(point)
        values = function(point)
    return tape.gradient(values, point)
