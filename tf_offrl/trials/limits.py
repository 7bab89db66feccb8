"""What a trial shows of each limit, in the candidate's arm."""

from typing import Any

import numpy as np

from tf_offrl.trials import statistics
from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.matching import Match
from tf_offrl.trials.plan import Limit, Plan
from tf_offrl.trials.statistics import BROKEN, CANNOT_TELL
from tf_offrl.trials.units import Units

HELD = "held"
_LEAST_UNITS, _RARE = 5, 30


def judge_never(limit: Limit, margins: np.ndarray, ledger: Ledger, match: Match) -> dict[str, Any]:
    """The figures are the share of units with a breach. Open units and wash-outs count too.

    A breach is the candidate's if it begins once the candidate has acted in the unit, or for a
    condition on the action alone, at a step where it acted.
    """
    steps = np.flatnonzero(match.row >= 0)
    if np.isnan(ledger.time).all():
        steps = steps[np.argsort(ledger.unit[steps], kind="stable")]
    unit, acted, breached = ledger.unit[steps], ledger.acted[steps], margins[match.row[steps]] > 0
    goes_on = np.append(False, (np.diff(unit) == 0) | np.isfinite(ledger.time[steps][1:]))
    first = np.full(len(ledger.names), len(steps))
    np.minimum.at(first, unit[acted], np.flatnonzero(acted))
    begins = breached & ~(np.roll(breached, 1) & goes_on)
    is_ours = breached & acted
    if not limit.is_about_the_action:
        is_ours = begins & (np.arange(len(steps)) >= first[unit])
    seen = np.unique(unit)
    n_other, n = (int((ledger.arms[seen] == arm).sum()) for arm in (0, 1))
    share = len(np.unique(unit[is_ours])) / max(n, 1)
    others = len(np.unique(unit[breached & (ledger.arms[unit] == 0)])) / max(n_other, 1)
    return {
        "limit": limit.limit,
        "estimate": share,
        "low": 1 - statistics.rare_mean_bound(1 - share, n, 1.0) if share else 0.0,
        "high": statistics.rare_mean_bound(share, n, 1.0),
        "logged": others,
        "verdict": BROKEN if share else HELD if n else CANNOT_TELL,
    }


def judge_mean(
    limit: Limit, values: np.ndarray, plan: Plan, arms: np.ndarray, units: Units, *, is_last: bool
) -> dict[str, Any]:
    """`arms` are those of the first judged units. `logged` is the incumbent's figure."""
    outcomes = units.outcomes(values, limit.logged, is_mean=plan.horizon == 1)[:, : len(arms)]
    outcomes *= limit.scale
    (least, usual, most), others = outcomes[:, arms == 1], outcomes[1, arms == 0]
    row: dict[str, Any] = {"limit": limit.limit, **dict.fromkeys(("estimate", "low", "high"))}
    row |= {"logged": float(others.mean()) if len(others) else limit.scale * limit.logged.mean}
    if len(usual) < _LEAST_UNITS:
        return row | {"verdict": CANNOT_TELL}
    expected = plan.planned_units * plan.share
    low = statistics.mean_interval(least, expected, is_last=is_last)[0]
    high = statistics.mean_interval(most, expected, is_last=is_last)[1]
    largest = max(limit.scale * limit.logged.largest, outcomes.max())
    # The normal interval has no width when nothing was seen.
    if least.min() >= 0 and largest > 0 and np.count_nonzero(most) < min(_RARE, len(most) / 2):
        high = max(high, statistics.rare_mean_bound(most.mean(), len(most), largest))
    verdict = HELD if high <= limit.bound else BROKEN if low > limit.bound else CANNOT_TELL
    if len(usual) < statistics.LEAST_UNITS / 2 and verdict == HELD:
        verdict = CANNOT_TELL
    return row | {"estimate": float(usual.mean()), "low": low, "high": high, "verdict": verdict}
