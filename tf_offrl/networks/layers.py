"""Keras layers that are built at once from known sizes, and are quick to trace and to run."""

import random
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tabulate import tabulate

from tf_offrl.core import devices
from tf_offrl.core.random import shape_of
from tf_offrl.core.updates import precision
from tf_offrl.core.updates.optimizers import squared_kernels
from tf_offrl.networks.gradients import with_gradient
from tf_offrl.networks.initializers import FAN_IN, Init


class Network(keras.Layer):
    """A Keras layer that creates all its weights in `__init__`."""

    def __init__(self) -> None:
        super().__init__(dtype="float32")  # See `core.updates.precision`.
        self.built = True

    def weight(self, name: str, value: Any, *, trainable: bool = True) -> keras.Variable:
        array = np.asarray(value, np.float32)
        return self.add_weight(
            array.shape, lambda shape, dtype: array, name=name, trainable=trainable
        )

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        if "training" in options or any(
            isinstance(x, keras.KerasTensor | np.ndarray) for x in inputs
        ):
            return super().__call__(*inputs, **options)
        # On plain tensors Keras's wrapper has nothing to do, and would double the time to trace.
        return self.call(*inputs, **options)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        given = {key: value for key, value in config.items() if key not in ("name", "trainable")}
        layer = cls(**given)
        layer.name, layer.trainable = config["name"], config["trainable"]
        return layer

    def config_with(self, **arguments: Any) -> dict[str, Any]:
        """For `get_config`. Weights are not part of a configuration, so neither is `rng`."""
        return {"name": self.name, "trainable": self.trainable, **arguments}

    def summary(self) -> None:
        rows = [(v.path, tuple(v.shape), int(np.prod(v.shape))) for v in self.weights]
        print(
            tabulate(
                [*rows, ("all", "", self.count_params())], ["weight", "shape", "size"], intfmt=","
            )
        )

    def kernel_norm(self) -> tf.Tensor:
        return squared_kernels(self.variables)


def or_unseeded(rng: np.random.Generator | None) -> np.random.Generator:
    """Like Keras's own layers, ours take a missing seed from Python's generator."""
    return rng or np.random.default_rng(random.getrandbits(64))


@keras.saving.register_keras_serializable("tf_offrl")
class Scalar(Network):
    """One trained number."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.number = self.weight("number", value)

    def call(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.number)

    def get_config(self) -> dict[str, Any]:
        return self.config_with(value=float(self.number.numpy()))

    def project(self, low: float, high: float) -> None:
        """Clipping after a step, unlike clipping in the loss, lets the value leave a bound."""
        self.number.value.assign(tf.clip_by_value(self(), low, high))


class RunningMean(Network):
    """A measured number that follows about the last hundred values that it was shown."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.number = self.weight("number", value, trainable=False)

    def call(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.number)

    def follow(self, value: tf.Tensor) -> None:
        """`value` must be the same on every replica."""
        self.number.value.assign(0.99 * self() + 0.01 * value)


@keras.saving.register_keras_serializable("tf_offrl")
class Dense(Network):
    def __init__(
        self, n_in: int, n_out: int, rng: np.random.Generator | None = None, init: Init = FAN_IN
    ) -> None:
        super().__init__()
        rng = or_unseeded(rng)
        self.kernel = self.weight("kernel", init.kernel(rng, (n_in, n_out)))
        self.bias = self.weight("bias", init.bias(rng, (n_in, n_out)))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return project(inputs, self.kernel, self.bias)

    def get_config(self) -> dict[str, Any]:
        return self.config_with(n_in=self.kernel.shape[0], n_out=self.kernel.shape[1])


def project(inputs: tf.Tensor, kernel: Any, bias: Any = None) -> tf.Tensor:
    """One matrix product over all the leading axes."""
    flat = inputs.shape.rank == 2
    rows = inputs if flat else tf.reshape(inputs, (-1, kernel.shape[0]))
    rows = precision.product(tf.matmul, rows, kernel)
    if bias is not None:
        rows = add_bias(rows, tf.convert_to_tensor(bias))
    return rows if flat else tf.reshape(rows, [*shape_of(inputs)[:-1], kernel.shape[1]])


def add_bias(rows: tf.Tensor, bias: tf.Tensor) -> tf.Tensor:
    """The bias's gradient is a sum down columns, which XLA on a CPU runs faster as a product."""
    n, total = rows.shape[0], tf.nn.bias_add(rows, bias)
    if n is None or n < 64 or devices.on_a_gpu():
        return total

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return upstream, tf.squeeze(tf.matmul(tf.constant(1.0, shape=[1, n]), upstream), 0)

    return with_gradient(total, [rows, bias], gradient)


@keras.saving.register_keras_serializable("tf_offrl")
class LayerNorm(Network):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.scale = self.weight("scale", np.ones(size))
        self.offset = self.weight("offset", np.zeros(size))
        self.epsilon = epsilon

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        scale, offset = map(tf.convert_to_tensor, (self.scale, self.offset))
        if devices.on_a_gpu():
            mean, variance = tf.nn.moments(inputs, -1, keepdims=True)
            return (inputs - mean) * tf.math.rsqrt(variance + self.epsilon) * scale + offset
        rows = tf.reshape(inputs, (-1, inputs.shape[-1]))
        return tf.reshape(_layer_norm(rows, scale, offset, self.epsilon), shape_of(inputs))

    def get_config(self) -> dict[str, Any]:
        return self.config_with(size=self.scale.shape[0], epsilon=self.epsilon)


def _layer_norm(rows: tf.Tensor, scale: tf.Tensor, offset: tf.Tensor, epsilon: float) -> tf.Tensor:
    """All its sums are matrix products, which XLA runs faster on a CPU."""
    size = rows.shape[1]
    averaging = tf.fill([size, 1], 1 / size)
    centred = rows - rows @ averaging
    inverse_std = tf.math.rsqrt(tf.square(centred) @ averaging + epsilon)
    unit = centred * inverse_std

    def gradient(upstream: tf.Tensor) -> tuple[tf.Tensor, ...]:
        along, weights = upstream * unit, scale[:, None] / size
        of_rows = inverse_std * (upstream * scale - upstream @ weights - unit * (along @ weights))
        ones = tf.transpose(tf.ones_like(inverse_std))
        return of_rows, (ones @ along)[0], (ones @ upstream)[0]

    return with_gradient(unit * scale + offset, [rows, scale, offset], gradient)
