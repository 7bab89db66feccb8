"""A randomised trial's statistics, which stay valid however often they are looked at.

Units lie along the last axis, in the order in which they began. The intervals use the normal
mixture boundary of Robbins (1970); see Howard et al., arXiv 1810.08240.
"""

import dataclasses
import math
from typing import Any

import numpy as np

BETTER, HARM, BROKEN, CANNOT_TELL, GO_ON = "better", "harm", "broken", "cannot_tell", "go_on"
LEAST_UNITS = 20
# Of the 2.5% of false gains, half is for all the early looks together, and half for the last.
_EARLY, _Z_LAST = 0.0125, 2.2414
_Z_POWER = 0.8416  # 80%.
_FALSE_HARM, _FALSE_IMBALANCE = 0.05, 0.0005
_ODDS = 40  # 1 / 2.5%.
_FORECAST_MEMORY = 50


def coin_variance(share: Any) -> Any:
    """The least sub-Gaussian variance of a coin (Kearns and Saul, 1998)."""
    skewed = np.where(np.isclose(share, 0.5), 0.5001, share)
    return (1 - 2 * skewed) / (2 * np.log((1 - skewed) / skewed))


def boundary(variance: Any, tuning: float, error: float) -> Any:
    """A martingale ever passes this with the chance `error`. It is tightest near 8 `tuning`."""
    return np.sqrt((variance + tuning) * np.log((variance + tuning) / (4 * error**2 * tuning)))


def _inflation(share: float) -> float:
    return float(coin_variance(share)) / (share * (1 - share)) ** 2


def planned_units(gain: float, sigma: float, share: float) -> int:
    """Enough to find `gain` in 80% of trials, if surprises have the standard deviation `sigma`."""
    variance = _inflation(share) * (sigma**2 + gain**2 / 4)
    return max(LEAST_UNITS, math.ceil(variance * ((_Z_LAST + _Z_POWER) / gain) ** 2))


def forecasts(outcomes: np.ndarray, first: float) -> np.ndarray:
    """A moving mean of the earlier outcomes, which therefore knows nothing of the unit's arm."""
    found = np.full(outcomes.shape, first, float)
    for i in range(1, outcomes.shape[-1]):
        surprise = outcomes[..., i - 1] - found[..., i - 1]
        found[..., i] = found[..., i - 1] + surprise / min(i + 2, _FORECAST_MEMORY)
    return found


def sums(surprises: np.ndarray, arms: np.ndarray, shares: Any) -> tuple[np.ndarray, np.ndarray]:
    """After each unit, the sum of the estimated gains and its variance.

    The coins' own variance would miss a noisier candidate, and the squares a skewed loss.
    """
    scaled = surprises / (shares * (1 - shares))
    terms = (arms - shares) * scaled
    by_coins = np.cumsum(coin_variance(shares) * scaled**2, axis=-1)
    return np.cumsum(terms, axis=-1), np.maximum(np.cumsum(terms**2, axis=-1), by_coins)


def is_unbalanced(arms: np.ndarray, shares: Any) -> np.ndarray:
    """After each unit, whether the arms' sizes have ever been too far from their shares."""
    variance = np.cumsum(np.broadcast_to(coin_variance(shares), arms.shape), axis=-1)
    excess = np.cumsum(arms - shares, axis=-1)
    return _ever(abs(excess) > boundary(variance, 25, _FALSE_IMBALANCE))


@dataclasses.dataclass(frozen=True)
class Looks:
    """What a look after each unit would find."""

    gain: np.ndarray
    low: np.ndarray
    high: np.ndarray
    harm: np.ndarray
    unbalanced: np.ndarray
    last: int

    def verdicts(self, may_be_better: Any = True) -> np.ndarray:
        counts = np.arange(1, self.gain.shape[-1] + 1)
        better = (self.low > 0) & (counts >= LEAST_UNITS) & may_be_better
        is_over = np.broadcast_to(counts >= self.last, better.shape)
        found = [self.unbalanced, self.harm, better, is_over]
        return np.select(found, [BROKEN, HARM, BETTER, CANNOT_TELL], GO_ON)


def look(
    surprises: np.ndarray,
    arms: np.ndarray,
    shares: Any,
    *,
    planned: int,
    sigma: float,
    share: float,
    last: int | None = None,
) -> Looks:
    """`planned`, `sigma` and `share` are the plan's. The last look is by default the planned one.

    Later units can still show harm, but change no interval.
    """
    last = last or planned
    total, variance = sums(surprises, arms, shares)
    whole = planned * _inflation(share) * sigma**2
    counts = np.arange(1, total.shape[-1] + 1)
    early = boundary(variance, 0.5 * whole / 8, _EARLY)
    radius = np.where(counts == last, _Z_LAST * np.sqrt(variance), early)
    kept = np.minimum(counts, last) - 1
    gain, low, high = (((total + side * radius) / counts)[..., kept] for side in (0, -1, 1))
    harm = _ever(total < -boundary(variance, 0.1 * whole / 8, _FALSE_HARM))
    return Looks(gain, low, high, harm, is_unbalanced(arms, shares), last)


def wins_bets(terms: np.ndarray, least: Any) -> np.ndarray:
    """After each unit, whether betting on a gain has paid 40 to 1. No term can be below `least`.

    This holds even if the worst has not yet happened (Waudby-Smith and Ramdas, arXiv 2010.09686).
    """
    growth = (np.log1p(2.0**-j * terms / -least).cumsum(axis=-1) for j in range(1, 9))
    return _ever(sum(np.exp(np.minimum(each, 100)) for each in growth) / 8 >= _ODDS)


def wins_within(
    outcomes: np.ndarray, forecast: np.ndarray, arms: np.ndarray, shares: Any, ends: Any
) -> np.ndarray:
    """`wins_bets`, for outcomes and forecasts that cannot leave the range between `ends`."""
    least = np.minimum((ends[0] - forecast) / shares, (forecast - ends[1]) / (1 - shares))
    return wins_bets((arms - shares) * (outcomes - forecast) / (shares * (1 - shares)), least)


def carry_over(outcomes: np.ndarray, forecast: np.ndarray, arms: np.ndarray, shares: Any) -> float:
    """The z-score of a block's arm on the next block, whose own arm's effect is taken out."""
    if len(arms) < LEAST_UNITS:
        return 0.0
    shares = np.broadcast_to(shares, arms.shape)
    gain = sums(outcomes - forecast, arms, shares)[0][-1] / len(arms)
    following = outcomes[1:] - forecast[:-1] - gain * (arms - shares)[1:]
    total, variance = sums(following, arms[:-1], shares[:-1])
    return float(total[-1] / math.sqrt(variance[-1])) if variance[-1] else 0.0


def mean_interval(values: np.ndarray, planned: float, *, is_last: bool) -> tuple[float, float]:
    """For the mean of one arm's values, of which `planned` are expected in all."""
    n = len(values)
    radius = _Z_LAST * math.sqrt(n) if is_last else boundary(n, planned / 16, _EARLY)
    half = float(values.std(ddof=1) * radius / n)
    return float(values.mean()) - half, float(values.mean()) + half


def rare_mean_bound(mean: float, n: int, largest: float = 1.0) -> float:
    """The most that the true mean of `n` values from 0 to `largest` can be, by Chernoff's bound."""
    seen = low = min(max(mean / largest, 0.0), 1.0)
    high = 1.0
    while high - low > 1e-12:
        middle = (low + high) / 2
        divergence = (1 - seen) * math.log((1 - seen) / (1 - middle))
        divergence += seen * math.log(seen / middle) if seen else 0
        low, high = (middle, high) if n * divergence <= math.log(_ODDS) else (low, middle)
    return high * largest


def _ever(flags: Any) -> np.ndarray:
    return np.logical_or.accumulate(flags, axis=-1)
