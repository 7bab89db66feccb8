"""Estimates of how far a policy is from the behaviour (arXiv 1911.11361 and 1906.00949)."""

from collections.abc import Callable

import tensorflow as tf

from tf_offrl.ops.slopes import slope


def dual_divergence(name: str, of_policy: tf.Tensor, of_logged: tf.Tensor) -> tf.Tensor:
    """From a discriminator: a lower bound on KL(policy || behaviour), or Wasserstein-1."""
    if name == "w":
        return of_policy - of_logged
    return 1 + tf.math.log(tf.nn.softplus(of_policy) + 1e-8) - tf.nn.softplus(of_logged)


def gradient_penalty(score: Callable[[tf.Tensor], tf.Tensor], action: tf.Tensor) -> tf.Tensor:
    """The mean squared excess of the slope of `score` over 1."""
    steepness = tf.sqrt(1e-8 + tf.reduce_sum(tf.square(slope(score, action)), axis=-1))
    return tf.reduce_mean(tf.square(tf.nn.relu(steepness - 1)))


def squared_mmd(x: tf.Tensor, y: tf.Tensor, kernel: str, bandwidth: float) -> tf.Tensor:
    """Between [batch, n, size] samples, over all pairs, with k = exp(-distance / bandwidth)."""
    distance = {"laplacian": tf.abs, "gaussian": tf.square}[kernel]

    def mean_kernel(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
        distances = tf.reduce_sum(distance(a[:, :, None] - b[:, None]), axis=-1)
        # Less 1, which cancels in the sum, so that wide kernels keep their digits.
        return tf.reduce_mean(tf.math.expm1(-distances / bandwidth), axis=(1, 2))

    return mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)


def bear_mmd(x: tf.Tensor, y: tf.Tensor, kernel: str, sigma: float) -> tf.Tensor:
    # Without the constant, the root's gradient is infinite where the samples coincide.
    return tf.sqrt(tf.maximum(squared_mmd(x, y, kernel, 2 * sigma), 0.0) + 1e-6)
