import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.support import KEY, close, f32
from tf_offrl.ops import choices, quantiles

FRACTIONS = f32([[0.25, 0.75]])


@pytest.mark.parametrize(
    ("masses", "kappa", "loss"),
    [([0.5, 0.5], 1, 0.90625), ([0.5, 0.5], 2, 0.640625), ([0.8, 0.2], 1, 0.4)],
)
def test_quantile_loss(masses, kappa, loss):
    close(
        quantiles.quantile_loss(f32([[0, 1]]), FRACTIONS, f32([[0.5, 3]]), f32([masses]), kappa),
        [loss],
    )


def test_the_written_out_gradient_is_the_losss_own():
    values, targets = tf.Variable(KEY.normal([1, 2])), 3 * KEY.split(1)[0].normal([1, 5])

    def loss(at):
        return quantiles.quantile_loss(at, FRACTIONS, targets, tf.fill((1, 5), 0.2), 0.7)[0]

    with tf.GradientTape() as tape:
        value = loss(values)
    slopes = [
        (loss(values + step) - loss(values - step)) / 0.02 for step in 0.01 * np.eye(2, dtype="f4")
    ]
    close(tape.gradient(value, values)[0], slopes, 1e-3)


@pytest.mark.parametrize(("targets", "best"), [([0, 10], [1 / 3, 29 / 3]), ([0, 1], [0.25, 0.75])])
def test_huber_minimisers(targets, best):
    values = tf.Variable([best], dtype=tf.float32)
    with tf.GradientTape() as tape:
        loss = quantiles.quantile_loss(values, FRACTIONS, f32([targets]), f32([[0.5, 0.5]]), 1.0)
    close(tape.gradient(loss, values), 0)


def slopes_at(inner_edges, quantile_function):
    masses = f32([np.diff([0, *inner_edges, 1])])
    at_edges = quantile_function(quantiles.edges_of(masses)[:, :-1])
    return quantiles.wasserstein_slopes(
        at_edges, quantile_function(quantiles.midpoints_of(masses))
    )[0]


def test_slopes_at_even_fractions():
    close(slopes_at([0.25, 0.5, 0.75], stats.expon.ppf), [-0.028171, -0.064539, -0.287682])


@pytest.mark.parametrize(
    ("distribution", "best"),
    [
        (stats.expon, [2 / 3]),
        (stats.expon, [0.4, 0.7, 0.9]),
        (stats.norm, [0.205613, 0.5, 0.794387]),
        (stats.uniform, [0.25, 0.5, 0.75]),
    ],
)
def test_descending_the_slopes_finds_the_best_fractions(distribution, best):
    edges = np.linspace(0, 1, len(best) + 2)[1:-1]
    for _ in range(300):
        edges -= 0.08 * slopes_at(edges, distribution.ppf)
    close(edges, best, 1e-4)


def test_conservative_penalty():
    q = tf.Variable([[1.0, 2, 3], [1, 2, 3], [5, 5, 5]])
    with tf.GradientTape() as tape:
        penalty = choices.surprise(q, tf.constant([0, 2, 1]), None)
    close(penalty, [2.407606, 0.407606, np.log(3)])
    close(tape.gradient(penalty, q)[0], [0.090031 - 1, 0.244728, 0.665241])


def test_tail_masses_split_the_atom_at_the_level():
    close(quantiles.tail_masses(f32([[0.1, 0.4, 0.5]]), 0.25), [[0.4, 0.6, 0]])
