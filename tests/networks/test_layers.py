import numpy as np
import pytest
import tensorflow as tf

from tests.support import KEY, close, f32, set_all
from tf_offrl.agents.diffuser.short_convolution import fixed_kernels
from tf_offrl.agents.diffuser.temporal_layers import Conv1D, GroupNorm, Upsample, mish
from tf_offrl.agents.diffuser.temporal_unet import sinusoids
from tf_offrl.agents.quantile.networks import cosines
from tf_offrl.core import devices
from tf_offrl.networks import initializers
from tf_offrl.networks.convolutions import Conv2D, ImageEncoder
from tf_offrl.networks.layers import Dense, LayerNorm
from tf_offrl.networks.mlp import MLP, beside

RNG = np.random.default_rng(0)


def test_downsampling_pads_both_sides():
    layer = Conv1D(1, 1, 3, RNG, stride=2)
    set_all(layer, 1)
    close(layer(f32([[[1], [2], [3], [4]]]))[0, :, 0] - 1, [3, 9])


@pytest.mark.parametrize("length", [1, 2, 3, 8])
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (5, 1), (7, 1), (3, 2)])
def test_conv1d_matches_tensorflows(length, taps, stride):
    layer, x = Conv1D(3, 4, taps, RNG, stride), KEY.normal([2, length, 3])
    padded = tf.pad(x, [[0, 0], [taps // 2] * 2, [0, 0]])
    close(
        layer(x),
        tf.nn.conv1d(padded, tf.reshape(layer.kernel, (taps, 3, 4)), stride, "VALID") + layer.bias,
    )


def test_upsampling_matches_a_transposed_convolution():
    layer, x = Upsample(3, RNG), KEY.normal([2, 5, 3])
    kernel = tf.transpose(tf.reshape(layer.kernel, (3, 4, 3)), (1, 2, 0))
    close(layer(x), tf.nn.conv1d_transpose(x, kernel, (2, 10, 3), 2, "SAME") + layer.bias)


@pytest.mark.parametrize(("side", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_conv2d_matches_tensorflows(side, stride):
    layer, x, shifts = Conv2D(2, 3, side, stride, RNG), KEY.normal([2, 21, 18, 2]), side // stride
    kernel = tf.transpose(
        tf.reshape(layer.kernel, (shifts, shifts, stride, stride, 2, 3)), (0, 2, 1, 3, 4, 5)
    )
    close(
        layer(x),
        tf.nn.conv2d(x, tf.reshape(kernel, (side, side, 2, 3)), stride, "VALID") + layer.bias,
    )


def test_atari_frames_give_3136_features():
    assert ImageEncoder((84, 84, 4), RNG)(tf.zeros((2, 84, 84, 4))).shape == (2, 3136)


def test_group_norm_pools_the_horizon_and_the_groups_channels():
    x = KEY.normal([2, 5, 6]).numpy()
    groups = x.reshape(2, 5, 2, 3)
    expected = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    close(GroupNorm(6, 2)(f32(x)), expected.reshape(x.shape))


def test_mish_and_its_gradient():
    x = tf.Variable([1.0, -100, -3, 0, 0.5, 9, 25, 1e4])
    with tf.GradientTape(persistent=True) as tape:
        ours, plain = mish(tf.convert_to_tensor(x)), x * tf.tanh(tf.nn.softplus(x))
    close(ours[0], 0.865098)
    close(ours, plain)
    close(tape.gradient(ours, x), tape.gradient(plain, x))


def test_step_sinusoids():
    close(sinusoids(tf.constant(5), 32).numpy()[0, [0, 1, 16]], [-0.958924, 0.422086, 0.283662])


def test_cosines():
    fractions = np.linspace(0, 1, 257, dtype="f4")
    close(
        cosines(f32(fractions), 64),
        np.cos(np.pi * fractions[:, None].astype(float) * np.arange(1, 65)),
        1e-6,
    )


def test_initial_ranges():
    close(np.abs(initializers.FAN_IN.kernel(RNG, (400, 100))).max(), 0.05, 1e-4)
    close(np.abs(initializers.GLOROT.kernel(RNG, (500, 100))).max(), 0.1, 1e-4)
    kernel = initializers.orthogonal(2).kernel(RNG, (3, 7))
    close(kernel @ kernel.T, 4 * np.eye(3))


@pytest.mark.parametrize(("length", "taps"), [(4, 5), (5, 5), (8, 5), (16, 5), (4, 7), (6, 9)])
def test_a_large_convolution_and_its_gradients_match_tensorflows(length, taps):
    rng = np.random.default_rng(0)
    layer, inputs = Conv1D(64, 70, taps, rng), f32(rng.normal(size=(32, length, 64)))
    sources = [inputs, layer.kernel.value, layer.bias.value]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        found = layer(inputs)
        kernel = tf.reshape(layer.kernel, (taps, 64, 70))
        expected = tf.nn.conv1d(inputs, kernel, 1, "SAME") + layer.bias
    close(found, expected)
    upstream = f32(rng.normal(size=found.shape) / 10)
    for pair in zip(*(tape.gradient(y, sources, upstream) for y in (found, expected)), strict=True):
        close(*pair)


def test_kernels_lifted_out_of_a_loop_follow_the_weights_from_call_to_call():
    layer, start = Conv1D(64, 64, 5, RNG), f32(RNG.normal(size=(32, 4, 64)))

    def climb(x):
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(x)
            height = tf.tanh(layer(x))
        return [x + tape.gradient(height, x)]

    @tf.function(autograph=False)
    def twice():
        with fixed_kernels():
            return tf.while_loop(lambda x: True, climb, [start], maximum_iterations=2)[0]

    for _ in range(2):
        close(twice(), climb(*climb(start))[0])
        layer.kernel.assign(layer.kernel / 2)
    in_loop = twice.get_concrete_function().graph.as_graph_def().library.function
    reads = [node for body in in_loop for node in body.node_def if node.op == "ReadVariableOp"]
    assert len(reads) == 1  # The bias.


@pytest.mark.parametrize("shape", [(5, 7), (2, 3, 7)])
def test_layer_norm_and_its_gradients_match_the_formula(shape):
    layer, inputs = LayerNorm(7, 1e-3), f32(RNG.normal(3, 2, shape))
    for variable in layer.variables:
        variable.assign(RNG.normal(size=7))
    sources = [inputs, layer.scale.value, layer.offset.value]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(sources)
        mean, variance = tf.nn.moments(inputs, [-1], keepdims=True)
        expected = (inputs - mean) / tf.sqrt(variance + 1e-3) * layer.scale + layer.offset
        found = layer(inputs)
    close(found, expected)
    upstream = f32(RNG.normal(size=shape))
    for pair in zip(*(tape.gradient(y, sources, upstream) for y in (found, expected)), strict=True):
        close(*pair)


def value_and_gradients(function, layer, inputs):
    sources = [inputs, *(variable.value for variable in layer.variables)]
    with tf.GradientTape() as tape:
        tape.watch(sources)
        value = function(inputs)
        loss = tf.reduce_mean(tf.sin(value))
    return [value, *tape.gradient(loss, sources)]


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (Conv2D(2, 3, 4, 2, RNG), (2, 13, 10, 2)),
        (Conv1D(3, 4, 5, RNG), (2, 2, 3)),
        (Conv1D(3, 4, 3, RNG, stride=2), (2, 8, 3)),
        (LayerNorm(7, 1e-3), (2, 3, 7)),
        (Dense(3, 4, RNG), (64, 3)),
    ],
)
def test_a_gpus_operations_give_what_the_cpus_detours_do(layer, shape, monkeypatch):
    inputs = KEY.normal(shape)
    on_the_cpu = value_and_gradients(layer, layer, inputs)
    monkeypatch.setattr(devices, "on_a_gpu", lambda: True)
    for pair in zip(value_and_gradients(layer, layer, inputs), on_the_cpu, strict=True):
        close(*pair)


@pytest.mark.parametrize("hidden", [(), (5, 4)])
def test_features_that_many_actions_share_are_multiplied_once_to_the_same_effect(hidden):
    mlp, actions = MLP(66, hidden, 2, RNG, layer_norm=True), KEY.normal([3, 4, 2])
    ways = (lambda x: mlp.call_beside(x, actions), lambda x: mlp(beside(x, actions)))
    found = (value_and_gradients(way, mlp, KEY.normal([3, 64])) for way in ways)
    for pair in zip(*found, strict=True):
        close(*pair)
