"""Learning from logged actions alone: expectiles and advantage weights."""

import math

import tensorflow as tf


def expectile_loss(advantage: tf.Tensor, expectile: float) -> tf.Tensor:
    """mean |expectile - 1(u < 0)| u^2, for u of shape [batch] (arXiv 2110.06169)."""
    advantage.shape.assert_has_rank(1)
    return tf.reduce_mean(tf.where(advantage > 0, expectile, 1 - expectile) * tf.square(advantage))


def advantage_weights(advantage: tf.Tensor, beta: float, largest: float) -> tf.Tensor:
    """min(exp(beta u), largest), for u of shape [batch], with no gradient (arXiv 2006.09359)."""
    advantage.shape.assert_has_rank(1)
    return tf.stop_gradient(tf.exp(tf.minimum(beta * advantage, math.log(largest))))
