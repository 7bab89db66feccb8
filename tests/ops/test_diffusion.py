import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tests.support import close, f32
from tf_offrl.agents.diffuser.normalizers import Normalizer
from tf_offrl.core.random import Key
from tf_offrl.core.task import Statistics
from tf_offrl.ops import vp_diffusion
from tf_offrl.ops.cosine_diffusion import Schedule


def test_continuous_schedule():
    signal, noise = vp_diffusion.schedule(f32([0.001, 0.1, 0.5, 1]))
    close(signal, [0.999945, 0.946722, 0.281183, 0.006572])
    close(noise, [0.010485, 0.322053, 0.959654, 0.999978])
    close(np.log(signal / noise), [4.557715, 1.078291, -1.227568, -5.024978])


def mixture_score(x, time, weights, means, std):
    signal, noise = vp_diffusion.schedule(time, np)
    variance, offsets = (signal * std) ** 2 + noise**2, x[:, None] - signal * np.array(means)
    shares = special.softmax(np.log(weights) - offsets**2 / (2 * variance), axis=1)
    return -(shares * offsets).sum(axis=1) / variance


def sample(start, n, scale, behavior, tilted):
    """Exact guidance is the tilted score less the behaviour's."""
    times = vp_diffusion.solver_times(n)

    def predict_noise(x, turn):
        plain, steered = (mixture_score(x.numpy(), times[turn], *mix) for mix in (behavior, tilted))
        return f32(-vp_diffusion.schedule(times[turn], np)[1] * (plain + scale * (steered - plain)))

    return vp_diffusion.solve(predict_noise, f32(start), n).numpy()


@pytest.mark.parametrize(
    ("n", "offsets", "slope"),
    [
        (15, (0.199679, 0.469245, 0.738812), 0.236005),
        (16, (0.199683, 0.469256, 0.738828), 0.232596),
        (201, (0.199596, 0.469051, 0.738506), 0.298934),
    ],
)
def test_solver_with_a_linear_q(n, offsets, slope):
    for scale, offset in enumerate(offsets):
        close(
            sample([0, 1], n, scale, ([1], [0.2], 0.3), ([1], [0.47], 0.3)),
            [offset, offset + slope],
            1e-4,
        )


@pytest.mark.parametrize(
    ("n", "offset", "slope"), [(15, 0.499014, 0.291638), (201, 0.498814, 0.352585)]
)
def test_solver_with_a_quadratic_q(n, offset, slope):
    close(
        sample([0, 1], n, 1, ([1], [0], 0.5), ([1], [0.5], 0.353553)),
        [offset, offset + slope],
        1e-4,
    )


@pytest.mark.parametrize(
    ("n", "scale", "right", "mean"),
    [(15, 1, 0.8275, 0.3382), (201, 1, 0.8171, 0.3319), (201, 2, None, 0.5159)],
)
def test_solver_with_two_modes(n, scale, right, mean):
    start = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000)
    found = sample(
        start,
        n,
        scale,
        ([0.5, 0.5], [-0.5, 0.5], 0.1),
        ([0.182426, 0.817574], [-0.485, 0.515], 0.1),
    )
    close(found.mean(), mean, 2e-4)
    if right:
        close((found > 0).mean(), right, 2e-4)


def test_cosine_schedule():
    table = np.array(list(vars(Schedule.cosine(20)).values())[:5]).T
    expected = [
        (0.00799272, 0.992007, 0, 1, 0),
        (0.020075, 0.972093, 0.00574954, 0.716466, 0.283514),
        (0.156997, 0.416312, 0.136143, 0.189019, 0.796193),
        (0.999, 6.05964e-6, 0.992952, 0.0777663, 0.0314313),
    ]
    np.testing.assert_allclose(table[[0, 1, 10, 19]], expected, rtol=1e-5, atol=1e-12)


@pytest.mark.parametrize(
    ("n_visited", "visited"), [(2, [19, 0]), (5, [19, 14, 10, 5, 0]), (20, range(19, -1, -1))]
)
def test_fewer_steps_keep_each_visited_steps_noise_level(n_visited, visited):
    schedule, seen = Schedule.cosine(20, n_visited), {}

    def predict_clean(x, k):
        seen[int(k)] = x.numpy()
        return tf.fill(x.shape, 2.0)

    start_key, key = Key.at(0, 0).split(2)
    plans, _ = schedule.sample(start_key.normal([40_000]), key, predict_clean, lambda x: x)
    assert list(seen) == list(visited)
    for k, noisy in seen.items():
        share = schedule.signal_share[k]
        close([noisy.mean(), noisy.std()], [2 * share**0.5, (1 - share) ** 0.5], 0.02)
    close(plans[:5], [2.0] * 5)


@pytest.mark.parametrize(("kind", "normalized", "beyond"), [("gaussian", 2, 7), ("limits", 0.5, 4)])
def test_normalizers_keep_a_constant_coordinate(kind, normalized, beyond):
    normalizer = Normalizer.fit(kind, Statistics((1, 7), (1, 0), (0, 7), (4, 7)))
    close(normalizer.normalize(f32([3, 7])), [normalized, 0])
    close(normalizer.restore(f32([6, 0.3])), [beyond, 7])
