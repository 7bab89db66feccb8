"""Intervals, and an estimator's finding on one quantity."""

import dataclasses
import math
from typing import Any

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
        cls, mean: float, std: float, df: float, n_compared: int = 1, slack: float = 0.0
    ) -> "Interval":
        """95% by Student's t, widened so as to hold for all of `n_compared` at once."""
        widening = stats.norm.isf(0.025 / n_compared) / stats.norm.isf(0.025)
        half = float(stats.t.isf(0.025, max(df, 1)) * widening * std + slack)
        return cls(float(mean), float(mean) - half, float(mean) + half, float(std))

    @classmethod
    def of_members(
        cls, values: np.ndarray, n_blocks: int, n_compared: int = 1, slack: float = 0.0
    ) -> "Interval":
        """From fits to resampled blocks. `slack` is for the bias that they all share."""
        df = min(len(values), n_blocks) - 1
        return cls.around(values.mean(), values.std(ddof=1), df, n_compared, slack)

    @classmethod
    def of_blocks(cls, sums: np.ndarray, sizes: np.ndarray, n_compared: int = 1) -> "Interval":
        """On the mean of values that come in independent blocks, from each block's sum."""
        mean, n = sums.sum() / sizes.sum(), len(sums)
        error = np.sqrt(n / max(n - 1, 1) * ((sums - mean * sizes) ** 2).sum()) / sizes.sum()
        return cls.around(mean, error, n - 1, n_compared)

    def plus_error_of(self, other: "Interval") -> "Interval":
        """With an independent error added."""
        half = math.hypot(self.high - self.mean, other.high - other.mean)
        return Interval(
            self.mean, self.mean - half, self.mean + half, math.hypot(self.std, other.std)
        )

    def union(self, other: "Interval") -> "Interval":
        return dataclasses.replace(
            self, low=min(self.low, other.low), high=max(self.high, other.high)
        )

    def widened(self, *amounts: float) -> "Interval":
        """Further down for a negative amount, and further up for a positive one."""
        low, high = self.low + min(0, *amounts), self.high + max(0, *amounts)
        return dataclasses.replace(self, low=float(low), high=float(high))


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A policy's value, and its gain over another."""

    value: Interval
    gain: Interval
    details: dict[str, Any] = dataclasses.field(default_factory=dict)

    def figures(self) -> dict[str, Any]:
        return {
            "estimate": self.value.mean,
            "low": self.value.low,
            "high": self.value.high,
            "std": self.value.std,
            "gain": self.gain.mean,
            "gain_low": self.gain.low,
            "gain_high": self.gain.high,
            **self.details,
        }
