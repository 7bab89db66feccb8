"""An agent's policy in the user's units, for evaluation and export alike."""

import copy
import dataclasses
import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core import units
from tf_offrl.core.agent import Agent, Policy, State
from tf_offrl.core.batches import TransitionRequest, WindowRequest
from tf_offrl.core.building import RunOptions
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, GOAL, Task
from tf_offrl.core.updates.variables import named_variables

_LABEL = re.compile(r"\s*(\w+)\s*(?:\((.*)\))?\s*")


class UserPolicy:
    """One policy, with values for its parameters. `label` is text such as `guided(scale=3)`.

    A label may also change the policy's acting settings. Policies with one `graph` differ only in
    their parameters, so they can share a compilation.
    """

    def __init__(self, agent: Agent, task: Task, label: str | None = None) -> None:
        policies = ordered_policies(agent)
        self.name, given = _parse(next(iter(policies)) if label is None else label, policies)
        names = policies[self.name].acting_settings
        changes = {name: given.pop(name) for name in names if name in given}
        if changes:
            policies = ordered_policies(_with_settings(agent, changes))
        self.graph = _format(self.name, changes)
        self.task, self.history = task, RunOptions.of(agent).history
        self.on_stacks = policies[self.name]  # It takes what `history.join` gives.
        self.policy = self.history.remembering(self.on_stacks, task)
        self.parameters = {**self.policy.parameters, **given}
        if self.policy.check_parameters:
            self.policy.check_parameters(**self.parameters)
        self.label = _format(self.name, self.parameters | changes)
        self.variables = list(named_variables(agent, optimizers=False).values())
        self._agent = agent
        self._with_density = [name for name, policy in policies.items() if policy.distribution]

    @property
    def stateful(self) -> bool:
        return bool(self.policy.initial_state(1))

    @property
    def memory(self) -> float:
        """For how many later steps an observation may still sway the action.

        A policy's own state, such as a plan or a context, is taken to reach as far as the longest
        run of steps that the agent trains on. With no such run, it lasts the whole episode.
        """
        if not self.on_stacks.initial_state(1):
            return self.history.frames - 1
        span = max(_span(phase.request) for phase in self._agent.phases())
        return self.history.frames - 1 + (span - 1 if span > 1 else math.inf)

    def step(
        self,
        parts: Sequence[tf.Tensor],
        state: State,
        key: Key,
        parameters: Mapping[str, Any] | None = None,
    ) -> tuple[tf.Tensor, State]:
        """Acts on one float32 batch for each of the task's inputs."""
        action, state = self.act(parts, state, key, parameters)
        return units.action_to_user(self.task.actions, action), state

    def act(
        self,
        parts: Sequence[tf.Tensor],
        state: State,
        key: Key,
        parameters: Mapping[str, Any] | None = None,
    ) -> tuple[tf.Tensor, State]:
        """`step`, with the action left in the agent's units."""
        return self._call(self.policy.act, parts, state, key, parameters)

    def explain(self, parts: Sequence[tf.Tensor], state: State, key: Key) -> dict[str, tf.Tensor]:
        if self.policy.explain is None:
            raise InputError(f"The policy {self.label} has nothing to explain its actions with.")
        return self._call(self.policy.explain, parts, state, key)

    def distribution(self, parts: Sequence[tf.Tensor], state: State, key: Key) -> Any:
        """A TFP distribution in the agent's units, which `ops.densities` takes to the user's."""
        if self.task.actions.levels:
            raise InputError(f"The policy {self.label} has no density, as its actions are mixed.")
        if self.policy.distribution is None:
            others = ", ".join(self._with_density) or "none"
            raise InputError(f"The policy {self.label} has no density. Those that have: {others}.")
        return self._call(self.policy.distribution, parts, state, key)

    def arguments(
        self,
        mask: tf.Tensor | None = None,
        parameters: Mapping[str, Any] | None = None,
        **extras: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        """The keyword arguments of the agent's policy. `extras` are in the user's units."""
        chosen = self.parameters if parameters is None else parameters
        given = {name: tf.cast(value, tf.float32) for name, value in chosen.items()} | extras
        if self.task.goal_columns:
            if GOAL not in extras:
                raise InputError(f"The policy {self.label} needs a goal, and there is none here.")
            given[GOAL] = units.goal_to_agent(self.task, extras[GOAL])
        return given | ({ACTION_MASK: tf.cast(mask, tf.bool)} if self.task.masked else {})

    def _call(
        self,
        function: Callable[..., Any],
        parts: Sequence[tf.Tensor],
        state: State,
        key: Key,
        parameters: Mapping[str, Any] | None = None,
    ) -> Any:
        task, n_parts = self.task, len(self.task.observations.parts)
        names = [part.name for part in task.extra_inputs]
        if len(parts) != len(task.inputs):
            raise InputError(f"The policy needs {' and '.join(names)}, and there is none here.")
        extras = {k: tf.cast(v, tf.float32) for k, v in zip(names, parts[n_parts:], strict=True)}
        flat = units.flatten_observation(task.observations, parts[:n_parts])
        if task.desired_goal:
            extras[GOAL] = flat[:, task.desired_goal]
        given = self.arguments(extras.pop(ACTION_MASK, None), parameters, **extras)
        return function(units.observation_to_agent(task, flat), state, key, **given)


def ordered_policies(agent: Agent) -> dict[str, Policy]:
    """The agent's policies with the default first, which is always evaluated."""
    policies, name = agent.policies(), RunOptions.of(agent).default_policy
    if name is None:
        return policies
    default = policies.pop(name)
    return {name: dataclasses.replace(default, evaluated=default.evaluated or ({},)), **policies}


def evaluated_labels(agent: Agent) -> list[str]:
    """The policies that training evaluates, the default first."""
    labels = [
        _format(name, {**policy.parameters, **overrides})
        for name, policy in ordered_policies(agent).items()
        for overrides in policy.evaluated
    ]
    return list(dict.fromkeys(labels)) if RunOptions.of(agent).evaluate_alternatives else labels[:1]


def _span(request: TransitionRequest | WindowRequest) -> int:
    if isinstance(request, WindowRequest):
        return request.horizon
    return request.n_step if request.chunk else 1


def _with_settings(agent: Any, changes: Mapping[str, float]) -> Agent:
    """A view of the agent that shares its networks. The settings check the new values."""
    view = copy.copy(agent)
    view.settings = dataclasses.replace(agent.settings, **changes)
    return view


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
    known = [*policies[name].parameters, *policies[name].acting_settings]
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
