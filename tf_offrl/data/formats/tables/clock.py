"""What the time column says about the order of the rows, and about breaks between them."""

import datetime
from collections.abc import Sequence

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.shards import Log

_LONG_PAUSE = 10  # Times the usual gap.


def read(log: Log, settings: TableColumns) -> np.ndarray | None:
    """Two readings for each row, the likelier first. They differ only for ambiguous dates."""
    if "time" not in log.parts:
        if settings.max_gap is not None:
            raise InputError("TableColumns.max_gap needs a time column. Set TableColumns.time.")
        return None
    (series,) = log.parts["time"]
    times = series.values
    # A row that holds only the last observation may have no step number either.
    blank = np.isnan(times).all(axis=1) & ~series.garbled & log.parts["action"][0].absent()
    if len(rows := np.flatnonzero(blank[1:])):
        times = times.copy()
        times[rows + 1] = np.nextafter(times[rows], np.inf)
    unread = ~np.isfinite(times)
    if unread.any(axis=0).all():
        never = unread.all(axis=1)
        row = int((never if never.any() else unread[:, unread.sum(axis=0).argmin()]).argmax())
        kind = "a step number or a time" if never.any() else "a date in the order of the others"
        raise InputError(f"{log.problem(row, 'time', 0, kind)}. Fix the cell.")
    return _likelier_first(times)


def stamps(log: Log) -> np.ndarray | None:
    """Each row's time. A row that has none takes that of the row before."""
    if "time" not in log.parts:
        return None
    times = log.parts["time"][0].values
    known = np.where(np.isfinite(times).any(axis=1), np.arange(len(log)), 0)
    times = times[np.maximum.accumulate(known)]
    if not np.isfinite(times).all(axis=0).any():
        return None
    time = _likelier_first(times)[:, 0]
    return np.round(time * 1e6).astype(np.int64).view("datetime64[us]") if log.has_dates else time


def _likelier_first(times: np.ndarray) -> np.ndarray:
    usable = np.flatnonzero(np.isfinite(times).all(axis=0))
    return times[:, usable[np.argsort(np.ptp(times[:, usable], axis=0))][[0, -1]]]


def sort(log: Log, times: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    rows = np.lexsort((times[:, 0], *keys))
    if (times[:, 0] != times[:, 1]).any():
        differs = rows != np.lexsort((times[:, 1], *keys))
        _require_settled(log, rows[differs], "the order of the rows")
    return rows


def restarts(log: Log, time: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Where a step counter starts again."""
    gaps = np.where(cuts, np.nan, np.diff(time))
    ended = (log.flag("terminal") | log.flag("timeout"))[:-1]
    if len(ties := np.flatnonzero((gaps == 0) & ~ended)) and (gaps > 0).any():
        log.warnings.append(
            f"{len(ties):,} rows repeat the step before them, and each began a new episode: "
            f"{log.places(ties + 1)}. If several episodes ran side by side, set "
            "TableColumns.episode. If the clock is only coarse, set TableColumns.time=''."
        )
    return gaps <= 0


def breaks(log: Log, times: np.ndarray, cuts: np.ndarray, settings: TableColumns) -> np.ndarray:
    """Where steps are skipped, or a pause is longer than `max_gap`."""
    gaps = np.diff(times[:, 0])
    _check_ties(log, np.flatnonzero((gaps == 0) & ~cuts), cuts)
    open_ended = ~cuts & ~(log.flag("terminal") | log.flag("timeout"))[:-1]
    if settings.max_gap is not None:
        long, other = (np.diff(times, axis=0) > settings.longest_gap * (1 + 1e-6)).T & open_ended
        _require_settled(log, np.flatnonzero(long != other) + 1, "the length of a pause")
        if long.sum() > open_ended.sum() / 2:
            log.warnings.append(
                f"Most rows lie further apart than TableColumns.max_gap={settings.max_gap!r}. "
                f"The usual gap is {_duration(log, np.median(gaps[open_ended]))}."
            )
        if long.any():
            log.notes.append(
                f"Episodes were cut at {long.sum():,} pauses longer than {settings.max_gap}, "
                f"before {log.places(np.flatnonzero(long) + 1)}."
            )
        return long
    if not log.has_dates and not cuts.all() and (gaps[~cuts] == 1).mean() > 0.5:
        if len(skips := np.flatnonzero((gaps > 1) & open_ended)):
            log.warnings.append(
                f"Step numbers skip in {len(skips):,} places, after {log.places(skips)}. "
                "Episodes were cut there."
            )
        return gaps > 1
    _warn_of_pauses(log, np.where(open_ended, gaps, 0))
    return np.zeros_like(cuts)


def _check_ties(log: Log, ties: np.ndarray, cuts: np.ndarray) -> None:
    if not len(ties):
        return
    # A coarse clock may show one time twice. That is harmless if the rows came in order anyway.
    if not (log.has_dates and (np.diff(log.origins)[~cuts] > 0).all()):
        raise InputError(
            f"{log.place(ties[0] + 1)} has the same episode and time as {log.place(ties[0])}. If "
            "they belong to different episodes, list the columns that tell them apart in "
            "TableColumns.episode. If each row is a decision of its own, set "
            "TableColumns.one_step=True. Otherwise remove the repeat, or set TableColumns.time='' "
            "to keep the file's order."
        )
    log.warnings.append(
        f"{len(ties):,} rows repeat the time before them, and keep their order: "
        f"{log.places(ties + 1)}. If they belong to different units, set TableColumns.episode."
    )


def _warn_of_pauses(log: Log, gaps: np.ndarray) -> None:
    usual = np.median(gaps[gaps > 0]) if (gaps > 0).any() else np.inf
    if n_pauses := (gaps > _LONG_PAUSE * usual).sum():
        example = f"{2 * usual:g}"
        if log.has_dates:
            example = f"'{usual / 30:g}min'" if usual % 30 == 0 else f"'{example}s'"
        log.warnings.append(
            f"Rows are usually {_duration(log, usual)} apart, but episodes span {n_pauses:,} much "
            f"longer pauses. The longest is a gap of {_duration(log, gaps.max())}, before "
            f"{log.place(int(gaps.argmax()) + 1)}. To cut episodes there, set "
            f"TableColumns.max_gap={example}."
        )


def _duration(log: Log, gap: float) -> str:
    if not log.has_dates:
        return f"{gap:g}"
    return f"{gap:.3g} s" if gap < 60 else str(datetime.timedelta(seconds=round(gap)))


def _require_settled(log: Log, rows: np.ndarray, what: str) -> None:
    if len(rows):
        raise InputError(
            f"{log.place(int(rows[0]))}: the date could have its day or its month first, and "
            f"{what} depends on it. Set TableColumns.day_first."
        )
