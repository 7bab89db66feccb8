"""Putting a table's rows in order, and finding where one row does not lead to the next.

A *key* is an episode's id, with that of its environment or agent. A *piece* is a key's rows that
were written together. Pieces of one key are one episode only if something shows that it goes on.
"""

import dataclasses

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables import clock
from tf_offrl.data.formats.tables.cells import Series, distinct
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.roles import natural_order
from tf_offrl.data.formats.tables.shards import Log

_JOIN = "If the episodes do go on, set TableColumns.join=True."


@dataclasses.dataclass
class Ordering:
    """`cuts` marks the rows that the next row does not continue.

    `n_seams` counts those that say nothing of time limits: the ends of files and of keys.
    """

    cuts: np.ndarray
    n_seams: int
    keys_are_unique: bool = False


def put_in_order(log: Log, settings: TableColumns) -> Ordering:
    """Sorts the log's rows by key and time."""
    if settings.one_step:
        return Ordering(np.ones(len(log), bool), 0)
    keys, has_ids = _keys(log), "episode" in log.parts
    times = clock.read(log, settings)
    time = None if times is None else times[:, 0]
    rows, sessions = np.argsort(keys, kind="stable"), np.zeros(len(log), int)
    # With no episode column, step numbers that repeat are counters that restart.
    counts = time is not None and not has_ids and not log.has_dates and _repeats(keys, time)
    pieces = _pieces(log, keys, rows, None if counts else time, settings)
    if times is not None and not counts:
        sessions, pieces = _sessions(log, keys, pieces, rows, times[:, 0])
        rows = clock.sort(log, times, (sessions, keys))
    if (np.diff(rows) != 1).any():
        names = [s.name for role in ("episode", "stream", "time") for s in log.parts.get(role, ())]
        log.notes.append(f"Rows were sorted by {', '.join(names)}.")
        log.take(rows)
        keys, sessions, pieces = keys[rows], sessions[rows], pieces[rows]
        times = None if times is None else times[rows]
    same_key = np.diff(keys) == 0
    cuts = ~same_key | log.flag("episode_start")[1:]
    if counts and times is not None:
        cuts |= clock.restarts(log, times[:, 0], cuts)
    seams = same_key & (np.diff(pieces) != 0)
    broken = (
        seams
        & ~cuts
        & ((np.diff(sessions) != 0) | ~_go_on(log, seams, cuts, keys, times, settings))
    )
    _report_seams(log, broken, seams & ~cuts & ~broken, has_ids)
    cuts |= broken
    n_seams = int((broken | ~same_key).sum()) + 1
    if times is not None:
        cuts |= clock.breaks(log, times, cuts, settings)
    return Ordering(np.append(cuts, True), n_seams, has_ids and not same_key.any())


def flagged_ends(log: Log) -> np.ndarray:
    return log.flag("terminal") | log.flag("timeout") | log.flag("episode_end")


def leads_on(log: Log, rows: np.ndarray) -> np.ndarray:
    """Whether each row's next observation is the observation of the row after it."""
    now, later = log.parts["observation"], log.parts["next_observation"]
    if [s.rows.shape[1] for s in now] != [s.rows.shape[1] for s in later]:  # Packed differently.
        return _same(
            np.hstack([s.rows[rows] for s in later]), np.hstack([s.rows[rows + 1] for s in now])
        )
    pairs = zip(later, now, strict=True)
    return np.all([_same(a.rows[rows], b.rows[rows + 1]) for a, b in pairs], axis=0)


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if first.shape != second.shape:
        return np.zeros(len(first), bool)
    if object in (first.dtype, second.dtype):
        return (first == second).all(axis=1)
    return np.isclose(first, second, rtol=1e-6, atol=1e-7).all(axis=1)


def _keys(log: Log) -> np.ndarray:
    """Keys go in the order of their names, so that shuffling the rows changes nothing."""
    keys = np.zeros(len(log), int)
    for index, series in enumerate(log.parts.get("episode", ())):
        if (absent := series.absent()).any():
            problem = log.problem(int(absent.argmax()), "episode", index, "an episode's name")
            raise InputError(f"{problem}. Fix the cell.")
    for series in (*log.parts.get("episode", ()), *log.parts.get("stream", ())):
        keys = np.unique(keys * len(log) + _ranks(series), return_inverse=True)[1]
    return keys


def _ranks(series: Series) -> np.ndarray:
    names, indices = distinct(series.values)
    names = [name.removesuffix(".0") for name in names]
    ordered = sorted(set(names), key=lambda name: (natural_order(name), name))
    rank_of = {name: rank for rank, name in enumerate(ordered)}
    return np.array([rank_of[name] for name in names])[indices]


def _repeats(keys: np.ndarray, time: np.ndarray) -> bool:
    rows = np.lexsort((time, keys))
    return bool(((np.diff(keys[rows]) == 0) & (np.diff(time[rows]) == 0)).any())


def _pieces(
    log: Log, keys: np.ndarray, by_key: np.ndarray, time: np.ndarray | None, settings: TableColumns
) -> np.ndarray:
    """A number for each row, which changes with its file, after other keys, or as time restarts."""
    if settings.join or settings.as_in_1_0:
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
    log: Log, keys: np.ndarray, pieces: np.ndarray, by_key: np.ndarray, time: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Pieces that cover the same times are separate sessions, unless they fit into each other."""
    starts = np.flatnonzero(np.diff(pieces[by_key], prepend=-1))
    first, last = (f.reduceat(time[by_key], starts) for f in (np.minimum, np.maximum))
    same_key = np.diff(keys[by_key[starts]]) == 0
    shared = np.minimum(last[1:], last[:-1]) - np.maximum(first[1:], first[:-1])
    shorter = np.minimum((last - first)[1:], (last - first)[:-1])
    overlaps = same_key & (shared > shorter / 2)
    if not overlaps.any() or 2 * overlaps.sum() < (same_key & (shared > 0)).sum():
        return np.zeros_like(keys), pieces
    merged = np.lexsort((time, keys))
    gaps = np.diff(time[merged])[np.diff(keys[merged]) == 0]
    are_steps = not log.has_dates and (gaps == 1).mean() > 0.5
    if gaps.all() and (are_steps or np.isclose(gaps, np.median(gaps), rtol=0.01).mean() > 0.9):
        return np.zeros_like(keys), keys
    restarts = np.append(False, same_key & (first[1:] <= last[:-1]))
    return np.cumsum(restarts)[pieces], pieces


def _go_on(
    log: Log,
    seams: np.ndarray,
    cuts: np.ndarray,
    keys: np.ndarray,
    times: np.ndarray | None,
    settings: TableColumns,
) -> np.ndarray:
    """At each seam between a key's pieces, whether something shows that the episode goes on."""
    found, rows, ends = np.zeros_like(seams), np.flatnonzero(seams), flagged_ends(log)
    if settings.join is False or not len(rows):
        return found
    if "next_observation" in log.parts:
        found[rows] = leads_on(log, rows)
    elif times is not None:
        gaps = np.diff(times[:, 0])
        inside = gaps[~seams & ~cuts]
        usual = np.quantile(inside, [0.5, 0.99], method="lower") if len(inside) else [np.inf] * 2
        given = settings.max_gap is not None and "episode" not in log.parts
        found = gaps <= (settings.longest_gap if given else max(1.5 * usual[0], usual[1]))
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
    unflagged, new_file = ~flagged_ends(log)[:-1], np.diff(log.files) != 0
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
