"""What a phase may ask the data for, and what it gets."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tf_offrl.core.random import Key


@dataclasses.dataclass(frozen=True)
class DerivedColumn:
    """Values computed for every stored observation, once, when a phase first needs them."""

    name: str
    shape: tuple[int, ...]
    compute: Callable[[tf.Tensor, Key], tf.Tensor] | None = None  # None if the trainer is given it.
    remedy: str = ""  # What to change if the column does not fit in memory.


@dataclasses.dataclass(frozen=True)
class Priorities:
    """Prioritised replay. The weights' exponent rises from `beta` to 1 over `beta_steps`."""

    exponent: float
    beta: float
    beta_steps: int


@dataclasses.dataclass(frozen=True)
class GoalMix:
    """The shares of goals that are the row itself, and any row. The rest lie later in its episode.

    Those are uniform, or `geometric` with the request's discount.
    """

    current: float = 0.0
    random: float = 0.0
    geometric: bool = False


@dataclasses.dataclass(frozen=True)
class Hindsight:
    """Goals taken from the log. Reaching the value's goal replaces the logged rewards."""

    value: GoalMix | None
    policy: GoalMix
    n_subgoal_steps: int = 0


class Goals(NamedTuple):
    """Those that the request asked for, in the agent's units."""

    policy: tf.Tensor = None
    value: tf.Tensor = None
    ahead: tf.Tensor = None  # The goal that was reached `n_subgoal_steps` on.
    waypoint: tf.Tensor = None  # The same, or the policy's goal if that came first.
    waypoint_observation: tf.Tensor = None


@dataclasses.dataclass(frozen=True)
class TransitionRequest:
    batch_size: int
    discount: float = 1.0
    n_step: int = 1
    next_action: bool = False
    extra_draws: int = 0
    episode_index: bool = False
    priorities: Priorities | None = None
    derived: DerivedColumn | None = None
    extras: tuple[str, ...] = ()  # Named step columns of the dataset, such as "propensity".
    chunk: bool = False  # Whether to give the actions of all `n_step` steps.
    hindsight: Hindsight | None = None
    stretch: int = 0  # Give so many consecutive transitions for each of `batch_size` draws.


@dataclasses.dataclass(frozen=True)
class Transitions:
    """A batch in the agent's units. The target is `reward + bootstrap * V(next_observation)`."""

    observation: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    bootstrap: tf.Tensor
    next_observation: tf.Tensor
    next_action: tf.Tensor | None = None
    # 0 where a time limit hid the next action; scaled so that a mean averages the other rows.
    next_action_weight: tf.Tensor | None = None
    replay_weight: tf.Tensor | None = None
    episode_index: tf.Tensor | None = None
    derived: tf.Tensor | None = None
    next_derived: tf.Tensor | None = None
    extra_draws: tuple["Transitions", ...] = ()
    action_mask: tf.Tensor | None = None  # bool [batch, choices], in a task with masks.
    next_action_mask: tf.Tensor | None = None
    extras: Mapping[str, tf.Tensor] = dataclasses.field(default_factory=dict)
    chunk: tf.Tensor | None = None  # [batch, n_step, size].
    chunk_real: tf.Tensor | None = None  # bool [batch, n_step]: False past the episode's end.
    goals: Goals = Goals()
    row: tf.Tensor | None = None  # Its place in the data.
    steps_left: tf.Tensor | None = (
        None  # In a stretch: 1 at an episode's last step, then 0 or less.
    )


@dataclasses.dataclass(frozen=True)
class WindowRequest:
    batch_size: int
    horizon: int
    discount: float = 1.0
    termination_penalty: float = 0.0
    padding: bool = False
    join_episodes: bool = False
    outcome: bool = False  # Whether to fill in `reward`, `bootstrap` and `next_observation`.
    every_step: bool = False  # Start at every step, pad at every end, and describe each step.


@dataclasses.dataclass(frozen=True)
class Windows:
    """Consecutive steps, [batch, horizon, size], and the return to the episode's end.

    `real` is 0 on padding. The next three treat the whole window as one transition, and the last
    three hold a value for each step.
    """

    observations: tf.Tensor
    actions: tf.Tensor
    return_to_go: tf.Tensor
    real: tf.Tensor | None = None
    reward: tf.Tensor | None = None
    bootstrap: tf.Tensor | None = None
    next_observation: tf.Tensor | None = None
    returns_to_go: tf.Tensor | None = None
    step_numbers: tf.Tensor | None = None  # Counted from the episode's start.
    action_mask: tf.Tensor | None = None
