"""Telling the tape another way to differentiate a result."""

from collections.abc import Callable, Sequence

import tensorflow as tf
from tensorflow.python.eager import record


def with_gradient(
    result: tf.Tensor,
    inputs: Sequence[tf.Tensor],
    gradient: Callable[[tf.Tensor], Sequence[tf.Tensor]],
) -> tf.Tensor:
    """`gradient` must equal the ordinary one, which still serves outside a tape.

    `tf.custom_gradient` is slow to trace, and its registry keeps every graph alive for good.
    """
    if not record.should_record_backprop(inputs):
        return result
    with record.stop_recording():
        marked = tf.identity(result)
    record.record_operation(
        "WithGradient", [marked], inputs, lambda upstream: gradient(tf.convert_to_tensor(upstream))
    )
    return marked


def with_outliers_clipped(rows: tf.Tensor) -> tf.Tensor:
    """The same [members, groups, rows, size], but no row's gradient is far above its group's.

    In a chaotic system, one trajectory's gradient through time would otherwise drown the rest.
    """
    if tf.executing_eagerly():
        return with_gradient(rows, [rows], lambda upstream: [_clipped(None, upstream)])
    # A compiled loop is differentiated from its graph, and not from the tape.
    with tf.compat.v1.get_default_graph().gradient_override_map({"Identity": "OutliersClipped"}):
        return tf.identity(rows)


def _clipped(operation: tf.Operation | None, upstream: tf.Tensor) -> tf.Tensor:
    norms = tf.sqrt(tf.reduce_sum(tf.square(upstream), axis=-1, keepdims=True)) + 1e-12
    n_rows = upstream.shape[0] * upstream.shape[2]
    # The geometric mean, as the outliers would raise any other. Small gradients are left exact.
    usual = tf.exp(tf.reduce_mean(tf.math.log(norms + 0.1 / n_rows), axis=(0, 2), keepdims=True))
    return upstream * tf.minimum(1.0, tf.maximum(4 * usual, 10 / n_rows) / norms)


tf.RegisterGradient("OutliersClipped")(_clipped)
