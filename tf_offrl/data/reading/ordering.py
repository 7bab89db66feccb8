"""Putting a table's rows in order, and finding where one row does not lead to the next.

A *key* is an episode's id, with that of its environment or agent. A *piece* is a key's rows that
were written together. Pieces of one key are one episode only if something shows that it goes on.
"""

import dataclasses
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.reading import clock as clocks
from tf_offrl.data.reading import units
from tf_offrl.data.reading.clock import Clock
from tf_offrl.data.reading.log import LIMITS, Log
from tf_offrl.data.reading.series import Series, distinct
from tf_offrl.data.roles import natural_order

_JOIN = "If the episodes do go on, set TableColumns.join=True."


def put_in_order(log: Log) -> bool:
    """Sorts the rows, and marks as `last` those that the next row does not continue.

    It says whether something other than the ends of files and of keys cut the episodes.
    """
    clocks.settle_columns(log)
    log.last[-1] = True
    if log.settings.one_step:
        log.last[:] = True
    if log.settings.max_gap is not None and not {"time", "step"} & set(log.parts):
        raise InputError("TableColumns.max_gap needs a time column. Set TableColumns.time.")
    orders_rows = {"episode", "stream", "time", "step", "episode_start"} & set(log.parts)
    if log.stated.is_complete:
        log.last[:-1] |= log.flag("episode_start")[1:]
    if log.settings.one_step or log.stated.is_complete or not (orders_rows or log.files[-1] > 0):
        return False
    _drop_repeats(log)
    keys, has_ids = _keys(log), "episode" in log.parts
    clock = clocks.read(log, "step") or clocks.read(log, "time")
    rows, sessions = np.argsort(keys, kind="stable"), np.zeros(len(log), int)
    if clock:
        clocks.run_forwards(log, clock, keys, rows)
    time = clock.times[:, 0] if clock else None
    # With no episode column, step numbers that repeat are counters that restart.
    restarts = bool(clock and clock.counts_steps and not has_ids and _repeats(keys, time))
    if time is not None and log.may_refuse and _repeats(keys, time):
        units.require_no_hidden_id(log, keys, time)
    pieces = _pieces(log, keys, rows, None if restarts else time)
    if clock and not restarts:
        sessions, pieces = _sessions(log, keys, pieces, rows, clock)
        rows = clocks.sort(log, clock, (sessions, keys))
    if (np.diff(rows) != 1).any():
        roles = ("episode", "stream", "step" if "step" in log.parts else "time")
        names = [series.name for role in roles for series in log.parts.get(role, ())]
        log.notes.append(f"Rows were sorted by {', '.join(names)}.")
        if time is not None and log.may_refuse and not log.settings.join:
            units.require_sound_order(log, rows, time, ", ".join(names))
        log.take(rows)
        keys, sessions, pieces = keys[rows], sessions[rows], pieces[rows]
        if clock:
            clock.times = clock.times[rows]
    same_key, ended = np.diff(keys) == 0, log.flagged_ends()[:-1]
    cuts = ~same_key | log.flag("episode_start")[1:]
    if clock and restarts:
        cuts |= _restarts(log, clock.times[:, 0])
    seams = same_key & (np.diff(pieces) != 0)
    broken = seams & ~cuts & ((np.diff(sessions) != 0) | ~_go_on(log, seams, cuts, keys, clock))
    _report_seams(log, broken, seams & ~cuts & ~broken, has_ids)
    cuts |= broken
    n_seams = int((broken | ~same_key).sum())
    if clock:
        _require_no_ties(log, clock, cuts)
        cuts |= clocks.breaks(log, clock, ~cuts & ~ended, is_second=False)
    if "step" in log.parts and (second := clocks.read(log, "time")):
        cuts |= clocks.breaks(log, second, ~cuts & ~ended, is_second=True)
    log.last = np.append(cuts, True)
    has_ends = {"terminal", "done", "next_observation"} & set(log.parts)
    if has_ids and not same_key.any() and not has_ends:
        log.notes.append("Every episode has one row, so each was read as a one-step decision.")
        log.settings = dataclasses.replace(log.settings, one_step=True)
    return bool(cuts.sum() > n_seams)


def _drop_repeats(log: Log) -> None:
    """A logger that tries again writes a row twice. On a coarse clock, many rows share a time."""
    role = "time" if "time" in log.parts else "step"
    if role not in log.parts or not log.allows("repeats") or log.request.to_act_on:
        return
    rows = np.flatnonzero((np.diff(log.parts[role][0].rows, axis=0) == 0).any(axis=1))
    rows = rows[log.same_id("episode", "stream")[rows]]
    if "episode" not in log.parts:  # Episodes of one step may well be alike.
        rows = rows[~log.flagged_ends()[rows]]
    n_ties = len(rows)
    compared = (group for role, group in log.parts.items() if role != LIMITS and n_ties)
    for series in (series for group in compared for series in group):
        now, later = series.rows[rows], series.rows[rows + 1]
        rows = rows[((now == later) | (now != now) & (later != later)).all(axis=1)]
    if 2 * len(rows) > n_ties:
        log.repaired("repeats", f"Rows that were written twice count once: {log.places(rows + 1)}.")
        log.take(np.delete(np.arange(len(log)), rows))


def _restarts(log: Log, time: np.ndarray) -> np.ndarray:
    """A counter begins again at much the same number each time."""
    cuts = np.diff(time) <= 0
    if log.may_refuse and cuts.mean() > 0.4 and len(np.unique(time[1:][cuts])) > 5:
        name = log.parts["step" if "step" in log.parts else "time"][0].name
        raise InputError(
            f'{log.title}: the column "{name}" repeats or goes back in {cuts.sum():,} rows, so it '
            "does not count an episode's steps. Name the episodes in TableColumns.episode, or set "
            "TableColumns.time='' to keep the file's order."
        )
    return cuts


def _require_no_ties(log: Log, clock: Clock, cuts: np.ndarray) -> None:
    if not len(ties := np.flatnonzero((np.diff(clock.times[:, 0]) == 0) & ~cuts)):
        return
    # A coarse clock may show one time twice. That is harmless if the rows came in order anyway.
    if clock.counts_steps or not (np.diff(log.origins)[~cuts] > 0).all():
        raise InputError(
            f"{log.place(ties[0] + 1)} has the same episode and time as {log.place(ties[0])}. If "
            "they belong to different episodes, list the columns that tell them apart in "
            "TableColumns.episode. If each row is a decision of its own, set "
            "TableColumns.one_step=True. Otherwise remove the repeat, or set TableColumns.time='' "
            "to keep the file's order."
        )
    log.notes.append(
        f"{len(ties):,} rows repeat the time before them, and keep their order: "
        f"{log.places(ties + 1)}."
    )


def _keys(log: Log) -> np.ndarray:
    """Keys go in the order of their names, so that shuffling the rows changes nothing."""
    keys = np.zeros(len(log), int)
    for index, series in enumerate(log.parts.get("episode", ())):
        if series.absent.any():
            cell = log.cell(int(series.absent.argmax()), "episode", index)
            raise InputError(f"{cell} is not an episode's name. Fix the cell.")
    for series in (*log.parts.get("episode", ()), *log.parts.get("stream", ())):
        keys = np.unique(keys * len(log) + _ranks(series), return_inverse=True)[1]
    return keys


def _ranks(series: Series) -> np.ndarray:
    names, indices = distinct(series.values)
    names = [name.removesuffix(".0") for name in names]
    ordered = sorted(set(names), key=lambda name: (natural_order(name), name))
    rank_of = {name: rank for rank, name in enumerate(ordered)}
    return np.array([rank_of[name] for name in names])[indices]


def _repeats(keys: np.ndarray, time: Any) -> bool:
    rows = np.lexsort((time, keys))
    return bool(((np.diff(keys[rows]) == 0) & (np.diff(time[rows]) == 0)).any())


def _pieces(log: Log, keys: np.ndarray, by_key: np.ndarray, time: np.ndarray | None) -> np.ndarray:
    """A number for each row, which changes with its file, after other keys, or as time restarts."""
    joins = log.settings.join or (log.settings.join is None and not log.allows("seams"))
    if joins or log.stated.has_spare_flags:
        return keys
    same_key = np.diff(keys[by_key]) == 0
    breaks = ~same_key | (np.diff(log.files[by_key]) != 0)
    run_lengths = np.diff(np.flatnonzero(np.diff(keys, prepend=-1, append=-1)))
    if (run_lengths == 1).mean() < 0.2:  # Otherwise episodes were logged side by side.
        breaks |= np.diff(by_key) != 1
    if time is not None:
        backwards = ~breaks & (np.diff(time[by_key]) < 0)
        if 3 * backwards.sum() <= (~breaks).sum():
            breaks |= backwards
        elif not _repeats(keys, time):  # Shuffled rows have no pieces.
            return keys
    pieces = np.empty_like(keys)
    pieces[by_key] = np.cumsum(np.append(0, breaks))
    return pieces


def _sessions(
    log: Log, keys: np.ndarray, pieces: np.ndarray, by_key: np.ndarray, clock: Clock
) -> tuple[np.ndarray, np.ndarray]:
    """Pieces that cover the same times are separate sessions, unless they fit into each other."""
    time, starts = clock.times[:, 0], np.flatnonzero(np.diff(pieces[by_key], prepend=-1))
    first, last = (f.reduceat(time[by_key], starts) for f in (np.minimum, np.maximum))
    same_key = np.diff(keys[by_key[starts]]) == 0
    shared = np.minimum(last[1:], last[:-1]) - np.maximum(first[1:], first[:-1])
    shorter = np.minimum((last - first)[1:], (last - first)[:-1])
    overlaps = same_key & (shared > shorter / 2)
    if log.allows("clock_changes") and (same_key & (shared > 0)).any():
        # A clock that was set back by some rows would otherwise shuffle those rows together.
        is_set_back = same_key & (shared > 2 * np.median(abs(np.diff(time[by_key])))) & ~overlaps
        if len(rows := by_key[starts[1:][is_set_back]]):
            log.repaired("clock_changes", f"The clock goes back at {log.places(rows)}.")
        overlaps |= is_set_back
    if not overlaps.any() or 2 * overlaps.sum() < (same_key & (shared > 0)).sum():
        return np.zeros_like(keys), pieces
    merged = np.lexsort((time, keys))
    gaps = np.diff(time[merged])[np.diff(keys[merged]) == 0]
    are_steps = clock.counts_steps and (gaps == 1).mean() > 0.5
    if gaps.all() and (are_steps or np.isclose(gaps, np.median(gaps), rtol=0.01).mean() > 0.9):
        return np.zeros_like(keys), keys
    restarts = np.append(False, same_key & (first[1:] <= last[:-1]))
    return np.cumsum(restarts)[pieces], pieces


def _go_on(
    log: Log, seams: np.ndarray, cuts: np.ndarray, keys: np.ndarray, clock: Clock | None
) -> np.ndarray:
    """At each seam between a key's pieces, whether something shows that the episode goes on."""
    found, rows, ends = np.zeros_like(seams), np.flatnonzero(seams), log.flagged_ends()
    settings = log.settings
    if settings.join is False or not len(rows):
        return found
    if "next_observation" in log.parts:
        found[rows] = log.leads_on()[rows]
    elif clock:
        gaps = np.diff(clock.times[:, 0])
        inside = gaps[~seams & ~cuts]
        usual = np.quantile(inside, [0.5, 0.99], method="lower") if len(inside) else [np.inf] * 2
        given = settings.max_gap is not None and "episode" not in log.parts
        longest = settings.longest_gap(clock.unit or 1) if given else max(1.5 * usual[0], usual[1])
        found = gaps <= longest
    elif log.flag("episode_start").any():
        found[rows] = True
    elif "episode" in log.parts and keys[0] != keys[-1]:
        last_rows = np.flatnonzero(np.diff(keys, append=-1))
        if (np.diff(log.origins)[rows] == 1).all():  # No id comes back: these are shards.
            found[rows] = True
        elif ends.sum() == ends[last_rows].sum():  # No id ends twice.
            found[rows] = ends[last_rows[keys[rows]]]
    return found


def _report_seams(log: Log, broken: np.ndarray, joined: np.ndarray, has_ids: bool) -> None:
    unflagged, new_file = ~log.flagged_ends()[:-1], np.diff(log.files) != 0
    broken = broken & unflagged
    if len(rows := np.flatnonzero(broken & (has_ids | ~new_file))):
        cause = "An episode's id comes back" if has_ids else "The log starts again"
        log.warnings.append(
            f"{cause} in {len(rows):,} places with nothing to show that the episode goes on, so "
            f"a new one starts there: {log.places(rows + 1)}. {_JOIN}"
        )
    elif broken.any():
        log.notes.append(f"The end of a file ended an episode in {broken.sum():,} places. {_JOIN}")
    # Shards that were dealt out row by row have a seam nearly everywhere.
    if 0 < (n_joined := (joined & unflagged & new_file).sum()) < len(log) / 2:
        log.notes.append(
            f"An episode goes on in the next file in {n_joined:,} places. If each file's end ends "
            "it, set TableColumns.join=False."
        )
