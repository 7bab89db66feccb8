"""Noise as an input, and the operations that stand in for gradients."""

import numpy as np
import pytest
import tensorflow as tf
from scipy import special, stats

from tests.export.support import caller, check_export
from tests.support import close, toy_dataset
from tf_offrl import BC, InputError
from tf_offrl.core.agent import Agent, Policy
from tf_offrl.core.random import FedKey, shape_of
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.statistics import describe_task
from tf_offrl.export import lowering, onnx, tflite
from tf_offrl.export.portable import _is_intricate
from tf_offrl.ops import vp_diffusion


def test_each_draw_and_each_turn_reads_its_own_columns():
    noise = np.arange(20, dtype="f4").reshape(2, 10)
    first, second = FedKey(tf.constant(noise)).split(2)
    assert first.normal([4, 2]).numpy().tolist() == [[0, 1], [2, 3], [10, 11], [12, 13]]
    turns = [second.fold(tf.constant(turn), 3).normal([2, 2]) for turn in range(3)]
    close(np.hstack(turns), noise[:, 4:])
    assert first.size == 10
    with pytest.raises(InputError, match="n_turns"):
        first.fold(tf.constant(0))


def test_fed_noise_has_the_distributions_of_drawn_noise():
    n = 4000
    keys = FedKey(tf.constant(np.random.default_rng(0).standard_normal((n, 5), "f4"))).split(3)
    assert stats.kstest(keys[0].uniform([n], 2.0, 5.0), stats.uniform(2, 3).cdf).pvalue > 0.01
    close(np.bincount(keys[1].integers([n], 4)) / n, [0.25] * 4, 0.03)
    logits = tf.math.log(tf.constant([[0.1, 0.2, 0.7]] * n))
    close(np.bincount(keys[2].categorical(logits)) / n, [0.1, 0.2, 0.7], 0.03)


def test_the_error_functions_stand_in():
    x = np.linspace(-6, 6, 101, dtype="f4")
    close(lowering.approximate_erf(x), special.erf(x), 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        *(tf.nn.relu, tf.nn.elu, tf.nn.softplus, tf.sigmoid, tf.tanh, tf.nn.gelu),
        lambda x: tf.sqrt(x * x + 1) + tf.math.rsqrt(x * x + 2) + tf.math.reciprocal(x * x + 3),
        lambda x: tf.math.log1p(x * x) + tf.math.expm1(x),
        lambda x: x[:, 1:5:2],
        lambda x: x[-1, None, ::-1],
        lambda x: x[..., 1],
    ],
)
def test_a_lowered_gradient_is_the_gradient(function):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            value = tf.sin(function(x))
        return tape.gradient(value, x)

    x = tf.constant(np.random.default_rng(0).standard_normal((2, 6, 3), "f4"))
    with lowering.applied(lowering.FOR_TFLITE):
        lowered = tf.function(gradient, autograph=False).get_concrete_function(x)
    close(lowered(x), gradient(x), 1e-5)
    used, waiting = set(), [lowered.outputs[0].op]
    while waiting:
        used.add(op := waiting.pop())
        waiting += [tensor.op for tensor in op.inputs if tensor.op not in used]
    assert not {op.type for op in used} & {*lowering.FOR_TFLITE} - {
        "SelectV2",
        "Identity",
        "StridedSlice",
    }
    assert any(_is_intricate(op.node_def) for op in used)


class Sampler(Agent):
    """Diffuses to a narrow Gaussian. An untrained network would only ever reach the bounds."""

    def policies(self):
        times = tf.constant(vp_diffusion.solver_times(6), tf.float32)

        def choose(observation, key):
            def predict_noise(x, turn):
                signal, noise = vp_diffusion.schedule(times[turn])
                with tf.GradientTape() as tape:
                    tape.watch(x)
                    gap = x - signal * 0.1 * tf.tanh(observation[:, :2])
                    energy = gap**2 / (2 * (0.01 * signal**2 + noise**2))
                return noise * tape.gradient(energy, x)

            return vp_diffusion.solve(predict_noise, key.normal([shape_of(observation)[0], 2]), 6)

        return {"main": Policy.stateless(choose)}


@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_a_guided_sampler_keeps_its_loop_and_its_gradient(kind, tmp_path):
    task = describe_task(toy_dataset(), BC())
    check_export(
        {"onnx": onnx, "tflite": tflite}[kind], UserPolicy(Sampler(), task), tmp_path / "p"
    )
    seen, noise = np.zeros((2, task.observations.size), "f4"), np.float32([[1, 1], [-1, -1]])
    high, low = caller(kind, "p")(observation=seen, noise=noise)["action"]
    assert (high > low).all() and (high < task.actions.high).all()
