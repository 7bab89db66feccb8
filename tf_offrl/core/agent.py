"""The contract: an agent is its variables, its phases and its policies."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_offrl.core.batches import TransitionRequest, Transitions, WindowRequest
from tf_offrl.core.random import Key

Metrics = dict[str, tf.Tensor]
State = dict[str, tf.Tensor]
Update = Callable[[Any, Key, tf.Tensor], Metrics]

# An update returns the batch's new replay priorities among its metrics, under this name.
PRIORITIES = "priorities"
# The names that give a policy a role: acting in online training, and recording a dataset.
EXPLORING_POLICY = "explore"
RECORDING_POLICIES = ("sample", EXPLORING_POLICY)


@dataclasses.dataclass(frozen=True)
class Phase:
    """`length` calls of `update(batch, key, step)`, where `step` counts the whole run's updates.

    Several updates form a cycle: step t runs `update[t % len(update)]`.
    """

    name: str
    length: int
    request: TransitionRequest | WindowRequest
    update: Update | Sequence[Update]


def _no_state(n: Any) -> State:
    return {}


@dataclasses.dataclass(frozen=True)
class Policy:
    """`act(observation, state, key, **parameters)` gives a batch of actions and the next state.

    `parameters` holds the defaults. Training evaluates the policy once for each entry of
    `evaluated`, which overrides them. `explain` takes the arguments of `act`, and so does
    `distribution`, which gives a TFP distribution over the agent's actions. In a task with
    masks, all three are also given `action_mask`. `acting_settings` names those of the agent's
    `settings` that only steer this policy, which a label may change after training. A policy that
    remembers its actions has `after_action(state, action)`, which replaces its last by the one
    taken.
    """

    act: Callable[..., tuple[tf.Tensor, State]]
    initial_state: Callable[[Any], State] = _no_state
    parameters: Mapping[str, float] = dataclasses.field(default_factory=dict)
    evaluated: Sequence[Mapping[str, float]] = ({},)
    explain: Callable[..., dict[str, tf.Tensor]] | None = None
    check_parameters: Callable[..., None] | None = None
    distribution: Callable[..., Any] | None = None
    acting_settings: Sequence[str] = ()
    after_action: Callable[[State, tf.Tensor], State] = lambda state, action: state

    @classmethod
    def stateless(cls, choose: Callable[..., tf.Tensor], **options: Any) -> "Policy":
        """A policy from `choose(observation, key, **parameters)`."""

        def act(observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Any:
            return choose(observation, key, **parameters), state

        return cls(act, **options)


class Agent:
    """Creates all its networks and optimisers in `__init__`, as attributes.

    The attributes' names are the names in checkpoints.
    """

    def phases(self) -> list[Phase]:
        raise NotImplementedError

    def policies(self) -> dict[str, Policy]:
        """The default policy comes first. Online training acts with the one named `explore`."""
        raise NotImplementedError

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        """What the user should know about a summary's metrics. Each text is shown once."""
        return []

    def scan_data(self, batches: Callable[[], Iterator[Transitions]]) -> None:
        """Called before the first offline update. Each `batches()` goes once through the data."""

    def borrowed_variables(self) -> dict[str, tuple[str, str]]:
        """Maps an attribute to the (run directory, attribute) whose weights start it."""
        return {}

    def exploration_metrics(self, env_step: int) -> dict[str, float]:
        """Logged with each summary of an online run."""
        return {}
