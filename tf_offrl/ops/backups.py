"""Temporal-difference targets and losses. An ensemble's members are the first axis."""

import tensorflow as tf

from tf_offrl.core.agent import Metrics
from tf_offrl.core.batches import Transitions


def mix(values: tf.Tensor, lowest_weight: float) -> tf.Tensor:
    """BCQ's blend of the lowest and the highest critic (arXiv 1812.02900)."""
    lowest = tf.reduce_min(values, axis=0)
    if lowest_weight == 1:
        return lowest
    return lowest_weight * lowest + (1 - lowest_weight) * tf.reduce_max(values, axis=0)


def td_target(batch: Transitions, next_value: tf.Tensor) -> tf.Tensor:
    next_value.shape.assert_has_rank(1)  # [batch, 1] would broadcast without complaint.
    return tf.stop_gradient(batch.reward + batch.bootstrap * next_value)


def td_loss(
    values: tf.Tensor, target: tf.Tensor, row_weight: tf.Tensor | None = None
) -> tuple[tf.Tensor, Metrics]:
    """Mean squared error of [critics, batch] values, summed over the critics."""
    errors = tf.reduce_sum(tf.square(values - target), axis=0)
    loss = tf.reduce_mean(errors if row_weight is None else row_weight * errors)
    metrics = {"q_mean": tf.reduce_mean(values), "q_target_mean": tf.reduce_mean(target)}
    return loss, {"critic_loss": loss, **metrics}


def softmax_value(values: tf.Tensor, inverse_temperature: float) -> tf.Tensor:
    """QGPO's value of a state: the softmax-weighted mean over the last axis."""
    return tf.reduce_sum(tf.nn.softmax(inverse_temperature * values) * values, axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """values[b, index[b]] for each row b."""
    return tf.gather(values, index, batch_dims=1)
