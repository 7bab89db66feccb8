"""Temporal-difference targets and losses. An ensemble's members are the first axis."""

import tensorflow as tf

from tf_offrl.core.agent import Metrics


def mix(values: tf.Tensor, lowest_weight: float) -> tf.Tensor:
    """BCQ's blend of the lowest and the highest critic (arXiv 1812.02900)."""
    lowest = tf.reduce_min(values, axis=0)
    if lowest_weight == 1:
        return lowest
    return lowest_weight * lowest + (1 - lowest_weight) * tf.reduce_max(values, axis=0)


def td_loss(
    values: tf.Tensor, target: tf.Tensor, row_weight: tf.Tensor | None = None
) -> tuple[tf.Tensor, Metrics]:
    """sum_k mean (Q_k - y)^2, for [critics, batch] values and a [batch] target."""
    values.shape.assert_has_rank(2)
    target.shape.assert_is_compatible_with(values.shape[1:])
    errors = tf.reduce_sum(tf.square(values - target), axis=0)
    loss = tf.reduce_mean(errors if row_weight is None else row_weight * errors)
    metrics = {"q_mean": tf.reduce_mean(values), "q_target_mean": tf.reduce_mean(target)}
    return loss, {"critic_loss": loss, **metrics}


def huber_td_loss(values: tf.Tensor, target: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
    """mean huber(Q - y), which is x^2 / 2 up to |x| = 1 and |x| - 1/2 beyond. Both are [batch]."""
    target.shape.assert_is_compatible_with(values.shape)
    slopes = tf.clip_by_value(values - target, -1.0, 1.0)
    loss = tf.reduce_mean(slopes * (values - target - slopes / 2))
    return loss, td_loss(values[None], target)[1] | {"critic_loss": loss}


def conservative_gap(proposed: tf.Tensor, log_probs: tf.Tensor, logged: tf.Tensor) -> tf.Tensor:
    """CQL's log sum_j exp(Q(s, b_j) - log q(b_j)) - Q(s, a), with the b_j on the last axis."""
    return tf.reduce_logsumexp(proposed - log_probs, axis=-1) - logged


def softmax_value(values: tf.Tensor, inverse_temperature: float) -> tf.Tensor:
    """QGPO's value of a state: the softmax-weighted mean over the last axis."""
    return tf.reduce_sum(tf.nn.softmax(inverse_temperature * values) * values, axis=-1)


def pick(values: tf.Tensor, index: tf.Tensor) -> tf.Tensor:
    """values[b, index[b]] for each row b."""
    return tf.gather(values, index, batch_dims=1)
