"""A trial's verdict, which depends only on its plan, its ledger and its log."""

import functools
import math
import time
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.trials import limits, serve, statistics
from tf_offrl.trials.audit import Audit
from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.matching import LiveLog, match
from tf_offrl.trials.plan import Plan
from tf_offrl.trials.statistics import BETTER, BROKEN, CANNOT_TELL, GO_ON, HARM
from tf_offrl.trials.units import Units

_CLEAR = 1.96


class Judgement:
    """`gain`, `low` and `high` hold what a look after each of the first `n_units` would find.

    `doubts` are the reasons why a gain, however clear, cannot yet be called "better".
    """

    def __init__(self, plan: Plan, ledger: Ledger, log: LiveLog, wait: float = 0.0) -> None:
        """`wait` is the seconds for which an outcome may be late before it counts as lost."""
        self.plan, self.ledger, self.log = plan, ledger, log
        self.match = match(plan, ledger, log)
        if not (self.match.row >= 0).any():
            key = "times" if plan.block else "units"
            raise InputError(
                f"No row of the log belongs to the trial in {ledger.folder}, whose ledger has "
                f"{len(ledger.unit):,} steps. Pass the log that was written while it ran, with "
                f"the {key} that were given to Trial.act."
            )
        self.units = Units(plan, ledger, log, self.match, time.time() - wait)
        self.audit = Audit(plan, ledger, log, self.match, self.units)
        judged = self.units.judged
        self._arms, self._shares = ledger.arms[judged], ledger.shares[judged]
        least, self.outcomes, most = self.units.outcomes(log.reward, plan.reward)
        # A lost step counts against whatever is being claimed.
        self._worst = np.where(self._arms, least, most)
        self._look(np.where(self._arms, most, least))
        self.limits = [self._judge_limit(index) for index in range(len(plan.limits))]
        self.problems = self.audit.problems + self._outside_range()
        self.doubts = self._doubts()

    @property
    def verdict(self) -> str:
        if self.problems or any(row["verdict"] == BROKEN for row in self.limits):
            return BROKEN
        if self._is_harmful:
            return HARM
        if self.shows_a_gain and not self.doubts:
            return BETTER
        return CANNOT_TELL if self.is_last else GO_ON

    @property
    def shows_a_gain(self) -> bool:
        return self.n_units >= statistics.LEAST_UNITS and bool(self.low[-1] > 0)

    @property
    def was_trimmed(self) -> bool:
        """If so, the trial says nothing of the policy without its trim."""
        distance = abs(self.ledger.proposed - self.ledger.incumbent)[self.ledger.acted]
        return any(
            trim and (column >= min(0.99 * trim, math.floor(trim) or trim)).any()
            for column, trim in zip(distance.T, self.plan.trim, strict=False)
        )

    def arm(self, arm: int) -> dict[str, Any]:
        """Fallbacks and overrides count for the arm that was assigned, so their shares matter."""
        own = self.outcomes[: self.n_units][self._arms[: self.n_units] == arm]
        steps = self.ledger.arms[self.ledger.unit] == arm
        reasons = self.ledger.reason[steps] if arm else np.array([], str)
        known = serve.NOT_VALID, serve.OUT_OF_RANGE, serve.LIMIT, serve.STOPPED
        return {
            "units": len(own),
            "mean": float(own.mean()) if len(own) else None,
            "lost": self.audit.n_lost[arm],
            "overridden": _share(self.audit.overridden[steps & self.audit.is_paired]),
            "fallbacks": {name.replace(" ", "_"): _share(reasons == name) for name in known},
        }

    def _look(self, best: np.ndarray) -> None:
        """The last look is at the planned unit, or later if the least time had not then passed."""
        plan, ledger = self.plan, self.ledger
        began = ledger.written[np.unique(ledger.unit, return_index=True)[1]]
        self._is_late = began[self.units.judged] - began[0] >= plan.least_time
        last = max(plan.planned_units, int((~self._is_late).sum()) + 1)
        self.n_units, self.is_last = min(len(best), last), len(best) >= last
        look = functools.partial(
            statistics.look, planned=plan.planned_units, sigma=plan.sigma, share=plan.share
        )
        worst, usual, best_case = (
            look(each - self._forecast(each), self._arms, self._shares, last=last)
            for each in (self._worst, self.outcomes, best)
        )
        ends = usual.gain, worst.low, best_case.high
        self.gain, low, high = (each[: self.n_units] for each in ends)
        self.low, self.high = np.minimum(low, self.gain), np.maximum(high, self.gain)
        self._is_harmful = bool(best_case.harm.any())

    def _forecast(self, outcomes: np.ndarray) -> np.ndarray:
        first = self.plan.reward.mean
        return statistics.forecasts(
            outcomes, np.clip(first, *self.plan.outcome_range or [first] * 2)
        )

    def _judge_limit(self, index: int) -> dict[str, Any]:
        limit, values = self.plan.limits[index], self.log.outcomes[index]
        if limit.kind == "never":
            return limits.judge_never(limit, values, self.ledger, self.match)
        arms = self._arms[: self.n_units]
        return limits.judge_mean(limit, values, self.plan, arms, self.units, is_last=self.is_last)

    def _outside_range(self) -> list[str]:
        low, high = self.plan.outcome_range or (-np.inf, np.inf)
        outside = (self.outcomes < low) | (self.outcomes > high)
        if not (outside & (self.units.lost[self.units.judged] == 0)).any():
            return []
        return [f"A unit's outcome lies outside the planned range of {low:g} to {high:g}."]

    def _doubts(self) -> list[str]:
        plan, n = self.plan, self.n_units
        doubts = [
            f"The limit {row['limit']} is not yet shown to hold."
            for row in self.limits
            if row["verdict"] == CANNOT_TELL
        ]
        if not n:
            return doubts
        arms, shares = self._arms[:n], self._shares[:n]
        if not self._is_late[n - 1]:
            doubts.append("The least time has not passed, and a gain may fade.")
        if self.audit.may_hide_losses:
            doubts.append("The candidate's arm has lost more rows than the incumbent's.")
        if plan.outcome_range:
            worst = np.clip(self._worst[:n], *plan.outcome_range)
            bets = worst, self._forecast(worst), arms, shares, plan.outcome_range
            if not statistics.wins_within(*bets)[-1]:
                doubts.append("A rare loss within the planned range could still undo the gain.")
        if plan.per_step:
            outcomes = self.outcomes[:n]
            if statistics.carry_over(outcomes, self._forecast(outcomes), arms, shares) < -_CLEAR:
                doubts.append(
                    f"The {plan.unit} after one of the candidate's does worse, so its gain may be "
                    "borrowed from the future. Plan a trial with a longer --wash_out."
                )
        return doubts


def _share(flags: np.ndarray) -> float:
    return float(flags.mean()) if len(flags) else 0.0
