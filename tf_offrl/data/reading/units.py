"""Refusing a log in which an ignored column tells units apart, or says how episodes end."""

import re

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.features import as_numbers
from tf_offrl.data.reading import moves
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series, distinct

_LOOKS_LIKE_A_MARK = re.compile(
    r"(^|_)(id|idx|uid|uuid|key|done|ended|reset|terminal|terminated|truncated|timeout|finished)s?$"
    r"|^(is_?)?(end|last|first|start|final|over|trunc|term|success|game_?over)$"
    r"|^(run|session|trial|unit|batch|patient|user|agent|seed|worker|game|case|subject|stay|device"
    r"|episode|ep|traj|trajectory)_?(id|no|nr|num|number|name|index)?$"
)
_UNLIKELY = 1e-3


def require_no_hidden_id(log: Log, keys: np.ndarray, time: np.ndarray) -> None:
    """For rows that share their times, and follow each other in the file."""
    is_tied = (np.diff(time) == 0) & (np.diff(keys) == 0)
    if is_tied.mean() < 0.2 or log.settings.join:
        return
    for series in (*log.parts["ignored"], *(s for s in log.parts["observation"] if s.is_text)):
        values, codes = distinct(series.values)
        n_distinct = len(np.unique(np.column_stack([keys, time, codes]), axis=0))
        if n_distinct == len(log) and len(values) <= 2 / (1 - min(is_tied.mean(), 0.999)):
            raise _refusal(log, series, "tells apart the rows that have one time", is_tied)


def require_one_unit_an_episode(log: Log) -> None:
    """A transition from one unit to another shows as a jump in the observation."""
    inside = ~log.last & ~np.roll(log.final, -1)
    if not log.may_refuse or log.settings.join or not inside.any() or log.stated.is_complete:
        return
    table = moves.head(log)
    for series in log.parts["ignored"] if "next_observation" not in log.parts else ():
        codes = distinct(series.values[: len(table)])[1]
        changes = inside[: len(table) - 1] & (np.diff(codes) != 0)
        if _is_interleaved(table, codes, changes):
            raise _refusal(log, series, "alternates between separate series of rows", changes)
        # A flag changes twice, and the jump is at one of the two.
        for rows in (changes, changes & (codes[1:] == 0), changes & (codes[1:] != 0)):
            stays = inside[: len(changes)] & ~changes
            if _is_a_mark(series) and moves.are_jumps(table, np.flatnonzero(rows), stays):
                raise _refusal(log, series, "changes where the observation jumps", rows)


def require_no_hidden_ending(log: Log) -> None:
    """A flag that is set on the last rows of only some episodes may mark the end of the task."""
    if not log.may_refuse or log.terminal.any() or log.settings.terminal is not None:
        return
    is_end = log.last | np.roll(log.final, -1)
    for series in (
        () if log.request.ignore_done or "terminal" in log.parts else log.parts["ignored"]
    ):
        values, codes = distinct(series.values)
        if len(values) != 2 or set(numbers := as_numbers(values)) != {0, 1}:
            continue
        is_set = numbers[codes] == 1
        is_clear = _is_a_mark(series) or is_end.mean() ** is_set.sum() < _UNLIKELY
        if is_clear and is_end[is_set].all() and is_set.sum() < log.last.sum():
            raise InputError(
                f'{log.title}: the ignored column "{series.name}" is set only where an episode '
                f"ends: {log.places(np.flatnonzero(is_set))}. If the task is over there, set "
                f"TableColumns.terminal={series.name!r}, and otherwise TableColumns.terminal=''."
            )


def _is_interleaved(table: np.ndarray, codes: np.ndarray, changes: np.ndarray) -> bool:
    """Whether rows lie far nearer to the last one with their value than to the one before."""
    order = np.argsort(codes, kind="stable")
    is_pair = (np.diff(codes[order]) == 0) & np.append(False, changes)[order[1:]]
    if changes.mean() < 0.3 or is_pair.sum() < 6:
        return False
    earlier, rows = order[:-1][is_pair], order[1:][is_pair]
    own, other = moves.between(table, earlier, rows), moves.between(table, rows - 1, rows)
    return bool(np.mean(own < other / 2) > 0.8)


def _is_a_mark(series: Series) -> bool:
    words = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", "_", series.name).casefold()
    return bool(_LOOKS_LIKE_A_MARK.search(words))


def _refusal(log: Log, series: Series, evidence: str, before: np.ndarray) -> InputError:
    return InputError(
        f'{log.title}: the column "{series.name}" {evidence}, as at '
        f"{log.places(np.flatnonzero(before) + 1)}. If it is an id, list it in "
        "TableColumns.episode, and if it is an end flag, name it as TableColumns.terminal or "
        "timeout. If each row is a decision of its own, set TableColumns.one_step=True. If the "
        "rows do follow each other, set TableColumns.join=True."
    )
