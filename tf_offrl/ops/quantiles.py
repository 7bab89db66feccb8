"""Quantile regression, and FQF's fractions (arXiv 1710.10044, 1806.06923, 1911.02140)."""

import tensorflow as tf


def quantile_loss(
    values: tf.Tensor, fractions: tf.Tensor, targets: tf.Tensor, masses: tf.Tensor, kappa: float
) -> tf.Tensor:
    """Per row: summed over the [batch, n] quantiles, averaged over the [batch, m] targets."""
    errors = targets[:, None, :] - values[:, :, None]
    # The loss is linear in the error given these two factors, and so is its gradient. Writing it
    # that way leaves the backward pass nothing of size n * m to do.
    weights = masses[:, None, :] * tf.where(
        errors < 0, 1 - fractions[..., None], fractions[..., None]
    )
    slopes = tf.clip_by_value(errors / kappa, -1.0, 1.0)
    loss = tf.reduce_sum(weights * slopes * (errors - 0.5 * kappa * slopes), axis=(1, 2))
    gradient = tf.stop_gradient(-tf.reduce_sum(weights * slopes, axis=2))
    return tf.stop_gradient(loss) + tf.reduce_sum(gradient * (values - tf.stop_gradient(values)), 1)


def edges_of(masses: tf.Tensor) -> tf.Tensor:
    """The upper edge of each atom."""
    n = masses.shape[-1]
    return tf.matmul(masses, tf.linalg.band_part(tf.ones([n, n]), 0, -1))


def midpoints_of(masses: tf.Tensor) -> tf.Tensor:
    return edges_of(masses) - masses / 2


def wasserstein_slopes(
    at_inner_edges: tf.Tensor, at_midpoints: tf.Tensor, flip_crossed: bool = False
) -> tf.Tensor:
    """How the staircase's 1-Wasserstein error changes with each inner edge.

    The formula assumes rising quantiles. `flip_crossed` negates the part of each step that falls.
    """
    if not flip_crossed:
        return 2 * at_inner_edges - at_midpoints[:, :-1] - at_midpoints[:, 1:]
    corners = tf.concat([at_midpoints[:, :1], at_inner_edges, at_midpoints[:, -1:]], axis=1)
    signs = tf.where(corners[:, 1:] > corners[:, :-1], 1.0, -1.0)
    below, above = at_inner_edges - at_midpoints[:, :-1], at_inner_edges - at_midpoints[:, 1:]
    return signs[:, :-1] * below + signs[:, 1:] * above


def tail_masses(masses: tf.Tensor, level: tf.Tensor | float) -> tf.Tensor:
    """The masses of the worst `level` of the distribution, scaled to sum to 1."""
    return tf.minimum(tf.nn.relu(level - (edges_of(masses) - masses)), masses) / level
