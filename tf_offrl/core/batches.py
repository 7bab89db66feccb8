"""What a phase may ask the data for, and what it gets."""

import dataclasses
from collections.abc import Callable, Mapping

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
class TransitionRequest:
    batch_size: int
    discount: float = 1.0
    n_step: int = 1
    frames: int = 1
    next_action: bool = False
    extra_draws: int = 0
    episode_index: bool = False
    priorities: Priorities | None = None
    derived: DerivedColumn | None = None
    extras: tuple[str, ...] = ()  # Named step columns of the dataset, such as "propensity".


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


@dataclasses.dataclass(frozen=True)
class WindowRequest:
    batch_size: int
    horizon: int
    discount: float = 1.0
    termination_penalty: float = 0.0
    padding: bool = False
    join_episodes: bool = False
    outcome: bool = False  # Whether to fill in `reward`, `bootstrap` and `next_observation`.


@dataclasses.dataclass(frozen=True)
class Windows:
    """Consecutive steps, [batch, horizon, size], and the return to the episode's end.

    `real` is 0 on padding. The rest treat the whole window as one transition.
    """

    observations: tf.Tensor
    actions: tf.Tensor
    return_to_go: tf.Tensor
    real: tf.Tensor | None = None
    reward: tf.Tensor | None = None
    bootstrap: tf.Tensor | None = None
    next_observation: tf.Tensor | None = None
