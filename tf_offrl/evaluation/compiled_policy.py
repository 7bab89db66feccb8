"""Calling a policy with NumPy arrays."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.acting import Actor
from tf_offrl.core.agent import State
from tf_offrl.core.compiling import compiled
from tf_offrl.core.random import Key
from tf_offrl.envs.stepping import Act


class CompiledPolicy:
    """Compiles once for each batch size. Parameters are inputs, so a sweep does not retrace."""

    def __init__(self, actor: Actor, *, jit_compile: bool = True) -> None:
        self.actor = actor
        self._jit_compile = jit_compile
        self._by_batch_size: dict[int, Any] = {}

    def initial_state(self, n: int) -> list[tf.Tensor]:
        return tf.nest.flatten(self.actor.policy.initial_state(n))

    def step(
        self,
        parts: Sequence[np.ndarray],
        state: Sequence[tf.Tensor],
        seed: tuple[int, int],
        parameters: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, list[tf.Tensor]]:
        """`seed` is a pair that should differ at each step."""
        chosen = self.actor.parameters if parameters is None else parameters
        # One small input in place of several: each argument costs as much as a small network.
        numbers = np.array([*seed, *(chosen[name] for name in self.actor.parameters)], np.float64)
        inputs = [tf.constant(numbers), *map(tf.constant, parts), *state]
        n = len(parts[0])
        if n not in self._by_batch_size:
            self._by_batch_size[n] = self._compile(inputs, len(parts))
        action, *state = self._by_batch_size[n](inputs)
        return action.numpy(), state

    def start(self, seed: int, parameters: Mapping[str, float] | None = None) -> Act:
        """Acts through one batch of episodes."""
        state: list[tf.Tensor] = []

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            if step == 0:
                state[:] = self.initial_state(len(parts[0]))
            action, state[:] = self.step(parts, state, (seed, step), parameters)
            return action

        return act

    def explain(
        self, parts: Sequence[np.ndarray], state: Sequence[tf.Tensor], seed: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        explain = tf.function(
            lambda: self.actor.explain(parts, self._nested(state), Key.at(*np.array(seed))),
            autograph=False,
        )
        return {name: value.numpy() for name, value in explain().items()}

    def _nested(self, state: Sequence[tf.Tensor]) -> State:
        return tf.nest.pack_sequence_as(self.actor.policy.initial_state(1), list(state))

    def _compile(self, inputs: list[tf.Tensor], n_parts: int) -> Any:
        def step(numbers: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
            parameters = {name: numbers[2 + i] for i, name in enumerate(self.actor.parameters)}
            key, state = Key.at(numbers[0], numbers[1]), self._nested(tensors[n_parts:])
            action, state = self.actor.step(tensors[:n_parts], state, key, parameters)
            return [action, *tf.nest.flatten(state)]

        if tf.config.functions_run_eagerly():
            return lambda tensors: step(*tensors)
        function = compiled(step, jit_compile=self._jit_compile)
        concrete = function.get_concrete_function(*map(tf.TensorSpec.from_tensor, inputs))
        # The public call matches its arguments to a signature, which takes as long as the network.
        return functools.partial(concrete._call_flat, captured_inputs=concrete.captured_inputs)
