"""Refusing a log whose units or endings are not where its columns were taken to put them."""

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
_LOOKS_LIKE_A_LIMIT = re.compile(r"trunc|time_?(limit|d?_?out|up)|of_?time|horizon|max_?step", re.I)
_UNLIKELY, _TURNS = 1e-3, 32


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
    table, runs = moves.head(log), np.cumsum(np.append(True, ~is_tied))
    places = (np.arange(len(log)) - np.searchsorted(runs, runs))[: len(table)]
    if _is_interleaved(table, places, np.diff(places) != 0):
        raise _refusal(log, None, "tells apart the series that share their times", is_tied)


def require_sound_order(log: Log, order: np.ndarray, time: np.ndarray, names: str) -> None:
    """Sorting by a column that only has a clock's or an id's name tears the rows apart."""
    table, follows = moves.head(log), (np.diff(time) != 0) & log.same_id("episode")
    rows, order = np.flatnonzero(follows[: len(table) - 1]), order[order < len(table)]
    if len(rows) < max(20, len(table) / 2):
        return
    given, moved = moves.between(table, rows, rows + 1), moves.between(table, order[:-1], order[1:])
    if np.median(moved) > 2 * np.median(given) > 0:
        raise InputError(
            f"{log.title}: the observations run on in the file's order, but jump when the rows are "
            f"sorted by {names}. Name the right columns in TableColumns.episode and time, where '' "
            "means none, or set TableColumns.join=True to sort them anyway."
        )


def require_one_unit_an_episode(log: Log) -> None:
    """A transition from one unit to another shows as a jump in the observation."""
    inside = ~log.last & ~np.roll(log.final, -1)
    is_known = log.settings.join or log.stated.is_complete or "next_observation" in log.parts
    if is_known or not log.may_refuse or not inside.any():
        return
    table, flagged = moves.head(log), np.flatnonzero(log.terminal & ~log.final)
    has_ids = "episode" in log.parts
    jumps_in, jumps_out = (moves.are_jumps(table, flagged - back, inside) for back in (1, 0))
    if len(flagged) >= 3 and jumps_in and not (jumps_out or has_ids):
        raise InputError(
            f"{log.title}: the observation jumps before each end flag and not after it, as at "
            f"{log.places(flagged)}. If it marks first rows, as in CleanRL, move it up a row, or "
            "name it in TableColumns.episode_start. Otherwise, set TableColumns.join=True."
        )
    for series in log.parts["ignored"]:
        codes = distinct(series.values[: len(table)])[1]
        changes = inside[: len(table) - 1] & (np.diff(codes) != 0)
        if _is_interleaved(table, codes, changes):
            raise _refusal(log, series, "alternates between separate series of rows", changes)
        # An id never comes back, and a flag is set on single rows. A mode does neither.
        n_changes, stays = np.count_nonzero(np.diff(codes)), inside[: len(changes)] & ~changes
        is_flag = n_changes >= 2 * np.count_nonzero(codes) - 2 and "time" not in log.parts
        is_suspect = (is_flag or n_changes == codes.max()) and changes.sum() >= 3 and not has_ids
        if n_changes == codes.max() and not has_ids and 0 < changes.sum() < n_changes / 2 - 2:
            raise _refusal(log, series, "changes where episodes end, but also within them", changes)
        # A flag changes twice, and the jump is at one of the two.
        for marks in (changes, changes & (codes[1:] == 0), changes & (codes[1:] != 0)):
            rows = np.flatnonzero(marks)
            # A set point or the hour jumps alone, so an unknown name needs most columns to jump.
            parts = [table] if _is_a_mark(series) else table.T[:, :, None] if is_suspect else []
            if 2 * sum(moves.are_jumps(part, rows, stays) for part in parts) > len(parts):
                raise _refusal(log, series, "changes where the observation jumps", marks)
    if not {"episode", "stream", "time", "step"} & set(log.parts) and _takes_turns(log, table):
        raise _refusal(log, None, "tells apart the series that take turns", inside)


def _takes_turns(log: Log, table: np.ndarray) -> bool:
    """Whether each row is a stranger to the next, but close to one a few rows on."""
    rows, lags = np.arange(min(len(table) - _TURNS, 500)), range(1, _TURNS + 1)
    if len(rows) < 100:
        return False
    far = np.array([np.median(moves.between(table, rows, rows + lag)) for lag in lags])
    is_near = (0 < far) & (far < far[0] / 3) & (np.median(log.lengths()) > 2 * np.array(lags))
    return bool(is_near.any() and far[0] > 0.8 * np.median(far))


def require_no_hidden_ending(log: Log) -> None:
    """A column that is unusual only on last rows, and not alike on all, says how episodes end."""
    is_told = "terminal" in log.parts or log.settings.terminal is not None
    if is_told or not log.may_refuse or log.request.ignore_done:
        return
    is_end = log.last | np.roll(log.final, -1)
    for series in log.parts["ignored"] if not is_end.all() else ():
        values, codes = distinct(series.values)
        is_set = codes != codes[is_end.argmin()]
        is_clear = _is_a_mark(series) or is_end.mean() ** is_set.sum() < _UNLIKELY
        # What every end has, such as its return, says nothing unless it is words that differ.
        is_alike = is_set.sum() >= log.last.sum() and np.isnan(as_numbers(values[:9])).sum() < 3
        is_limit = _LOOKS_LIKE_A_LIMIT.search(series.name) and "timeout" not in log.parts
        role, meaning = ("timeout", "at time limits") if is_limit else ("terminal", "as tasks end")
        is_open = log.settings.timeout is None if is_limit else not log.terminal.any()
        if is_open and is_clear and is_set.any() and is_end[is_set].all() and not is_alike:
            raise InputError(
                f'{log.title}: the ignored column "{series.name}" changes only where an episode '
                f"ends: {log.places(np.flatnonzero(is_set))}. If it is 1 {meaning}, set "
                f"TableColumns.{role}={series.name!r}. If it shows that in another way, add such a "
                f"flag. Otherwise, set TableColumns.{role}=''."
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


def _refusal(log: Log, series: Series | None, evidence: str, before: np.ndarray) -> InputError:
    column = f'the column "{series.name}"' if series else "a column is needed that"
    return InputError(
        f"{log.title}: {column} {evidence}, as at "
        f"{log.places(np.flatnonzero(before) + 1)}. If it is an id, list it in "
        "TableColumns.episode, and if it is an end flag, name it as TableColumns.terminal or "
        "timeout. If each row is a decision of its own, set TableColumns.one_step=True. If the "
        "rows do follow each other, set TableColumns.join=True."
    )
