"""Gradient steps and target moves, the same on one device and on many."""

import contextvars
from collections.abc import Callable, Mapping, Sequence

import keras
import tensorflow as tf

from tf_offrl.base import scopes
from tf_offrl.base.errors import InputError
from tf_offrl.core import devices
from tf_offrl.core.agent import Metrics
from tf_offrl.core.updates.optimizers import Optimizer

Gradients = list[tf.Tensor]
Loss = Callable[[], tuple[tf.Tensor, Metrics]]

_ADDED_METRICS: contextvars.ContextVar[Metrics] = contextvars.ContextVar("added_metrics")


def add_metric(name: str, value: tf.Tensor) -> None:
    """Adds to the diagnostics of the loss that is being minimised, from code that it calls."""
    _ADDED_METRICS.get({})[name] = value


def minimize(optimizer: Optimizer, loss: Loss) -> Metrics:
    """One step on `loss()`, which returns a mean over the batch and its diagnostics."""
    (found,), metrics = gradients([optimizer], loss)
    apply(optimizer, found)
    return metrics


def minimize_together(losses: Mapping[Optimizer, Loss]) -> Metrics:
    """One step on each loss, with every gradient taken before anything moves."""
    found = {optimizer: gradients([optimizer], loss) for optimizer, loss in losses.items()}
    for optimizer, ((group,), _) in found.items():
        apply(optimizer, group)
    return {name: value for _, metrics in found.values() for name, value in metrics.items()}


def gradients(optimizers: Sequence[Optimizer], loss: Loss) -> tuple[list[Gradients], Metrics]:
    """This replica's share of one loss's gradients, for each optimiser, ready for `apply`."""
    if not all(isinstance(optimizer, Optimizer) for optimizer in optimizers):
        raise InputError("minimize needs an optimiser from settings.optimizer_for(name, network).")
    n_replicas = devices.n_replicas()
    groups = [[variable.value for variable in optimizer.trained] for optimizer in optimizers]

    def forward_and_backward() -> tuple[list[Gradients], Metrics]:
        added: Metrics = {}
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(groups)
            with scopes.holding(_ADDED_METRICS, added):
                value, metrics = loss()
            value += sum(penalty for optimizer in optimizers for penalty in optimizer.penalties())
            value /= n_replicas
        found = tape.gradient(value, groups)
        for optimizer, group in zip(optimizers, found, strict=True):
            for variable, gradient in zip(optimizer.trained, group, strict=True):
                if gradient is None:
                    raise ValueError(f"The loss does not depend on {variable.path}.")
        return [[tf.convert_to_tensor(one) for one in group] for group in found], metrics | added

    return devices.fused(forward_and_backward)


def apply(optimizer: Optimizer, found: Gradients) -> None:
    """Replicas add up their shares in one reduction, and then each takes the same step."""
    if devices.n_replicas() == 1:
        devices.fused(lambda: optimizer.keras_optimizer.apply(found, optimizer.trained))
        return
    share = devices.fused(lambda: tf.concat([tf.reshape(one, [-1]) for one in found], axis=0))
    total = devices.global_sum(share)

    def step() -> None:
        pieces = tf.split(total, [one.shape.num_elements() for one in found])
        summed = [tf.reshape(piece, one.shape) for piece, one in zip(pieces, found, strict=True)]
        optimizer.keras_optimizer.apply(summed, optimizer.trained)

    devices.fused(step)


def blend(target: keras.Layer, source: keras.Layer, rate: float | tf.Tensor) -> None:
    """Moves `target` the share `rate` of the way to `source`. Rates 0 and 1 are exact."""

    def move() -> None:
        kept, taken = tf.cast(1.0 - rate, tf.float32), tf.cast(rate, tf.float32)
        for old, new in zip(target.variables, source.variables, strict=True):
            if tf.as_dtype(old.dtype).is_floating:  # Dropout and GRU layers hold integer seeds.
                mixed = tf.cast(kept, old.dtype) * old.value + tf.cast(taken, old.dtype) * new.value
                old.value.assign(mixed, read_value=False)

    devices.fused(move)
