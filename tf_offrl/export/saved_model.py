"""A policy as a SavedModel that TensorFlow alone can load."""

import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import State
from tf_offrl.core.layouts import Part
from tf_offrl.core.random import Key
from tf_offrl.export.checking import Reloaded
from tf_offrl.export.guards import Guarded, require_shape
from tf_offrl.export.portable import NEXT_STATE, STATE, Packing
from tf_offrl.export.signatures import Inputs, name_inputs, operations


def save(guarded: Guarded, path: Path) -> Inputs:
    packing = Packing(guarded)
    carried = [Part((STATE,), (packing.size,))] if packing.size else []
    inputs = name_inputs([*guarded.inputs, *carried])
    served = [tf.TensorSpec((None, *p.shape), tf.float32, name) for name, p in inputs.items()]
    specs = served[: len(guarded.inputs)]
    layout = guarded.task.observations
    names, is_nested = list(inputs)[: len(layout.parts)], bool(layout.parts[0].path)
    state_specs = {
        name: tf.TensorSpec((None, *value.shape[1:]), value.dtype, f"state_{name}")
        for name, value in guarded.initial_state(1).items()
    }
    module = tf.Module()
    module.n_calls = tf.Variable(0, dtype=tf.int64, trainable=False)

    def whole_step(parts: list[tf.Tensor], state: State, seed: tf.Tensor, sound: tf.Tensor) -> Any:
        state = {name: require_shape(x, x.shape[1:], parts[0]) for name, x in state.items()}
        return guarded.step(parts, state, Key.at(seed[0], seed[1]), sound)

    def named_step(observation: Any, state: State, seed: tf.Tensor, *extras: tf.Tensor) -> Any:
        parts = [observation[name] for name in names] if is_nested else [observation]
        outputs, state = traced(
            [*parts, *extras], state, tf.cast(seed, tf.int64), tf.constant([True])
        )
        return outputs | {f"state_{name}": value for name, value in state.items()}

    def step(*given: Any) -> tuple[tf.Tensor, State]:
        outputs = named_step(*given)
        return outputs["action"], {name: outputs[f"state_{name}"] for name in state_specs}

    def named_initial_state(n: tf.Tensor) -> dict[str, tf.Tensor]:
        return {f"state_{name}": value for name, value in module.initial_state(n).items()}

    def serve(*parts: tf.Tensor) -> dict[str, tf.Tensor]:
        count = module.n_calls.assign_add(1) - 1 if is_random else tf.constant(0, tf.int64)
        seed = tf.stack([tf.zeros_like(count), count])
        if not carried:
            return traced(list(parts), {}, seed, tf.constant([True]))[0]
        # Every input has the batch first, as a request to TensorFlow Serving needs.
        state, sound = packing.unpack(parts[-1], parts[0])
        outputs, state = traced(list(parts[:-1]), state, seed, sound)
        return outputs | {NEXT_STATE: packing.pack(state)}

    further = tf.TensorSpec([2], tf.int64), tf.TensorSpec([None], tf.bool)
    traced = _traced(whole_step, [specs, state_specs, *further])
    is_random = any("Random" in node.op for node in operations(traced))
    step_specs = [
        dict(zip(names, specs, strict=False)) if is_nested else specs[0],
        state_specs,
        tf.TensorSpec([2], tf.int32, "seed"),
        *specs[len(names) :],
    ]
    count_specs = [tf.TensorSpec([], tf.int32, "n")]
    module.step = _function(step, step_specs)
    module.initial_state = _function(lambda n: guarded.initial_state(n), count_specs)
    module.act = _function(serve, served)
    signatures = {
        "serving_default": module.act.get_concrete_function(),
        "step": _traced(named_step, step_specs),
    }
    if state_specs:
        signatures["initial_state"] = _traced(named_initial_state, count_specs)
    write(module, guarded, signatures, path)
    return inputs


def write(module: tf.Module, guarded: Guarded, signatures: dict[str, Any], path: Path) -> None:
    """Only the weights that acting reads are saved."""
    read = {id(tensor) for function in signatures.values() for tensor in function.captured_inputs}
    module.weights = [v for v in guarded.user_policy.variables if id(v.handle) in read]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures, options)


def reload(guarded: Guarded, path: Path, inputs: Inputs) -> Reloaded:
    signatures, steps = (loaded := tf.saved_model.load(str(path))).signatures, itertools.count()
    state: State = {}
    served: dict[str, Any] = {}

    def named(parts: Sequence[np.ndarray]) -> dict[str, tf.Tensor]:
        return {name: tf.constant(part) for name, part in zip(inputs, parts, strict=False)}

    def step(parts: Sequence[np.ndarray], noise: np.ndarray) -> Any:
        if (index := next(steps)) == 0:
            state.update({f"state_{k}": v for k, v in loaded.initial_state(len(noise)).items()})
        found = signatures["step"](**named(parts), **state, seed=tf.constant([0, index]))
        state.update({name: value for name, value in found.items() if name not in guarded.outputs})
        return found

    def serve(parts: Sequence[np.ndarray], noise: np.ndarray) -> Any:
        if guarded.user_policy.stateful:
            first = np.zeros((len(noise), list(inputs.values())[-1].size), np.float32)
            parts = [*parts, served.get(NEXT_STATE, first)]
        served.update(signatures["serving_default"](**named(parts)))
        return served

    return Reloaded([step, serve])


def _function(function: Callable[..., Any], specs: list[Any]) -> Any:
    return tf.function(function, input_signature=specs, autograph=False)


def _traced(function: Callable[..., Any], specs: list[Any]) -> Any:
    return _function(function, specs).get_concrete_function()
