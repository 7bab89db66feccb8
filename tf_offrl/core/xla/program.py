"""Calling a compiled function directly, under the name that all its equals share."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import ops

from tf_offrl.core.xla import canonical, disk_cache


def as_tensor(array: Any) -> tf.Tensor:
    """`tf.convert_to_tensor`, without the checks that take most of its time."""
    if not isinstance(array, np.ndarray):
        return array if isinstance(array, ops.EagerTensor) else tf.convert_to_tensor(array)
    # It would share an aligned array's memory, and a policy's state may keep the tensor.
    return ops.EagerTensor(array.copy(), context.context().device_name)


class Program:
    """Runs a concrete function on a flat list of tensors, and gives a flat list.

    That skips the matching of arguments to a signature, which takes as long as a small network.
    XLA never frees a compilation, so sharing them also keeps a long-lived process from growing.
    """

    def __init__(self, traced: Any) -> None:
        self._traced, self._captured = traced, traced.captured_inputs
        self._n_outputs, self._runtime = len(traced.outputs), context.context()
        self._name: str | None = None
        self._last_inputs: list[tf.Tensor] = []
        attributes = traced.function_def.attr
        self._is_shared = "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b

    def __call__(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        if self._name:
            return self._execute(self._name, inputs)
        if self._is_shared:
            try:
                return self._call_first(inputs)
            except tf.errors.OpError:
                self._is_shared = False  # The original's error names the line that is at fault.
        return tf.nest.flatten(self._traced._call_flat(list(inputs), self._captured))

    def _call_first(self, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        shapes = sorted(str(variable.shape) for variable in self._traced.variables)
        salt = f"{disk_cache.circumstances()} {self._runtime.device_name} {shapes}"
        name, numbers = canonical.register(self._traced.name.decode(), salt)
        self._last_inputs = [*self._captured, tf.constant(numbers or [0.0], tf.float32)]
        with disk_cache.serving(name):
            outputs = self._execute(name, inputs)
        self._name = name
        return outputs

    def _execute(self, name: str, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        given = [*inputs, *self._last_inputs]
        return execute.quick_execute(name, self._n_outputs, given, None, self._runtime)
