"""All that an agent knows about the problem before it sees a batch."""

import dataclasses
from typing import Any

from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part

ACTION_MASK = "action_mask"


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

    @property
    def inputs(self) -> tuple[Part, ...]:
        """What a policy is given: the observation's parts, and then any mask."""
        mask = (Part((ACTION_MASK,), (self.actions.size,)),) if self.masked else ()
        return (*self.observations.parts, *mask)

    @property
    def n_masked(self) -> int:
        """The length of a mask, or 0."""
        return self.actions.size * self.masked

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Task":
        def frozen(entries: dict[str, Any]) -> dict[str, Any]:
            return {k: tuple(v) if isinstance(v, list) else v for k, v in entries.items()}

        statistics = {
            name: Statistics(**frozen(entries))
            for name, entries in stored.items()
            if name.endswith("_statistics") and entries is not None
        }
        return cls(
            ObservationLayout.from_json(stored["observations"]),
            ActionLayout.from_json(stored["actions"]),
            Normalization(**frozen(stored["normalization"])),
            stored["online"],
            **statistics,
            masked=stored.get("masked", False),
        )
