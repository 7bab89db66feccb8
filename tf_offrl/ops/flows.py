"""Flow matching (arXiv 2210.02747). Time runs from noise, at 0, to data, at 1."""

from collections.abc import Callable

import tensorflow as tf

# From points and their times, which have a last axis of 1, to velocities.
Velocity = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def flow_loss(
    velocity: Velocity, noise: tf.Tensor, data: tf.Tensor, time: tf.Tensor, weight: tf.Tensor
) -> tf.Tensor:
    """avg weight (v((1 - u) z + u a, u) - (a - z))^2, over rows and coordinates."""
    time.shape.assert_is_compatible_with([noise.shape[0], 1])
    predicted = velocity((1 - time) * noise + time * data, time)
    return tf.reduce_mean(weight * tf.square(predicted - (data - noise)))


def integrate(velocity: Velocity, noise: tf.Tensor, n_steps: int) -> tf.Tensor:
    """Euler's method, with one clip to [-1, 1] at the end."""
    point, ones = noise, tf.ones_like(noise[..., :1])
    for step in range(n_steps):
        point += velocity(point, ones * (step / n_steps)) / n_steps
    return tf.clip_by_value(point, -1.0, 1.0)
