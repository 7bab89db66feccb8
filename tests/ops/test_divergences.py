import numpy as np
import pytest
import tensorflow as tf
from scipy import stats

from tests.support import KEY, close, f32
from tf_offrl.ops.divergences import bear_mmd, dual_divergence, gradient_penalty, squared_mmd
from tf_offrl.ops.gaussians import SquashedGaussian


@pytest.mark.parametrize("compiled", [False, True])
def test_dual_kl(compiled):
    estimate = tf.function(
        lambda b, a: dual_divergence("kl", b, a), jit_compile=compiled, autograph=False
    )
    close(estimate(f32([0, 1]), f32([0, -1])), [-0.059660, 0.959252])


def test_dual_kl_is_tight_at_the_density_ratio():
    policy, behavior = stats.norm(0.5, 0.8), stats.norm(0, 1)
    grid = (np.arange(100_000) + 0.5) / 100_000

    def score(x):
        return f32(np.log(np.expm1(policy.pdf(x) / behavior.pdf(x))))

    close(
        tf.reduce_mean(dual_divergence("kl", score(policy.ppf(grid)), score(behavior.ppf(grid)))),
        0.168144,
        1e-3,
    )


@pytest.mark.parametrize(("slopes", "penalty"), [([3, 4], 80), ([0.3, 0.4], 0)])
def test_gradient_penalty_is_one_sided(slopes, penalty):
    close(5 * gradient_penalty(lambda a: tf.reduce_sum(a * slopes, -1), tf.zeros((2, 2))), penalty)


@pytest.mark.parametrize(("kernel", "expected"), [("laplacian", 0.245997), ("gaussian", 0.326089)])
def test_bear_mmd(kernel, expected):
    close(bear_mmd(f32([[[0, 0], [1, 0]]]), f32([[[0, 1], [1, 2]]]), kernel, 20), expected)


def test_mmd_of_equal_samples_has_a_finite_gradient():
    x = tf.Variable([[[0.0, 0.0], [1.0, 0.0]]])
    with tf.GradientTape() as tape:
        mmd = bear_mmd(x, tf.constant(x), "laplacian", 20)
    close(mmd, 0.001)
    assert np.isfinite(tf.convert_to_tensor(tape.gradient(mmd, x))).all()


def test_the_mmd_estimator_is_biased_as_expected():
    x, y = (0.1 * key.normal([20_000, 4, 6]) for key in KEY.split(2))
    close(tf.reduce_mean(squared_mmd(x, y, "laplacian", 40)), 0.008385, 1e-4)
    close(tf.reduce_mean(bear_mmd(x, y, "laplacian", 20)), 0.090, 0.002)


def test_squashed_log_density():
    close(
        SquashedGaussian(tf.zeros((1, 2)), tf.zeros((1, 2))).log_prob(f32([[0.5, -1]])), -1.355086
    )
    close(SquashedGaussian(f32([[20]]), f32([[0]])).log_prob(f32([[20]])), 37.694767)
