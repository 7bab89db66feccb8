"""Stable names for an agent's variables, taken from the attributes that hold them.

Keras's own names and order vary between processes and releases, so checkpoints cannot use them.
"""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.core.agent import Agent
from tf_offrl.core.updates.optimizers import Optimizer

# Marks what 1.0.0 left out of its checkpoints: plain Keras optimisers and tf.Modules.
_HELD = "/held/"


def named_variables(agent: Agent, *, optimizers: bool = True) -> dict[str, tf.Variable]:
    """Every variable that the agent's attributes reach, each once."""
    named, seen = {}, set()
    for name, value in parts_of(agent):
        if isinstance(value, Optimizer | keras.Optimizer):
            found = _slots(name, value) if optimizers else ()
        elif isinstance(value, keras.Variable | tf.Variable):
            found = [(name, value.value if isinstance(value, keras.Variable) else value)]
        else:
            continue
        for key, variable in found:
            if id(variable) not in seen:
                seen.add(id(variable))
                named[key] = variable
    return named


def parts_of(agent: Agent) -> Iterator[tuple[str, Any]]:
    """The layers, optimisers and variables that the agent holds, at any depth."""
    visited: set[int] = set()
    for attribute, value in vars(agent).items():
        yield from _walk(attribute, value, visited)


def assign_all(variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]) -> None:
    """Assigns every variable, or raises ValueError having assigned none."""
    unsaved = [name for name in variables if name not in values and _HELD in name]
    variables = {name: variable for name, variable in variables.items() if name not in unsaved}
    for name, variable in variables.items():
        if name not in values:
            raise ValueError(f"it lacks {name}")
        if tuple(variable.shape) != values[name].shape:
            raise ValueError(f"its {name} has shape {values[name].shape}, not {variable.shape}")
    for owner in dict.fromkeys(name.partition(_HELD)[0] for name in unsaved):
        console.warn(f"The checkpoint does not hold {owner}, which keeps its starting values.")
    for name, variable in variables.items():
        variable.assign(values[name])


def _walk(name: str, value: Any, visited: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in visited:
        return
    if isinstance(value, keras.Variable | tf.Variable | Optimizer | keras.Optimizer):
        yield name, value
    elif isinstance(value, keras.Layer):
        visited.add(id(value))
        yield name, value
        for attribute, child in vars(value).items():
            if not attribute.startswith("_"):
                yield from _walk(f"{name}/{attribute}", child, visited)
        # Stock Keras layers keep their variables under private attributes.
        for position, variable in enumerate(value.variables):
            yield f"{name}/{position}", variable
    elif isinstance(value, tf.Module):
        visited.add(id(value))
        for attribute, child in sorted(vars(value).items()):
            if not attribute.startswith("_self_"):  # TensorFlow's own bookkeeping.
                yield from _walk(f"{name}{_HELD}{attribute}", child, visited)
    elif isinstance(value, list | tuple):
        for position, child in enumerate(value):
            yield from _walk(f"{name}/{position}", child, visited)
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _walk(f"{name}/{key}", child, visited)


def _slots(name: str, optimizer: Any) -> Any:
    prefix = f"{name}/" if isinstance(optimizer, Optimizer) else f"{name}{_HELD}"
    # Keras releases order the slots differently, so number each kind separately.
    counts: collections.Counter[str] = collections.Counter()
    for variable in getattr(optimizer, "keras_optimizer", optimizer).variables:
        kind = variable.name.rsplit("_", 1)[-1]
        if kind != "rate":  # The learning rate is a setting, not state.
            yield f"{prefix}{kind}/{counts[kind]}", variable.value
            counts[kind] += 1
