"""Which inputs no longer look as they did in training."""

import dataclasses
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
    """For each column of `rows`, with the furthest from training first."""
    mean, std = rows.mean(axis=0, dtype=np.float64), np.array(trained.std)
    shift = (mean - trained.mean) / np.where(std > 0, std, np.inf)
    outside = ((rows < limits[0]) | (rows > limits[1])).mean(axis=0)
    # A switch may well rest, but a reading that never moves is probably a dead sensor.
    is_switch = (np.array(trained.low) == 0) & (np.array(trained.high) == 1)
    stuck = (np.ptp(rows, axis=0) == 0) & (std > 0) & ~is_switch & (len(rows) >= _FEWEST_ROWS)
    moved = abs(shift) > max(_MOST_SHIFT, 3 / np.sqrt(len(rows)))
    drifted = moved | stuck | (outside > _MOST_OUTSIDE)
    columns = (mean, np.array(trained.mean), shift, outside, stuck, drifted)
    found = [Drift(name, i, *(c[i].item() for c in columns)) for i, name in enumerate(names)]
    return sorted(found, key=lambda each: (not each.drifted, -abs(each.shift) - 10 * each.outside))
