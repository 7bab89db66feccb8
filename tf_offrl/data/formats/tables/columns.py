"""The settings that say how to read a table."""

import dataclasses
import math
import re
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting

_SECONDS = {
    **dict.fromkeys(("ms", "millisecond"), 1e-3),
    **dict.fromkeys(("", "s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), 86_400),
    **dict.fromkeys(("w", "week"), 604_800),
}
_NAME_COLUMNS = (
    *("observation", "action", "reward", "next_observation", "terminal", "timeout", "episode"),
    *("episode_start", "time", "categorical", "action_mask", "propensity"),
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
    time: str | None = setting(None, "The step number or time that orders rows.")
    action_mask: tuple[str, ...] | None = setting(None, "The columns of the allowed actions.")
    propensity: str | None = setting(None, "The probability with which the action was taken.")
    categorical: tuple[str, ...] = setting((), "Features to encode one-hot, besides text.")
    action_type: str | None = setting(
        None, "discrete or continuous.", choices=("discrete", "continuous")
    )
    one_step: bool = setting(False, "Each row is a whole episode: one decision and its reward.")
    max_gap: str | float | None = setting(None, "A longer pause, such as '10min', cuts an episode.")
    join: bool | None = setting(None, "Whether an episode goes on after a file's end or a break.")
    last_row: str | None = setting(
        None, "Whether an episode's last row is a step.", choices=("step", "observation")
    )
    missing: tuple[float | str, ...] = setting((), "Values that mean there was no reading.")
    fill: str | None = setting(None, "hold repeats the last reading.", choices=("hold",))
    on_bad_rows: str = setting(
        "error", "error, or drop to cut episodes there.", choices=("error", "drop")
    )
    decimal: str | None = setting(None, "The decimal mark, if it is ambiguous.", choices=(".", ","))
    day_first: bool | None = setting(None, "Whether 01/02/2024 is in February.")
    encoding: str | None = setting(None, "The text encoding, if it is guessed wrongly.")
    separator: str | None = setting(None, "The character between cells, if it is guessed wrongly.")
    sheet: str | None = setting(None, "The worksheet to read; None is each one that holds steps.")
    rules: str | None = setting(None, "'1.0' reads data as that release did.", choices=("1.0",))

    def __post_init__(self) -> None:
        for name in _NAME_COLUMNS:
            object.__setattr__(self, name, _as_names(getattr(self, name)))
        super().__post_init__()

    def check(self) -> None:
        if not all(isinstance(name, str) for name in self.given("episode")):
            raise InputError(f"TableColumns.episode must name columns, not {self.episode!r}.")
        if not all(isinstance(value, str | int | float) for value in self.missing):
            raise InputError(f"TableColumns.missing must list numbers or text, not {self.missing}.")
        if self.reward and self.reward_formula:
            raise InputError("Set TableColumns.reward or TableColumns.reward_formula, not both.")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"TableColumns.separator cannot be {self.separator!r}.")
        if self.max_gap is not None and not self.longest_gap > 0:
            raise InputError(
                "TableColumns.max_gap must be a positive number in the time column's own units, "
                f"or text such as '30s', '10min', '2h' or '1d', not {self.max_gap!r}."
            )

    @property
    def longest_gap(self) -> float:
        """`max_gap` as a number, in seconds if it has a unit."""
        if self.max_gap is None:
            return math.inf
        found = re.fullmatch(r"\s*([\d.]+(?:e[-+]?\d+)?)\s*([a-z]*)\s*", str(self.max_gap).lower())
        if not found or not re.match(r"\d*\.?\d+($|e)", found[1]):
            return math.nan
        unit = found[2] if found[2] in _SECONDS else found[2].removesuffix("s")
        return float(found[1]) * _SECONDS.get(unit, math.nan)

    @property
    def as_in_1_0(self) -> bool:
        return self.rules == "1.0"

    def given(self, role: str) -> list[str]:
        value = getattr(self, role, None) or ()
        return [name for name in (value if isinstance(value, tuple) else [value]) if name != ""]

    def changed(self) -> set[str]:
        """The settings that are not at their defaults."""
        fields = dataclasses.fields(self)
        return {f.name for f in fields if getattr(self, f.name) != f.default} - {"rules"}

    def allow_only(self, names: tuple[str, ...], what: str) -> None:
        """Refuses settings that would do nothing."""
        if idle := sorted(self.changed() - set(names)):
            raise InputError(
                f"TableColumns.{idle[0]} has no effect, because {what} is not a table."
            )


def _as_names(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_as_names, value))
    return str(value) if type(value) is int else value
