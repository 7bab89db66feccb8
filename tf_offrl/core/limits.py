"""What a policy must never do, and what it may spend on average."""

import dataclasses
import math
import numbers
from typing import Any, Literal

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.core import formulas

REWARD = "reward"  # In a limit's formula, the step's reward.
_SETTINGS = {"never": "Limits.never", "mean": "Limits.mean", "report": "Judging.report"}


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A formula that has a value at each step: a limit, or one that is only reported.

    A "mean" is a sum over an episode, or with `per_step` a mean a step, and may reach `bound`.
    `steps` is how many steps add up to one such figure, on average. `logged` is the log's own
    figure, or for a "never" its largest margin, which is positive if the log broke it.
    """

    formula: str
    kind: Literal["never", "mean", "report"]
    bound: float = 0.0
    logged: float = 0.0
    per_step: bool = False
    steps: float = 1.0

    @property
    def column(self) -> str:
        """Its key in `Dataset.extras`."""
        return f"{'margin' if self.kind == 'never' else 'value'}:{self.formula}"

    @property
    def label(self) -> str:
        if self.kind == "mean":
            return f"mean {self.formula} <= {self.bound:.12g}"
        return f"never {self.formula}" if self.kind == "never" else self.formula

    @property
    def setting(self) -> str:
        return _SETTINGS[self.kind]

    def references(self) -> list[tuple[str, int]]:
        """Each column that it names, with its offset in time."""
        if found := formulas.references(self.formula, self.setting):
            return found
        raise InputError(f"{self.setting}={self.formula!r} names no column.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Limits(Settings):
    """Formulas over the log's columns, written as `TableColumns.reward_formula` is."""

    never: tuple[str, ...] = setting((), "Conditions that must not hold at any step.")
    mean: Any = setting(
        None, "For each formula, the most that it may sum to in an episode, or a plant's step."
    )

    def __post_init__(self) -> None:
        given = {} if self.mean is None else self.mean
        object.__setattr__(self, "mean", dict(given) if isinstance(given, dict) else given)
        super().__post_init__()

    def check(self) -> None:
        if not isinstance(self.mean, dict) or not all(isinstance(key, str) for key in self.mean):
            raise InputError(
                "Limits.mean must give a number for each formula, as in {'cost': 3.0}, "
                f"not {self.mean!r}."
            )
        for formula, bound in self.mean.items():
            is_number = isinstance(bound, numbers.Real) and not isinstance(bound, bool)
            if not (is_number and math.isfinite(bound)):
                raise InputError(
                    f"Limits.mean must give a finite number for {formula!r}, not {bound!r}."
                )
            self.mean[formula] = float(bound)
        for outcome in self.outcomes():
            outcome.references()

    def outcomes(self) -> tuple[Outcome, ...]:
        never = (Outcome(formula, "never") for formula in dict.fromkeys(self.never))
        return (*never, *(Outcome(text, "mean", bound) for text, bound in self.mean.items()))
