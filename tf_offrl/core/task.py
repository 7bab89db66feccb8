"""All that an agent knows about the problem before it sees a batch."""

import dataclasses

from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part
from tf_offrl.core.limits import Outcome

# What a policy may be given beside the observation.
ACTION_MASK, GOAL, PREVIOUS_REWARD = "action_mask", "goal", "previous_reward"


@dataclasses.dataclass(frozen=True)
class Statistics:
    """Per-coordinate statistics of logged values."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Normalization:
    """Agents see (observation - shift) / scale and (reward - shift) * scale."""

    observation_shift: tuple[float, ...] = ()
    observation_scale: tuple[float, ...] = ()
    reward_shift: float = 0.0
    reward_scale: float = 1.0
    clip_rewards: bool = False  # To [-1, 1], before the shift.


@dataclasses.dataclass(frozen=True)
class Episodes:
    """The logged episodes, with returns in the user's units."""

    count: int
    longest: int
    best_return: float
    largest_return_to_go: float  # In absolute value.
    cut_share: float  # Of those that were truncated before the longest truncated one.
    highest_return_to_go: float = float("inf")
    n_steps: int = 0
    may_end: bool = False  # Whether some terminate before the longest does.
    never_stops: bool = False  # Whether they are mere stretches of a plant's life.


@dataclasses.dataclass(frozen=True)
class Task:
    """Layouts, normalisation and, when there is data, its statistics.

    Observation statistics are in the user's units, and leave out pixels. Action and reward
    statistics are in the agent's: actions in [-1, 1], rewards after tuning.
    """

    observations: ObservationLayout
    actions: ActionLayout
    normalization: Normalization = Normalization()
    online: bool = False
    observation_statistics: Statistics | None = None
    action_statistics: Statistics | None = None
    reward_statistics: Statistics | None = None
    masked: bool = False  # Whether each observation comes with the actions that it allows.
    goal_columns: tuple[int, ...] = ()  # Those of the flat observation that form a goal.
    reads_rewards: bool = False  # Whether a policy is told what its last action earned.
    episodes: Episodes | None = None
    action_counts: tuple[int, ...] = ()  # How often each choice, or each level, was logged.
    limits: tuple[Outcome, ...] = ()
    limit_statistics: Statistics | None = None  # Of each limit's column, in the user's units.
    reward_formula: str | None = None  # If the rewards follow from observations and actions.
    frame: ObservationLayout | None = None  # Of one observation, if `observations` is a stack.

    @property
    def desired_goal(self) -> slice | None:
        """Where the observation itself holds the goal. The agent sees zeros there."""
        return self.observations.columns("desired_goal") if self.goal_columns else None

    @property
    def extra_inputs(self) -> tuple[Part, ...]:
        shapes: dict[str, tuple[int, ...]] = {}
        if self.goal_columns and not self.desired_goal:
            shapes[GOAL] = (len(self.goal_columns),)
        if self.reads_rewards:
            shapes[PREVIOUS_REWARD] = ()
        if self.masked:
            shapes[ACTION_MASK] = (self.actions.size,)
        return tuple(Part((name,), shape) for name, shape in shapes.items())

    @property
    def inputs(self) -> tuple[Part, ...]:
        """What a policy is given: the observation's parts, and then the extra inputs."""
        return (*self.observations.parts, *self.extra_inputs)
