"""What the user says about how to read data, and what a reading decided."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

from pytimeparse.timeparse import timeparse

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.core.limits import Outcome

SECONDS = {"ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "day": 86_400.0}
HOLD = "hold"
CONTINUOUS, DISCRETE, WHOLE = _ACTION_TYPES = "continuous", "discrete", "whole"
_NAME_COLUMNS = (
    *("observation", "action", "reward", "next_observation", "terminal", "timeout", "episode"),
    *("episode_start", "time", "categorical", "action_mask", "propensity", "log_propensity"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableColumns(Settings):
    """How to read a table. A column left as None is found by its usual names; '' means none.

    A column is given by its name, by a pattern such as 'sensor_*', or by its position from 0.
    """

    observation: tuple[str, ...] | None = setting(None, "The columns of the observation.")
    action: tuple[str, ...] | None = setting(None, "The columns of the action.")
    reward: str | None = setting(None, "The column of the reward.")
    reward_formula: str | None = setting(None, "The reward, computed from the columns.")
    next_observation: tuple[str, ...] | None = setting(None, "The columns of the next observation.")
    terminal: str | None = setting(None, "The flag for the end of the task.")
    timeout: str | None = setting(None, "The flag for a time limit.")
    episode: str | tuple[str, ...] | None = setting(None, "The columns that name the episode.")
    episode_start: str | None = setting(None, "The flag for an episode's first row.")
    time: str | tuple[str, ...] | None = setting(None, "The step or time, or a date and a time.")
    time_unit: str | None = setting(None, "The unit of a numeric clock.", choices=tuple(SECONDS))
    action_mask: tuple[str, ...] | None = setting(None, "The columns of the allowed actions.")
    propensity: str | None = setting(None, "The probability with which the action was taken.")
    log_propensity: str | None = setting(None, "The natural logarithm of that probability.")
    categorical: tuple[str, ...] = setting((), "Features to encode one-hot, besides text.")
    action_type: Any = setting(None, "discrete, continuous or whole, for all or by column.")
    action_shift: int | None = setting(
        None, "1 if a row holds the action and reward that led to it.", choices=(0, 1)
    )
    scaled_actions: bool | None = setting(None, "Whether -1 and 1 stand for the actions' bounds.")
    one_step: bool = setting(False, "Each row is a whole episode: one decision and its reward.")
    max_gap: str | float | None = setting(None, "A longer pause, such as '10min', cuts an episode.")
    join: bool | None = setting(None, "Whether an episode goes on after a file's end or a break.")
    last_row: str | None = setting(
        None, "Whether an episode's last row is a step.", choices=("step", "observation")
    )
    missing: tuple[float | str, ...] = setting((), "Values that mean there was no reading.")
    fill: Any = setting(None, "What a blank means: 'hold' or a number, or by column any value.")
    keep_extremes: bool = setting(False, "Values that lie far from all the others are real.")
    on_bad_rows: str = setting(
        "error", "error, or drop to cut episodes there.", choices=("error", "drop")
    )
    decimal: str | None = setting(None, "The decimal mark, if it is ambiguous.", choices=(".", ","))
    day_first: bool | None = setting(None, "Whether 01/02/2024 is in February.")
    encoding: str | None = setting(None, "The text encoding, if it is guessed wrongly.")
    separator: str | None = setting(None, "The character between cells, if it is guessed wrongly.")
    sheet: str | None = setting(None, "The worksheet to read; None is each one that holds steps.")

    def __post_init__(self) -> None:
        for name in _NAME_COLUMNS:
            object.__setattr__(self, name, _as_names(getattr(self, name)))
        super().__post_init__()

    def check(self) -> None:
        for role in ("episode", "time"):
            if not all(isinstance(name, str) for name in self.given(role)):
                raise InputError(f"TableColumns.{role} must name columns, not {self.given(role)}.")
        kinds = self.action_type
        kinds = kinds if isinstance(kinds, dict) else {"": kinds} if kinds is not None else {}
        if not all(isinstance(name, str) and kind in _ACTION_TYPES for name, kind in kinds.items()):
            raise InputError(
                f"TableColumns.action_type cannot be {self.action_type!r}. Give 'discrete', "
                "'continuous' or 'whole', or one for each column, as in {'pump': 'discrete'}."
            )
        if isinstance(self.fill, dict):
            is_sound = all(isinstance(value, str | int | float) for value in self.fill.values())
        else:
            is_sound = self.fill in (None, HOLD) or isinstance(self.fill, int | float)
        if not is_sound:
            raise InputError(
                "TableColumns.fill must be 'hold', a number, or a value for each column, as in "
                f"{{'reward': 0, 'coupon': 'none', 'zone': 'hold'}}, not {self.fill!r}."
            )
        if not all(isinstance(value, str | int | float) for value in self.missing):
            raise InputError(f"TableColumns.missing must list numbers or text, not {self.missing}.")
        if self.reward and self.reward_formula:
            raise InputError("Set TableColumns.reward or TableColumns.reward_formula, not both.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"TableColumns.separator cannot be {self.separator!r}.")
        if self.max_gap is not None and not self.longest_gap(1.0) > 0:
            raise InputError(
                "TableColumns.max_gap must be a positive number in the time column's own units, "
                f"or text such as '30s', '10min', '2h' or '1d', not {self.max_gap!r}."
            )

    def longest_gap(self, seconds_a_unit: float | None) -> float:
        """`max_gap` in the units of the time column."""
        text = str(self.max_gap).strip().lower()
        try:
            return float(text)
        except ValueError:
            seconds = timeparse(text.removesuffix("ms") + "s" if text.endswith("ms") else text)
        if seconds_a_unit is None:
            raise InputError(
                f"TableColumns.max_gap is {self.max_gap!r}, but the time column holds plain "
                f"numbers. Set TableColumns.time_unit to one of {', '.join(SECONDS)}."
            )
        return (seconds or math.nan) / (1000 if text.endswith("ms") else 1) / seconds_a_unit

    def given(self, role: str) -> list[str]:
        value = getattr(self, role, None) or ()
        return [name for name in (value if isinstance(value, tuple) else [value]) if name != ""]

    def changed(self) -> dict[str, Any]:
        """The settings that are not at their defaults."""
        defaults = TableColumns().values()
        return {name: value for name, value in self.values().items() if value != defaults[name]}


@dataclasses.dataclass(frozen=True)
class Reading:
    """How data was read. A run stores it, so that nothing is guessed for that run again.

    What is None or empty is still to be decided. `repairs` names the corrections that were made,
    such as dropping filler. Once it is decided no other is tried, and doubtful data is not refused.
    """

    settings: TableColumns = dataclasses.field(default_factory=TableColumns)
    columns: Mapping[str, tuple[str, ...]] = dataclasses.field(default_factory=dict)  # By role.
    action_type: str | None = None
    action_kinds: tuple[str, ...] = ()  # The type of each number of a mixed action.
    action_shift: int | None = None
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None  # Of scaled actions.
    time_limit: int | None = None  # An end flag after this many steps is a truncation.
    fill: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    decimal: str | None = None
    day_first: bool | None = None
    repairs: tuple[str, ...] | None = None
    usual_names: Mapping[str, str] | None = None  # For a run that stored no `columns`.

    @property
    def is_final(self) -> bool:
        return self.repairs is not None

    def allows(self, repair: str) -> bool:
        return self.repairs is None or repair in self.repairs

    def for_other_data(self) -> "Reading":
        """The columns mean the same, but another file may have other faults."""
        return dataclasses.replace(self, repairs=None, usual_names=None)


@dataclasses.dataclass(frozen=True)
class Request:
    """`given` has the user's settings, which win over those of the `earlier` reading.

    `step_limit` serves where nothing marks time limits, and `action_bounds` for scaled actions.
    With `to_act_on`, every row is a step, and cells with no value are marked in the extras.
    Each of `outcomes` gets a column there.
    """

    given: TableColumns = dataclasses.field(default_factory=TableColumns)
    earlier: Reading = dataclasses.field(default_factory=Reading)
    ignore_done: bool = False
    streaming: bool | None = None
    step_limit: int | None = None
    action_bounds: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    to_act_on: bool = False
    marks_rows: bool = False  # Whether the extras say where each step stands in the source.
    outcomes: tuple[Outcome, ...] = ()

    def afresh(self) -> "Request":
        """For data in other columns than the earlier reading's, such as a converted copy."""
        kept = Reading(action_type=self.earlier.action_type, action_kinds=self.earlier.action_kinds)
        return dataclasses.replace(self, earlier=kept)

    @functools.cached_property
    def settings(self) -> TableColumns:
        chosen = self.given.changed()
        unpaid: dict[str, Any] = {"reward": None, "reward_formula": None}
        inherited = unpaid if chosen.keys() & unpaid.keys() else {}
        return dataclasses.replace(self.earlier.settings, **inherited | chosen)


def _as_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_as_names, value))
    return str(value) if type(value) is int else value
