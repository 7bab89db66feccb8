"""Dense layers and multilayer perceptrons, built at once from known sizes."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.core.optimize import squared_kernels
from tf_offrl.core.random import Key, shape_of
from tf_offrl.networks.initializers import FAN_IN, Init
from tf_offrl.networks.layer_norm import layer_norm


class Network(keras.Layer):
    """A Keras layer that creates all its weights in `__init__`."""

    def __init__(self) -> None:
        super().__init__()
        self.built = True

    def weight(self, name: str, value: Any, *, trainable: bool = True) -> keras.Variable:
        array = np.asarray(value, np.float32)
        return self.add_weight(
            array.shape, lambda shape, dtype: array, name=name, trainable=trainable
        )

    def __call__(self, *inputs: Any, **options: Any) -> Any:
        # Keras's own wrapper handles masks, casts and late building, none of which apply, and
        # it would double the time spent tracing.
        return self.call(*inputs, **options)

    def kernel_norm(self) -> tf.Tensor:
        return squared_kernels(self.variables)


class Scalar(Network):
    """One trained number."""

    def __init__(self, value: float) -> None:
        super().__init__()
        self.number = self.weight("number", value)

    def call(self) -> tf.Tensor:
        return tf.convert_to_tensor(self.number)

    def project(self, low: float, high: float) -> None:
        """Clipping after a step, unlike clipping in the loss, lets the value leave a bound."""
        self.number.value.assign(tf.clip_by_value(self(), low, high))


class Dense(Network):
    def __init__(
        self, n_in: int, n_out: int, rng: np.random.Generator, init: Init = FAN_IN
    ) -> None:
        super().__init__()
        self.kernel = self.weight("kernel", init.kernel(rng, (n_in, n_out)))
        self.bias = self.weight("bias", init.bias(rng, (n_in, n_out)))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return project(inputs, self.kernel, self.bias)


def project(inputs: tf.Tensor, kernel: Any, bias: Any = None) -> tf.Tensor:
    """One matrix product over all the leading axes."""
    flat = inputs.shape.rank == 2
    rows = tf.matmul(inputs if flat else tf.reshape(inputs, (-1, kernel.shape[0])), kernel)
    if bias is not None:
        rows += repeat_row(tf.convert_to_tensor(bias), rows.shape[0])
    return rows if flat else tf.reshape(rows, [*shape_of(inputs)[:-1], kernel.shape[1]])


def repeat_row(row: tf.Tensor, n: int | None) -> tf.Tensor:
    """`row`, to combine with each of n rows.

    The gradient of a broadcast is a sum down columns, which XLA runs slowly on a CPU. The gradient
    of this product is another product, while the product itself compiles to the broadcast.
    """
    return row if n is None or n < 64 else tf.matmul(tf.ones([n, 1]), row[None])


class LayerNorm(Network):
    def __init__(self, size: int, epsilon: float) -> None:
        super().__init__()
        self.scale, self.offset = (
            self.weight("scale", np.ones(size)),
            self.weight("offset", np.zeros(size)),
        )
        self.epsilon = epsilon

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        rows = tf.reshape(inputs, (-1, inputs.shape[-1]))
        scale, offset = map(tf.convert_to_tensor, (self.scale, self.offset))
        return tf.reshape(layer_norm(rows, scale, offset, self.epsilon), shape_of(inputs))


class MLP(Network):
    """Hidden blocks of dense, activation and optional layer norm, then a linear output."""

    def __init__(
        self,
        n_in: int,
        hidden: Sequence[int],
        n_out: int,
        rng: np.random.Generator,
        init: Init = FAN_IN,
        *,
        last_init: Init | None = None,
        activation: Callable[[tf.Tensor], tf.Tensor] = tf.nn.relu,
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        sizes = [n_in, *hidden]
        self.hidden = [Dense(a, b, rng, init) for a, b in itertools.pairwise(sizes)]
        self.norms = [LayerNorm(size, 1e-6) for size in hidden if layer_norm]
        self.last = Dense(sizes[-1], n_out, rng, last_init or init)
        self.activation = activation

    def call(self, inputs: tf.Tensor, dropout: float = 0.0, key: Key | None = None) -> tf.Tensor:
        for depth, layer in enumerate(self.hidden):
            inputs = self.activation(layer(inputs))
            if self.norms:
                inputs = self.norms[depth](inputs)
            if dropout and key is not None:
                kept = key.split(len(self.hidden))[depth].uniform(shape_of(inputs)) >= dropout
                inputs = tf.where(kept, inputs / (1 - dropout), 0.0)
        return self.last(inputs)

    def call_shared(self, each: tf.Tensor, shared: tf.Tensor) -> tf.Tensor:
        """The MLP on [each, shared], where `shared` serves all n rows of [batch, n, size].

        Its part of the first layer is computed once. There is no layer norm on this path.
        """
        first, *rest = self.hidden
        kernel, split = tf.convert_to_tensor(first.kernel), each.shape[-1]
        once = tf.matmul(shared, kernel[split:]) + first.bias
        hidden = self.activation(project(each, kernel[:split]) + once[:, None])
        for layer in rest:
            hidden = self.activation(layer(hidden))
        return self.last(hidden)


def beside(observation: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Joins [batch, size] to [batch, size] or, repeating it, to [batch, n, size]."""
    if other.shape.rank == 3:
        observation = tf.tile(observation[:, None], [1, shape_of(other)[1], 1])
    return tf.concat([observation, other], axis=-1)


def with_target(build: Callable[[], Any]) -> tuple[Any, Any]:
    """A network, and a second that starts as its exact copy."""
    online, target = build(), build()
    for copy, original in zip(target.variables, online.variables, strict=True):
        copy.assign(original)
    return online, target
