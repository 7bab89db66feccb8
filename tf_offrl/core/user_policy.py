"""An agent's policy in the user's units, for evaluation and export alike."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core import units
from tf_offrl.core.agent import Agent, State
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.variables import named_variables

_LABEL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*")


class UserPolicy:
    """One policy, with values for its parameters. `label` is text such as `guided(scale=3)`."""

    def __init__(self, agent: Agent, task: Task, label: str | None = None) -> None:
        policies = agent.policies()
        self.name, given = _parse(next(iter(policies)) if label is None else label, policies)
        self.task = task
        self.policy = policies[self.name]
        self.parameters = {**self.policy.parameters, **given}
        if self.policy.check_parameters:
            self.policy.check_parameters(**self.parameters)
        self.label = _format(self.name, self.parameters)
        self.variables = list(named_variables(agent, optimizers=False).values())

    @property
    def stateful(self) -> bool:
        return bool(self.policy.initial_state(1))

    def step(
        self,
        parts: Sequence[tf.Tensor],
        state: State,
        key: Key,
        parameters: Mapping[str, Any] | None = None,
    ) -> tuple[tf.Tensor, State]:
        """Acts on one float32 batch per part of the observation."""
        flat = units.flatten_observation(self.task.observations, parts)
        return self.step_flat(flat, state, key, parameters)

    def step_flat(
        self, flat: tf.Tensor, state: State, key: Key, parameters: Mapping[str, Any] | None = None
    ) -> tuple[tf.Tensor, State]:
        """Acts on observations as a dataset stores them."""
        seen = units.observation_to_agent(self.task, flat)
        action, state = self.policy.act(seen, state, key, **self._tensors(parameters))
        return units.action_to_user(self.task.actions, action), state

    def explain(self, parts: Sequence[tf.Tensor], state: State, key: Key) -> dict[str, tf.Tensor]:
        if self.policy.explain is None:
            raise InputError(f"The policy {self.label} has nothing to explain its actions with.")
        flat = units.flatten_observation(self.task.observations, parts)
        seen = units.observation_to_agent(self.task, flat)
        return self.policy.explain(seen, state, key, **self._tensors(None))

    def _tensors(self, parameters: Mapping[str, Any] | None) -> dict[str, tf.Tensor]:
        chosen = self.parameters if parameters is None else parameters
        return {name: tf.cast(value, tf.float32) for name, value in chosen.items()}


def evaluated_labels(agent: Agent) -> list[str]:
    """The policies that training evaluates, the default first."""
    labels = [
        _format(name, {**policy.parameters, **overrides})
        for name, policy in agent.policies().items()
        for overrides in policy.evaluated
    ]
    return list(dict.fromkeys(labels))


def _format(name: str, parameters: Mapping[str, float]) -> str:
    if not parameters:
        return name
    return f"{name}({', '.join(f'{key}={value:.12g}' for key, value in parameters.items())})"


def _parse(label: str, policies: Mapping[str, Any]) -> tuple[str, dict[str, float]]:
    match = _LABEL.fullmatch(label)
    if not match:
        raise InputError(f"Cannot read the policy {label!r}. Write NAME or NAME(parameter=3).")
    name, arguments = match.groups()
    if name not in policies:
        raise InputError(f"This agent has no policy {name!r}. {suggestion(name, policies)}")
    known = list(policies[name].parameters)
    given = {}
    for position, argument in enumerate(filter(str.strip, (arguments or "").split(","))):
        key, _, text = (piece.strip() for piece in argument.rpartition("="))
        key = key or (known[position] if position < len(known) else text)
        if key not in known:
            hint = suggestion(key, known) if known else "It takes none."
            raise InputError(f"The policy {name} has no parameter {key!r}. {hint}")
        try:
            given[key] = float(text)
        except ValueError:
            given[key] = math.nan
        if not math.isfinite(given[key]):
            raise InputError(f"In the policy {label!r}, {text!r} is not a finite number.")
    return name, given
