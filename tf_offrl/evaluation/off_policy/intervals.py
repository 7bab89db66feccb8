"""From estimators' members and redraws to intervals, and from several intervals to one."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import stats


@dataclasses.dataclass(frozen=True)
class Interval:
    mean: float
    low: float
    high: float
    std: float

    @classmethod
    def around(
        cls, mean: float, std: float, freedom: float, n_compared: int = 1, slack: float = 0.0
    ) -> "Interval":
        """95% by Student's t, widened so as to hold for all of `n_compared` at once."""
        widening = stats.norm.isf(0.025 / n_compared) / stats.norm.isf(0.025)
        half = float(stats.t.isf(0.025, max(freedom, 1)) * widening * std + slack)
        return cls(float(mean), float(mean) - half, float(mean) + half, float(std))

    @classmethod
    def joined(cls, leading: Sequence["Interval"], others: Sequence["Interval"]) -> "Interval":
        """The mean of `leading`, in a range that holds them all, so all must agree on a sign."""
        every = [*leading, *others]
        return cls(
            float(np.mean([each.mean for each in leading])),
            min(each.low for each in every),
            max(each.high for each in every),
            max(each.std for each in leading),
        )

    def stretched(self, amount: float) -> "Interval":
        """Further down for a negative amount, and further up for a positive one."""
        low, high = self.low + min(amount, 0), self.high + max(amount, 0)
        return dataclasses.replace(self, low=low, high=high)


@dataclasses.dataclass(frozen=True)
class Members:
    """How to read values that come from fits to resampled blocks."""

    n_blocks: int
    slack: float  # For the bias that all the members share.

    def interval(self, values: np.ndarray, n_compared: int = 1) -> Interval:
        freedom = min(len(values), self.n_blocks) - 1
        return Interval.around(values.mean(), values.std(ddof=1), freedom, n_compared, self.slack)
