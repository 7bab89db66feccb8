"""Backpropagation through time that stores only the states, and tames exploding gradients."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import record

from tf_offrl.core import devices
from tf_offrl.networks.gradients import with_gradient

# From a state, one step's inputs and the weights, to the next state and the step's output.
Step = Callable[[tf.Tensor, Any, Sequence[tf.Tensor]], tuple[tf.Tensor, tf.Tensor]]


def unrolled(
    step: Step,
    first: tf.Tensor,
    inputs: Any,
    weights: Sequence[tf.Tensor],
    n_outputs: int,
    max_ratio: float | None = None,
) -> tf.Tensor:
    """Each step's state and output side by side: [steps, members, groups, rows, size].

    The way back computes each step again, which is faster than storing all that lies within one.
    """
    width = first.shape[-1]

    def forward(carried: Any, given: Any) -> Any:
        following, output = step(carried[0], given, weights)
        return following, tf.concat([carried[0], output], axis=-1)

    with record.stop_recording():
        blank = tf.zeros((*first.shape[:-1], width + n_outputs))
        _, trace = tf.scan(forward, inputs, (first, blank), parallel_iterations=1)

    trace.set_shape((inputs[0].shape[0], *blank.shape))

    def gradient(upstream: tf.Tensor) -> list[tf.Tensor]:
        def backward(time: tf.Tensor, later: tf.Tensor, totals: Any) -> Any:
            traced, wanted, given = tf.nest.map_structure(
                lambda steps: tf.gather(steps, time), (trace, upstream, inputs)
            )
            state = traced[..., :width]
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch([state, weights])
                results = step(state, given, weights)
            direct, of_output = tf.split(wanted, [width, n_outputs], axis=-1)
            of_state, *found = tape.gradient(results, [state, *weights], (later, of_output))
            totals = [total + each for total, each in zip(totals, found, strict=True)]
            return time - 1, _outliers_clipped(of_state + direct, max_ratio), totals

        start = trace.shape[0] - 1, tf.zeros_like(first), [*map(tf.zeros_like, weights)]
        _, of_first, totals = tf.while_loop(
            lambda time, *_: time >= 0, backward, start, parallel_iterations=1
        )
        return [of_first, *totals]

    return with_gradient(trace, [first, *weights], gradient)


def _outliers_clipped(gradients: tf.Tensor, max_ratio: float | None) -> tf.Tensor:
    """In a chaotic system, one row's gradient would otherwise drown the rest of its group."""
    if max_ratio is None:
        return gradients
    norms = tf.sqrt(tf.reduce_sum(tf.square(gradients), axis=-1, keepdims=True)) + 1e-12
    n_rows = gradients.shape[0] * gradients.shape[2] * devices.n_replicas()
    # The geometric mean, as the outliers would raise any other. Small gradients are left exact.
    usual = tf.exp(tf.reduce_mean(tf.math.log(norms + 0.1 / n_rows), axis=(0, 2), keepdims=True))
    return gradients * tf.minimum(1.0, tf.maximum(max_ratio * usual, 10 / n_rows) / norms)
