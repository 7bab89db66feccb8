"""Telling the tape a faster way to differentiate a result."""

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
