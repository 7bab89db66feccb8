"""Stable names for an agent's variables, taken from the attributes that hold them."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Agent
from tf_offrl.core.optimize import Optimizer


def named_variables(agent: Agent, *, optimizers: bool = True) -> dict[str, tf.Variable]:
    """Every variable that the agent's attributes reach, each once."""
    named, seen = {}, set()
    for attribute, value in vars(agent).items():
        for name, variable in _walk(attribute, value, optimizers):
            if id(variable) not in seen:
                seen.add(id(variable))
                named[name] = variable
    return named


def assign_all(variables: Mapping[str, tf.Variable], values: Mapping[str, np.ndarray]) -> None:
    """Assigns every variable, or raises ValueError having assigned none."""
    for name, variable in variables.items():
        if name not in values:
            raise ValueError(f"it lacks {name}")
        if tuple(variable.shape) != values[name].shape:
            raise ValueError(f"its {name} has shape {values[name].shape}, not {variable.shape}")
    for name, variable in variables.items():
        variable.assign(values[name])


def _walk(name: str, value: Any, optimizers: bool) -> Iterator[tuple[str, tf.Variable]]:
    if isinstance(value, keras.Variable):
        yield name, value.value
    elif isinstance(value, tf.Variable):
        yield name, value
    elif isinstance(value, Optimizer):
        if optimizers:
            yield from _slots(name, value.keras_optimizer)
    elif isinstance(value, keras.Layer):
        for attribute, child in vars(value).items():
            if not attribute.startswith("_"):
                yield from _walk(f"{name}/{attribute}", child, optimizers)
        # Stock Keras layers keep their variables under private attributes.
        for position, variable in enumerate(value.variables):
            yield f"{name}/{position}", variable.value
    elif isinstance(value, list | tuple):
        for position, child in enumerate(value):
            yield from _walk(f"{name}/{position}", child, optimizers)
    elif isinstance(value, Mapping):
        for key, child in value.items():
            yield from _walk(f"{name}/{key}", child, optimizers)


def _slots(name: str, optimizer: keras.Optimizer) -> Iterator[tuple[str, tf.Variable]]:
    # Keras releases order the slots differently, so number each kind separately.
    counts: collections.Counter[str] = collections.Counter()
    for variable in optimizer.variables:
        kind = variable.name.rsplit("_", 1)[-1]
        if kind != "rate":  # The learning rate is a setting, not state.
            yield f"{name}/{kind}/{counts[kind]}", variable.value
            counts[kind] += 1
