"""Multilayer perceptrons."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import FAN_IN, Init
from tf_offrl.networks.layers import Dense, LayerNorm, Network, or_unseeded, project


@keras.saving.register_keras_serializable("tf_offrl")
def tanh_gelu(x: tf.Tensor) -> tf.Tensor:
    """GELU in the tanh form that JAX uses unasked, where Keras uses the exact one."""
    return 0.5 * x * (1 + tf.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))


@keras.saving.register_keras_serializable("tf_offrl")
class MLP(Network):
    """Hidden blocks of dense, activation and optional layer norm, then a linear output."""

    def __init__(
        self,
        n_in: int,
        hidden: Sequence[int],
        n_out: int,
        rng: np.random.Generator | None = None,
        init: Init = FAN_IN,
        *,
        last_init: Init | None = None,
        activation: str | Callable[[tf.Tensor], tf.Tensor] = "relu",
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        sizes, rng = [n_in, *hidden], or_unseeded(rng)
        self.hidden = [Dense(a, b, rng, init) for a, b in itertools.pairwise(sizes)]
        self.norms = [LayerNorm(size, 1e-6) for size in hidden if layer_norm]
        self.last = Dense(sizes[-1], n_out, rng, last_init or init)
        self.activation = keras.activations.get(activation)

    def get_config(self) -> dict[str, Any]:
        n_in, *hidden = (layer.kernel.shape[0] for layer in (*self.hidden, self.last))
        return self.config_with(
            n_in=n_in,
            hidden=hidden,
            n_out=self.last.kernel.shape[1],
            activation=keras.activations.serialize(self.activation),
            layer_norm=bool(self.norms),
        )

    def call(self, inputs: tf.Tensor, dropout: float = 0.0, key: Key | None = None) -> tf.Tensor:
        return self._after_first(self._first()(inputs), dropout, key)

    def call_beside(self, features: tf.Tensor, other: tf.Tensor, **options: Any) -> tf.Tensor:
        """The MLP on `beside(features, other)`. Many features are multiplied once for all n."""
        if not is_worth_sharing(features, other):
            return MLP.call(self, beside(features, other), **options)
        kernel, size = tf.convert_to_tensor(self._first().kernel), features.shape[-1]
        once = project(features, kernel[:size], self._first().bias)
        return self._after_first(project(other, kernel[size:]) + once[:, None], **options)

    def call_shared(self, each: tf.Tensor, shared: tf.Tensor) -> tf.Tensor:
        """The MLP on [each, shared], where `shared` serves all n rows of [batch, n, size].

        Its part of the first layer is computed once.
        """
        kernel, split = tf.convert_to_tensor(self._first().kernel), each.shape[-1]
        once = project(shared, kernel[split:], self._first().bias)
        return self._after_first(project(each, kernel[:split]) + once[:, None])

    def _first(self) -> Dense:
        return self.hidden[0] if self.hidden else self.last

    def _after_first(
        self, values: tf.Tensor, dropout: float = 0.0, key: Key | None = None
    ) -> tf.Tensor:
        for depth, following in enumerate([*self.hidden, self.last][1:]):
            values = self.activation(values)
            if self.norms:
                values = self.norms[depth](values)
            if dropout and key is not None:
                kept = key.split(len(self.hidden))[depth].uniform(shape_of(values)) >= dropout
                values = tf.where(kept, values / (1 - dropout), 0.0)
            values = following(values)
        return values


class ObservationMLP(MLP):
    """An MLP on the encoded observation and, if `n_other` is given, a vector beside it."""

    def __init__(
        self,
        settings: AgentSettings,
        task: Task,
        hidden: Sequence[int],
        n_out: int,
        rng: np.random.Generator,
        init: Init = FAN_IN,
        *,
        n_other: int = 0,
        **options: Any,
    ) -> None:
        encoder = make_encoder(settings, task, rng)
        super().__init__(encoder.size + n_other, hidden, n_out, rng, init, **options)
        self.encoder = encoder

    def call(  # type: ignore[override]
        self, observation: tf.Tensor, other: tf.Tensor | None = None, **options: Any
    ) -> tf.Tensor:
        features = self.encoder(observation)
        if other is None:
            return super().call(features, **options)
        return self.call_beside(features, other, **options)


def beside(observation: tf.Tensor, other: tf.Tensor) -> tf.Tensor:
    """Joins [batch, size] to [batch, size] or, repeating it, to [batch, n, size]."""
    if other.shape.rank == 3:
        observation = tf.tile(observation[:, None], [1, shape_of(other)[1], 1])
    return tf.concat([observation, other], axis=-1)


def is_worth_sharing(features: tf.Tensor, other: tf.Tensor) -> bool:
    """With few features, summing the gradient over n costs all that sharing them saves."""
    return other.shape.rank == 3 and features.shape[-1] >= 64


def with_target(build: Callable[[], Any]) -> tuple[Any, Any]:
    """A network, and a second that starts as its exact copy."""
    online, target = build(), build()
    for copy, original in zip(target.variables, online.variables, strict=True):
        copy.assign(original)
    return online, target
