"""The losses and penalties of learned dynamics. An ensemble's members are the first axis."""

import tensorflow as tf


def bounded_log_variance(raw: tf.Tensor, low: tf.Tensor, high: tf.Tensor) -> tf.Tensor:
    """PETS's soft limits (arXiv 1805.12114). The result may pass `high` slightly."""
    return low + tf.nn.softplus(high - tf.nn.softplus(high - raw) - low)


def gaussian_misfit(error: tf.Tensor, log_variance: tf.Tensor) -> tf.Tensor:
    """error^2 / variance + log variance: twice the Gaussian's surprise, less a constant."""
    return tf.square(error) * tf.exp(-log_variance) + log_variance


def spread_weighted_misfit(error: tf.Tensor, log_variance: tf.Tensor) -> tf.Tensor:
    """The misfit times a constant copy of the standard deviation (arXiv 2203.09168).

    Unweighted, a fit gives up on what is hard to predict, such as a foot's impact, as mere noise.
    """
    return tf.stop_gradient(tf.exp(log_variance / 2)) * gaussian_misfit(error, log_variance)


def largest_noise(std: tf.Tensor) -> tf.Tensor:
    """MOPO's penalty, max_k |sigma_k|, for [members, batch, size] (arXiv 2005.13239)."""
    std.shape.assert_has_rank(3)
    return tf.sqrt(tf.reduce_max(tf.reduce_sum(tf.square(std), axis=-1), axis=0))


def value_disagreement(values: tf.Tensor, counted: tf.Tensor) -> tf.Tensor:
    """MOBILE's penalty: the sample standard deviation of the counted members' mean values.

    `values` is [members, batch, draws], and `counted` is 1 or 0 for each member.
    """
    values.shape.assert_has_rank(3)
    means, weight, n = tf.reduce_mean(values, axis=-1), counted[:, None], tf.reduce_sum(counted)
    centre = tf.reduce_sum(weight * means, axis=0) / n
    return tf.sqrt(tf.reduce_sum(weight * tf.square(means - centre), axis=0) / (n - 1))
