"""Gradient steps and target moves, the same on one device and on many."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tf_offrl.core import devices
from tf_offrl.core.agent import Metrics
from tf_offrl.core.devices import compiled

_TAKES_EPSILON = ("adam", "adamw", "adamax", "nadam", "rmsprop", "adagrad", "adadelta", "lamb")


class Optimizer:
    """A built Keras optimiser together with the only variables that it may move."""

    def __init__(
        self,
        name: str,
        networks: keras.Layer | Sequence[keras.Layer],
        learning_rate: Any,
        *,
        epsilon: float = 1e-8,
        weight_decay: float = 0.0,
        decay_steps: int = 0,
        decay_floor: float = 0.0,
        **options: Any,
    ) -> None:
        layers = [networks] if isinstance(networks, keras.Layer) else networks
        self.trained = [variable for layer in layers for variable in layer.trainable_variables]
        self.weight_decay = weight_decay
        if name in _TAKES_EPSILON:
            options["epsilon"] = epsilon
        if decay_steps:
            learning_rate = keras.optimizers.schedules.CosineDecay(
                learning_rate, decay_steps, decay_floor
            )
        optimizer_class = type(keras.optimizers.get(name))
        self.keras_optimizer = optimizer_class(learning_rate=learning_rate, **options)
        self.keras_optimizer.build(self.trained)

    def learning_rate(self) -> tf.Tensor:
        """The rate of the next step."""
        return tf.convert_to_tensor(self.keras_optimizer.learning_rate)

    def penalty(self) -> tf.Tensor:
        return self.weight_decay * squared_kernels(self.trained)


def squared_kernels(variables: Sequence[keras.Variable]) -> tf.Tensor:
    """The sum of the squared kernel entries, which leaves out biases."""
    kernels = [variable for variable in variables if variable.name == "kernel"]
    return tf.add_n([tf.reduce_sum(tf.square(kernel)) for kernel in kernels])


Gradients = list[tf.Tensor]


def minimize(optimizer: Optimizer, loss: Callable[[], tuple[tf.Tensor, Metrics]]) -> Metrics:
    """One step on `loss()`, which returns a mean over the batch and its diagnostics."""
    (found,), metrics = gradients([optimizer], loss)
    apply(optimizer, found)
    return metrics


def gradients(
    optimizers: Sequence[Optimizer], loss: Callable[[], tuple[tf.Tensor, Metrics]]
) -> tuple[list[Gradients], Metrics]:
    """The gradients of one loss for each optimiser's variables, ready for `apply`."""
    n_replicas = devices.n_replicas()
    groups = [[variable.value for variable in optimizer.trained] for optimizer in optimizers]

    def forward_and_backward() -> tuple[list[Gradients], Metrics]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(groups)
            value, metrics = loss()
            value += sum(optimizer.penalty() for optimizer in optimizers if optimizer.weight_decay)
            value /= n_replicas  # Keras sums the replicas' gradients.
        found = tape.gradient(value, groups)
        for optimizer, group in zip(optimizers, found, strict=True):
            for variable, gradient in zip(optimizer.trained, group, strict=True):
                if gradient is None:
                    raise ValueError(f"The loss does not depend on {variable.path}.")
        return found, metrics

    if getattr(tf.distribute.get_strategy(), "compile_gradients", False):
        # Replicas synchronise in the optimiser's step, which XLA cannot hold.
        return compiled(forward_and_backward)()
    return forward_and_backward()


def apply(optimizer: Optimizer, found: Gradients) -> None:
    optimizer.keras_optimizer.apply(found, optimizer.trained)


def blend(target: keras.Layer, source: keras.Layer, rate: float | tf.Tensor) -> None:
    """Moves `target` the share `rate` of the way to `source`. Rates 0 and 1 are exact."""
    for old, new in zip(target.variables, source.variables, strict=True):
        old.value.assign((1.0 - rate) * old + rate * new)


def every(period: int, step: tf.Tensor, rate: float) -> float | tf.Tensor:
    """A rate for `blend` that is 0 unless `period` divides `step`."""
    return rate if period == 1 else tf.where(step % period == 0, rate, 0.0)
