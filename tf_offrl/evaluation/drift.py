"""Which inputs no longer look as they did in training."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tf_offrl.core.task import Statistics

_MOST_SHIFT, _MOST_OUTSIDE, _FEWEST_ROWS = 0.5, 0.01, 30


@dataclasses.dataclass(frozen=True)
class Drift:
    """`shift` is in training's standard deviations, and `outside` is a share of the rows."""

    name: str
    position: int
    mean: float
    trained_mean: float
    shift: float
    outside: float
    stuck: bool
    drifted: bool


def measure(
    rows: np.ndarray,
    names: Sequence[str],
    trained: Statistics,
    limits: tuple[np.ndarray, np.ndarray],
) -> list[Drift]:
    """For each column of `rows` that is not all NaN, with the furthest from training first."""
    found = []
    for i, name in enumerate(names):
        values, std = rows[~np.isnan(rows[:, i]), i], trained.std[i]
        if not len(values):
            continue
        mean = float(values.mean(dtype=np.float64))
        shift = (mean - trained.mean[i]) / std if std > 0 else 0.0
        outside = float(((values < limits[0][i]) | (values > limits[1][i])).mean())
        # A switch may well rest, but a reading that never moves is probably a dead sensor.
        is_switch = (trained.low[i], trained.high[i]) == (0, 1)
        rests = bool(np.ptp(values) == 0) and len(values) >= _FEWEST_ROWS
        stuck = rests and std > 0 and not is_switch
        moved = abs(shift) > max(_MOST_SHIFT, 3 / math.sqrt(len(values)))
        drifted = moved or stuck or outside > _MOST_OUTSIDE
        found.append(Drift(name, i, mean, trained.mean[i], shift, outside, stuck, drifted))
    return sorted(found, key=lambda each: (not each.drifted, -abs(each.shift) - 10 * each.outside))
