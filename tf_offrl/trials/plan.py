"""plan.json: all that is fixed before a trial's first unit."""

import dataclasses
from pathlib import Path

import msgspec

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.trials import serve

RUN = "run"  # The trial's own copy of the checkpoint, which also says how to read a log.


@dataclasses.dataclass(frozen=True)
class Measure:
    """What the old log showed of the reward or of a limit's formula, in a unit and in a step."""

    mean: float
    least_step: float
    most_step: float
    step_mean: float
    largest: float


@dataclasses.dataclass(frozen=True)
class Limit:
    """`kind` is "never" or "mean". One that is about the action looks at no later step.

    `scale` turns a unit's outcome into the figure that `bound` is for.
    """

    limit: str
    formula: str
    kind: str
    bound: float
    logged: Measure
    is_about_the_action: bool
    scale: float = 1.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class Plan:
    """`block`, `wash_out` and `step` are in the units of the log's clock, each `seconds` long.

    With `per_step`, a unit's outcome is its mean reward, and otherwise its sum. An episode is
    over after `horizon` steps, and with `terminates` only when the log says so.
    """

    root_dir: str
    checkpoint: int
    policy: str
    policy_sha256: str
    salt: str
    gain: float
    share: float
    planned_units: int
    sigma: float
    reward: Measure
    least_time: float
    per_step: bool
    horizon: int
    terminates: bool
    block: float | None = None
    wash_out: float = 0.0
    step: float = 1.0
    seconds: float | None = None
    explore: float = 0.0
    trim: tuple[float, ...] = ()
    outcome_range: tuple[float, float] | None = None
    limits: tuple[Limit, ...] = ()
    tf_offrl_trial: int = 1

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        if not (stored := files.own_record(path := folder / serve.PLAN, "tf_offrl_trial")):
            raise InputError(f"{folder} is not a trial's folder: {path} is missing or damaged.")
        try:
            return msgspec.convert(stored, cls)
        except msgspec.ValidationError as error:
            raise InputError(f"{path} is damaged: {error}") from error

    @property
    def unit(self) -> str:
        return "block" if self.block else "decision" if self.horizon == 1 else "episode"

    @property
    def per(self) -> str:
        """What a gain is counted over."""
        return "per step" if self.per_step else f"per {self.unit}"
