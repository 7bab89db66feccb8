"""A policy as a SavedModel that TensorFlow alone can load."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import State
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.user_policy import UserPolicy

# From a batch for each part of the observation, to a batch of actions.
Reloaded = Callable[[Sequence[np.ndarray]], np.ndarray]


def input_names(task: Task) -> list[str]:
    """`observation`, or a name for each key, in the letters that TensorFlow allows."""
    names: list[str] = []
    for part in task.inputs:
        name = "".join(c if c.isascii() and c.isalnum() else "_" for c in part.name)
        name = name if name[:1].isalpha() else f"observation_{name}".rstrip("_")
        names.append(f"{name}_{len(names)}" if name.lower() in map(str.lower, names) else name)
    return names


def input_specs(task: Task) -> list[tf.TensorSpec]:
    named = zip(task.inputs, input_names(task), strict=True)
    return [tf.TensorSpec((None, *part.shape), tf.float32, name) for part, name in named]


def is_random(user_policy: UserPolicy) -> bool:
    def act(*parts: tf.Tensor) -> Any:
        return user_policy.step(
            parts, user_policy.policy.initial_state(tf.shape(parts[0])[0]), Key.at(0, 0)
        )

    traced = tf.function(act, autograph=False).get_concrete_function(*input_specs(user_policy.task))
    graph = traced.graph.as_graph_def()
    nodes = [
        *graph.node,
        *(node for function in graph.library.function for node in function.node_def),
    ]
    return any("Random" in node.op for node in nodes)


def save(user_policy: UserPolicy, path: Path) -> None:
    layout = user_policy.task.observations
    specs, names = input_specs(user_policy.task), input_names(user_policy.task)[: len(layout.parts)]
    is_nested = bool(layout.parts[0].path)
    state_specs = {
        name: tf.TensorSpec((None, *value.shape[1:]), value.dtype, f"state_{name}")
        for name, value in user_policy.policy.initial_state(1).items()
    }
    module = tf.Module()
    module.n_calls = tf.Variable(0, dtype=tf.int64, trainable=False)

    def step(
        observation: Any, state: State, seed: tf.Tensor, *extras: tf.Tensor
    ) -> tuple[tf.Tensor, State]:
        parts = [observation[name] for name in names] if is_nested else [observation]
        return user_policy.step([*parts, *extras], state, Key.at(seed[0], seed[1]))

    def flat_step(*inputs: Any) -> dict[str, tf.Tensor]:
        action, state = module.step(*inputs)
        return {"action": action, **{f"state_{name}": value for name, value in state.items()}}

    def flat_initial_state(n: tf.Tensor) -> dict[str, tf.Tensor]:
        return {f"state_{name}": value for name, value in module.initial_state(n).items()}

    def serve(*parts: tf.Tensor) -> dict[str, tf.Tensor]:
        count = module.n_calls.assign_add(1) - 1 if random else 0
        return {"action": user_policy.step(parts, {}, Key.at(0, count))[0]}

    observation_spec = dict(zip(names, specs, strict=False)) if is_nested else specs[0]
    step_specs = [
        observation_spec,
        state_specs,
        tf.TensorSpec([2], tf.int32, "seed"),
        *specs[len(names) :],
    ]
    count_specs = [tf.TensorSpec([], tf.int32, "n")]
    module.step = _traced(step, step_specs)
    module.initial_state = _traced(lambda n: user_policy.policy.initial_state(n), count_specs)
    signatures = {"step": _traced(flat_step, step_specs)}
    if state_specs:
        signatures["initial_state"] = _traced(flat_initial_state, count_specs)
    else:
        random = is_random(user_policy)
        module.act = signatures["serving_default"] = _traced(serve, specs)
    # Only the weights that acting reads are saved.
    read = {id(tensor) for tensor in module.step.get_concrete_function().captured_inputs}
    module.weights = [variable for variable in user_policy.variables if id(variable.handle) in read]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(path), signatures, options)


def reload(user_policy: UserPolicy, path: Path) -> list[Reloaded]:
    """Each way of calling the saved policy, with the seed (0, 0)."""
    loaded, layout = tf.saved_model.load(str(path)), user_policy.task.observations
    names, n = input_names(user_policy.task), len(layout.parts)

    def step(parts: Sequence[np.ndarray]) -> np.ndarray:
        observation = (
            dict(zip(names[:n], parts, strict=False)) if layout.parts[0].path else parts[0]
        )
        return loaded.step(observation, loaded.initial_state(len(parts[0])), [0, 0], *parts[n:])[
            0
        ].numpy()

    def serve(parts: Sequence[np.ndarray]) -> np.ndarray:
        inputs = {name: tf.constant(part) for name, part in zip(names, parts, strict=True)}
        return loaded.signatures["serving_default"](**inputs)["action"].numpy()

    return [step] if user_policy.stateful else [step, serve]


def _traced(function: Callable[..., Any], specs: list[Any]) -> Any:
    return tf.function(function, input_signature=specs, autograph=False)
