"""Logs that write each action beside its result, and so a row late."""

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.reading import moves
from tf_offrl.data.reading.log import LIMITS, Log
from tf_offrl.data.reading.series import Series

_LATE = ("action", "reward", "propensity", "log_propensity", LIMITS)
_UNLIKELY, _LEAST_ROWS, _WIDEST = 1e-3, 30, 64


def align_actions(log: Log) -> None:
    """Afterwards a row has the action that was taken at its observation, and what that earned."""
    shift = log.settings.action_shift
    if shift is None:
        shift = log.reading.action_shift
    if shift is None and _may_be_late(log):
        shift = int(_is_late(log))
    log.decide(action_shift=shift)
    if not shift:
        return
    if log.settings.one_step:
        raise InputError("With TableColumns.one_step, there is no row before to shift actions to.")
    rows = np.arange(len(log)) + ~log.last
    for role in set(_LATE) & set(log.parts):
        log.parts[role] = [series.taken(rows) for series in log.parts[role]]
    # A formula's costs came with the action, but its readings belong to the observation.
    seen = {series.name for series in log.parts["observation"]}
    if "formula" in log.parts:
        columns = log.parts["formula"]
        columns[:] = [series if series.name in seen else series.taken(rows) for series in columns]
    log.parts.pop("next_observation", None)
    log.final = log.last.copy()
    if "reward" in log.parts:
        (paid,) = log.parts["reward"]
        rewards = np.where(log.final, 0, paid.rows[:, 0])
        log.parts["reward"] = [Series.of(paid.name, rewards, paid.garbled & ~log.final)]
    log.notes.append(
        "Each row holds the action and reward that led to it, so they were moved back a row. "
        "TableColumns.action_shift=0 leaves them."
    )


def _may_be_late(log: Log) -> bool:
    is_paired = "next_observation" in log.parts or log.stated.is_complete
    return "action" in log.parts and not (is_paired or log.settings.one_step or log.last.all())


def _is_late(log: Log) -> bool:
    firsts, unpaid = log.first & ~log.last, np.nan_to_num(log.column("reward")) == 0
    is_blank = np.all([s.absent & ~s.garbled for s in log.parts["action"]], axis=0)
    # After a gap in the log, a first row is an ordinary one.
    if (is_blank & unpaid)[firsts].mean() > 0.5 and is_blank[~log.first].mean() < 0.05:
        return True
    is_idle = unpaid.copy()
    for series in log.parts["action"]:  # The filler is 0, or for a choice -1.
        is_idle &= ~series.scan(lambda rows: (rows != 0) & (rows != -1))
    backward, forward = _explained(log)
    is_no_chance = is_idle[~log.first].mean() ** firsts.sum() < _UNLIKELY
    if is_idle[firsts].all() and is_no_chance:
        # A controller may well start at rest, so the later rows must agree, and the starts differ.
        if not (backward or forward):
            return firsts.sum() > 1
        seen = moves.head(log)
        if backward > 2 * forward and np.ptp(seen[firsts[: len(seen)]], axis=0).any():
            return True
    if log.may_refuse and backward > 0.7 and forward < 0.05 and len(log) >= _LEAST_ROWS:
        raise InputError(
            f"{log.title}: each action fits the change that led to its row, and not the change "
            "that follows. If a row holds the action and reward that led to it, set "
            "TableColumns.action_shift=1. If the action answers that row, set it to 0."
        )
    return False


def _explained(log: Log) -> tuple[float, float]:
    """Of what a row's observation leaves open about its action, the shares that the observation
    before it and the one after it explain. Both are 0 if there are too few rows to tell.

    Actions that change slowly resemble their neighbours, so what they explain does not count.
    """
    seen, actions = moves.head(log), moves.head(log, "action")
    rows = np.flatnonzero((~log.first & ~log.last)[: len(seen) - 1])
    if seen.shape[1] > _WIDEST or len(rows) < 3 * (2 * seen.shape[1] + 2 * actions.shape[1] + 1):
        return 0.0, 0.0

    def unexplained(*more: np.ndarray) -> float:
        inputs = np.column_stack([np.ones(len(rows)), seen[rows], *more])
        fitted = inputs @ np.linalg.lstsq(inputs, actions[rows])[0]
        return float(np.mean((actions[rows] - fitted) ** 2)) + 1e-6

    if unexplained() < 0.05:
        return 0.0, 1.0  # The row itself settles the action, as under a plain controller.
    near = actions[rows - 1], actions[rows + 1]
    before, after = (unexplained(*near, seen[rows + n]) / unexplained(*near) for n in (-1, 1))
    return 1 - before, 1 - after
