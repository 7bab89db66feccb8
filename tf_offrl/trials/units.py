"""From the steps of a trial to one outcome for each unit that has had its time."""

import numpy as np

from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.matching import LiveLog, Match
from tf_offrl.trials.plan import Measure, Plan


class Units:
    """`judged` has the units in the order in which they began, up to the first that is still open.

    In order of finishing, a candidate whose failures show late would look better than it is.
    `lost` counts each unit's steps that the log should hold by now and does not.
    """

    def __init__(
        self, plan: Plan, ledger: Ledger, log: LiveLog, match: Match, settled_by: float
    ) -> None:
        """An outcome is overdue if its unit last acted before `settled_by`, by the wall clock."""
        self._plan, self._n = plan, len(ledger.names)
        steps = np.arange(len(ledger.unit))
        is_paid = (match.row >= 0) & np.isfinite(log.reward[match.row])
        last = np.zeros(self._n, int)
        np.maximum.at(last, ledger.unit, steps)
        is_due, is_counted = self._counted(ledger, log, match)
        is_due &= ~_need_no_row(plan, ledger, log, is_paid, last)
        self.rows = np.flatnonzero(is_counted & (match.unit >= 0) & np.isfinite(log.reward))
        self._unit = match.unit[self.rows]
        self._n_rows = np.bincount(self._unit, minlength=self._n)
        self.lost = np.bincount(ledger.unit[is_due & ~is_paid], minlength=self._n)

        # The log has moved on from a unit once it has rows for well after the unit's last step.
        reach = steps[is_paid].max(initial=-1)
        is_passed = reach - last > 2 * _longest_wait(plan, ledger) - 2
        if plan.block:
            ends = (np.array(ledger.names, float) + 1) * plan.block
            is_over = ledger.time.max() + 1.5 * plan.step > ends
        else:
            is_over = np.bincount(self._unit, log.is_end[self.rows], self._n) > 0
            is_over |= self._n_rows + self.lost >= plan.horizon
            is_over |= is_passed & ~(plan.terminates & log.is_end.any())
        is_passed |= is_over & (np.bincount(ledger.unit, is_due & (steps > reach), self._n) == 0)
        is_overdue = is_passed & (ledger.written[last] <= settled_by)
        is_open = ~(is_over & (self.lost == 0)) & ~is_overdue
        self.lost = np.maximum(self.lost, ~is_over)  # Its last step never came.
        self.waiting_for = ledger.names[is_open.argmax()] if is_open.any() else None
        is_closed = ~np.logical_or.accumulate(is_open)
        self.judged = np.flatnonzero(is_closed & (self._n_rows + self.lost > 0))

    def outcomes(self, values: np.ndarray, logged: Measure, *, is_mean: bool = False) -> np.ndarray:
        """For the judged units, with the least, the usual and the most for each lost step."""
        seen = values[self.rows].astype(float)
        least, most = seen.min(initial=logged.least_step), seen.max(initial=logged.most_step)
        totals = np.bincount(self._unit, seen, self._n)
        totals = totals + np.outer([least, logged.step_mean, most], self.lost)
        if is_mean or self._plan.per_step:
            totals /= np.maximum(self._n_rows + self.lost, 1)
        return totals[:, self.judged]

    def _counted(self, ledger: Ledger, log: LiveLog, match: Match) -> tuple[np.ndarray, np.ndarray]:
        """Which steps of the ledger, and which rows of the log, come after their wash-out."""
        if not self._plan.block:
            return np.ones(len(ledger.unit), bool), np.ones(len(log.reward), bool)
        starts = np.full(self._n, np.inf)
        np.minimum.at(starts, ledger.unit, ledger.time)
        starts += self._plan.wash_out - self._plan.step / 2
        times = np.full(len(log.reward), np.nan) if log.time is None else log.time.copy()
        times[match.row[match.row >= 0]] = ledger.time[match.row >= 0]
        return ledger.time > starts[ledger.unit], times > starts[match.unit]


def _need_no_row(
    plan: Plan, ledger: Ledger, log: LiveLog, is_paid: np.ndarray, last: np.ndarray
) -> np.ndarray:
    """Calls that were repeated, and last steps whose reward would need one more row."""
    found = np.zeros(len(is_paid), bool)
    if plan.block:
        gaps = np.diff(ledger.time, append=np.inf)
        found = (abs(gaps) < plan.step / 2) | (log.needs_next & (gaps > 1.5 * plan.step))
    elif log.needs_next and is_paid[last].mean() < 0.5 * is_paid.mean():
        found[last] = True
    return found & ~is_paid


def _longest_wait(plan: Plan, ledger: Ledger) -> int:
    """The most steps of the ledger from one of an episode's steps to its next."""
    if plan.block or plan.horizon == 1:
        return 1
    order = np.argsort(ledger.unit, kind="stable")
    return int(np.diff(order)[np.diff(ledger.unit[order]) == 0].max(initial=1))
