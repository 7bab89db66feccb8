"""Catching the mistakes that would let an agent train wrongly in silence."""

from collections.abc import Iterable

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core.agent import Agent
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.core.updates.variables import named_variables, parts_of

DATA = "sampled_data"  # The name of every variable that holds the dataset.


def check(agent: Agent, settings: AgentSettings) -> None:
    """Raises InputError for a newly built agent that cannot be right."""
    name, default = type(settings).__name__, settings.default_policy
    if default is not None and default not in agent.policies():
        hint = suggestion(default, agent.policies())
        raise InputError(f"{name}.default_policy cannot be {default!r}. {hint}")
    parts = [part for _, part in parts_of(agent)]
    if settings.encoder and not any(hasattr(part, "users_model") for part in parts):
        raise InputError(f"{name}.encoder would have no effect: no network of {name} uses one.")
    saved = {id(variable) for variable in named_variables(agent).values()}
    for path, part in parts_of(agent):
        if isinstance(part, Optimizer) and any(id(v.value) not in saved for v in part.trained):
            raise InputError(
                f"{name}'s {path} trains a network that is not an attribute of the agent, so "
                "checkpoints would leave it out."
            )


def introduce(agent: Agent, settings: AgentSettings) -> None:
    """Says, as training starts, what the user could be mistaken about."""
    notes = [part.note for _, part in parts_of(agent) if isinstance(part, Optimizer) and part.note]
    for note in dict.fromkeys(notes):
        console.say(f"  {note}")
    discount = getattr(settings, "discount", 1)
    if discount != 1 and all(phase.request.discount == 1 for phase in agent.phases()):
        console.warn(
            f"{type(settings).__name__}.discount is {discount}, but no phase's request has a "
            "discount, so batch.bootstrap is 1. Pass it to TransitionRequest."
        )


class UnsavedVariables:
    """Watches the variables that a traced update uses and that no checkpoint would hold."""

    def __init__(
        self, agent: Agent, used: Iterable[tf.Variable], networks_before: set[str]
    ) -> None:
        if late := named_variables(agent, optimizers=False).keys() - networks_before:
            raise InputError(
                f"The agent's {min(late)} was made during an update, too late to be restored. "
                "Build every network in __init__, with a keras.Input or by calling it once."
            )
        known = list(named_variables(agent).values())
        for _, part in parts_of(agent):
            if isinstance(optimizer := getattr(part, "keras_optimizer", part), keras.Optimizer):
                known += [variable.value for variable in optimizer.variables]
        # Among replicas, a traced update may hold the copies of a variable.
        ids = {id(copy) for v in known for copy in (v, *getattr(v, "values", ()))}
        strangers = [v for v in used if id(v) not in ids and not v.name.startswith(DATA)]
        self._before = [(variable, variable.numpy()) for variable in strangers]

    def require_unchanged(self) -> None:
        for variable, before in self._before:
            if not np.array_equal(variable.numpy(), before):
                raise InputError(
                    f"An update changes the variable {variable.name}, which checkpoints would "
                    "leave out. Make it, or whatever holds it, an attribute of the agent."
                )
