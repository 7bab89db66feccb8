"""What a time column says about the order of the rows, and about breaks between them."""

import dataclasses
import datetime
from collections.abc import Sequence

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.columns import SECONDS
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series
from tf_offrl.data.reading.times import UNSTATED_DAY, runs_on

_HOUR, _DAY = 3600, 86_400
_MISSED_ROW, _LONG_PAUSE = 1.5, 10  # Times the usual gap.
_JITTERS, _STEADY = 3, 8


@dataclasses.dataclass
class Clock:
    """Two readings for each row, the likelier first. They differ only for ambiguous dates.

    `unit` is the seconds in 1, if that is known.
    """

    times: np.ndarray
    are_dates: bool
    unit: float | None

    @property
    def counts_steps(self) -> bool:
        return self.unit is None

    def duration(self, gap: float) -> str:
        if self.unit is None:
            return f"{gap:g}"
        seconds = gap * self.unit
        return f"{seconds:.3g} s" if seconds < 60 else str(datetime.timedelta(0, round(seconds)))


def settle_columns(log: Log) -> None:
    """Leaves "time" as one column. Beside a clock, "step" stays only if it counts the rows."""
    pieces = [*log.parts.get("date", ()), *log.parts.get("time", ())]
    is_named = len(log.parts.get("time", ())) > 1
    if len(pieces) == 2 and log.dated:
        date, time = sorted(pieces, key=lambda series: -np.nanmax(series.values, initial=0))
        within = time.values - UNSTATED_DAY * (np.nanmin(time.values, initial=1e18) >= UNSTATED_DAY)
        if np.nanmax(within, initial=0) <= _DAY and (is_named or len(log.dated) > 1):
            unit = log.settings.time_unit or ("h" if np.nanmax(within, initial=0) <= 24 else "s")
            values = date.values + within * SECONDS[unit]
            garbled = date.garbled | time.garbled
            log.parts["time"] = [Series(time.name, values, date.absent | time.absent, garbled)]
            log.parts.pop("date", None)
    if "date" in log.parts:
        if not {"time", "step"} & set(log.parts) and runs_on(pieces[0].values, bool(log.dated)):
            log.parts["time"], log.dated = pieces, {"time"} if log.dated else set()
            log.decide(columns={**log.reading.columns, "time": (pieces[0].name,)})
        log.forget("date")
    if len(log.parts.get("time", ())) > 1:
        raise InputError("TableColumns.time must be one column, or a date and a time of day.")
    if "step" in log.parts and "time" in log.parts:
        if not np.isfinite(log.parts["time"][0].values).all(axis=0).any():
            log.forget("time")
        elif "stream" not in log.parts:  # Episodes logged side by side share step numbers too.
            stays = np.diff(log.column("step")) == 0
            if stays.mean() > 0.5 and (stays & log.same_id("episode")).any():
                log.forget("step")


def read(log: Log, role: str) -> Clock | None:
    if role not in log.parts:
        return None
    (series,) = log.parts[role]
    times = series.values
    # A row that holds only the last observation may have no step number either.
    no_action = log.parts["action"][0].absent if "action" in log.parts else False
    blank = series.absent & ~series.garbled & no_action
    if len(rows := np.flatnonzero(blank[1:])):
        times = times.copy()
        times[rows + 1] = np.nextafter(times[rows], np.inf)
    if log.request.to_act_on:
        times = np.column_stack([_between_neighbours(time, series.absent) for time in times.T])
    unread = ~np.isfinite(times)
    if unread.any(axis=0).all():
        never = unread.all(axis=1)
        row = int((never if never.any() else unread[:, unread.sum(axis=0).argmin()]).argmax())
        kind = "a step number or a time" if never.any() else "a date in the order of the others"
        raise InputError(f"{log.cell(row, role, 0)} is not {kind}. Fix the cell.")
    times = _likelier_first(log, times)
    are_dates = role in log.dated
    return Clock(times, are_dates, 1.0 if are_dates else _unit(log, times[:, 0], role))


def _between_neighbours(time: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """A row with no time keeps its place, if the rows on either side of it are in order."""
    if len(known := np.flatnonzero(~absent)) in (0, len(time)):
        return time
    rows = np.arange(len(time))
    rises = np.concatenate([[False], np.diff(time[known]) > 0, [False]])
    guessed = np.interp(rows, known, time[known])
    return np.where(rises[np.searchsorted(known, rows)], guessed, time)


def stamps(log: Log) -> np.ndarray | None:
    """Each row's time. A row that has none takes that of the row before."""
    role = "time" if "time" in log.parts else "step"
    if role not in log.parts:
        return None
    (series,) = log.parts[role]
    times = series.values[np.maximum.accumulate(np.where(series.absent, 0, np.arange(len(log))))]
    if not np.isfinite(times).all(axis=0).any():
        return None
    time = _likelier_first(log, times)[:, 0]
    return np.round(time * 1e6).astype(np.int64).view("M8[us]") if role in log.dated else time


def _unit(log: Log, time: np.ndarray, role: str) -> float | None:
    if log.settings.time_unit or role == "step":
        return SECONDS.get(log.settings.time_unit or "")
    for unit in (1, 1e-3, 1e-6, 1e-9):  # Unix time, from 2001 to 2100.
        if log.allows("unix_time") and 1e9 < time.min() * unit and time.max() * unit < 4.1e9:
            log.repaired("unix_time", "The time column was read as Unix time.")
            return unit
    return None


def _likelier_first(log: Log, times: np.ndarray) -> np.ndarray:
    """The columns of `times` are read with the day first and with the month first."""
    usable = np.flatnonzero(np.isfinite(times).all(axis=0))
    if len(usable) == 1:
        log.decide(day_first=bool(usable[0] == 0))
    elif (times[:, 0] == times[:, 1]).all():
        return times
    elif log.reading.day_first is not None:
        usable = np.array([1 - log.reading.day_first])
    elif log.may_refuse and any(map(_are_firsts_of_months, times.T)):
        _require_settled(log, np.flatnonzero(times[:, 0] != times[:, 1]), "the length of a step")
    return times[:, usable[np.argsort(np.ptp(times[:, usable], axis=0))][[0, -1]]]


def _are_firsts_of_months(time: np.ndarray) -> bool:
    days = np.unique(time).astype("M8[s]")
    return len(days) > 2 and bool((days == days.astype("M8[M]")).all())


def run_forwards(log: Log, clock: Clock, keys: np.ndarray, by_key: np.ndarray) -> None:
    """A wall clock goes back an hour in autumn, and one with no date a day at midnight."""
    if not clock.are_dates or not log.allows("clock_changes"):
        return
    gaps = np.where(np.diff(keys[by_key]) == 0, np.diff(clock.times[by_key, 0]), np.nan)
    if (gaps < 0).sum() > (gaps > 0).sum():  # The newest row comes first.
        by_key, gaps = by_key[::-1], -gaps[::-1]
    if not (gaps > 0).any() or not (gaps < 0).any() or (gaps < 0).mean() > 0.2:
        return
    time, longest = clock.times[by_key, 0], np.quantile(gaps[gaps > 0], 0.9) * _MISSED_ROW
    later = np.zeros(len(time))
    is_autumn = (0 < gaps + _HOUR) & (gaps + _HOUR <= longest) & (time[1:] % _DAY < 4 * _HOUR)
    is_autumn &= (gaps < 0) & (time[1:] % _HOUR < longest)
    for row in np.flatnonzero(is_autumn):
        is_after = (time > time[row]) | ((np.arange(len(time)) > row) & (time >= time[row + 1]))
        later += _HOUR * (is_after & (keys[by_key] == keys[by_key[row]]))
    is_midnight = (0 < gaps + _DAY) & (gaps + _DAY <= longest) & (np.ptp(time) <= _DAY)
    later[1:] += _DAY * np.cumsum(is_midnight)
    if len(rows := by_key[np.flatnonzero(is_autumn | is_midnight) + 1]):
        clock.times = clock.times + later[np.argsort(by_key), None]
        log.repaired(
            "clock_changes",
            f"The clock goes back, as at the end of summer time or of a day, at "
            f"{log.places(rows)}. The rows keep the file's order.",
        )


def sort(log: Log, clock: Clock, keys: Sequence[np.ndarray]) -> np.ndarray:
    times = clock.times
    rows = np.lexsort((times[:, 0], *keys))
    if (times[:, 0] != times[:, 1]).any():
        differs = rows != np.lexsort((times[:, 1], *keys))
        _require_settled(log, rows[differs], "the order of the rows")
    return rows


def breaks(log: Log, clock: Clock, open_ended: np.ndarray, *, is_second: bool) -> np.ndarray:
    """Where rows are missing. A clock that `is_second` to step numbers shows only long pauses."""
    gaps, settings = np.diff(clock.times[:, 0]), log.settings
    if settings.max_gap is not None and (is_second or not {"time", "step"} <= set(log.parts)):
        longest = settings.longest_gap(clock.unit if log.may_refuse else clock.unit or 1.0)
        long, other = (np.diff(clock.times, axis=0) > longest * (1 + 1e-6)).T & open_ended
        _require_settled(log, np.flatnonzero(long != other) + 1, "the length of a pause")
        if log.may_refuse and long.sum() > open_ended.sum() / 2:
            raise InputError(
                f"Most rows lie further apart than TableColumns.max_gap={settings.max_gap!r}: the "
                f"usual gap is {clock.duration(np.median(gaps[open_ended]))}. Raise it."
            )
        if long.any():
            log.notes.append(
                f"Episodes were cut at {long.sum():,} pauses longer than {settings.max_gap}, "
                f"before {log.places(np.flatnonzero(long) + 1)}."
            )
        return long
    if clock.are_dates and gaps.any() and not (gaps % _DAY).any():
        days = clock.times[:, 0].astype("M8[s]").astype("M8[D]")
        if np.is_busday(days).all():  # In a log of working days, Monday follows Friday.
            gaps = np.busday_count(days[:-1], days[1:]) * float(_DAY)
    if not len(inside := gaps[open_ended & (gaps > 0)]):
        return np.zeros_like(open_ended)
    usual = np.median(inside)
    if clock.counts_steps and not is_second and (gaps[open_ended] == 1).mean() > 0.5:
        skips = gaps > (_MISSED_ROW if log.allows("jitter") else 1)
        if len(rows := np.flatnonzero(skips & open_ended)):
            log.notes.append(
                f"Episodes were cut where step numbers skip, after {log.places(rows)}."
            )
        return skips
    periods = inside / usual
    is_regular = np.mean(abs(periods - np.maximum(periods.round(), 1)) < 0.25) >= 0.9
    is_regular &= np.mean(abs(periods - 1) < 0.25) > 0.5
    low, high = np.quantile(periods, [0.1, 0.9])
    if is_regular and (not is_second or high == low):
        longest = _MISSED_ROW * usual
    elif 0.5 < low and high < _MISSED_ROW and "episode" not in log.parts and not is_second:
        longest = usual * max(_MISSED_ROW, 1 + _JITTERS * (high - 1))
    elif is_regular or "episode" not in log.parts:
        longest = _LONG_PAUSE * np.quantile(inside, 0.9, method="lower")
    else:  # The visits of one customer or patient come when they come.
        longest = np.inf
    long = (gaps > longest) & open_ended & log.allows("pauses")
    if long.any():  # Long gaps that are all alike, one after another, are a slower rate.
        is_alike = np.append(abs(np.diff(gaps)) < usual / 4, False)
        is_steady = np.convolve(is_alike, np.ones(_STEADY))[_STEADY - 1 :] == _STEADY
        long &= np.convolve(is_steady, np.ones(_STEADY + 1))[: len(long)] == 0
    if long.any():
        row = int(np.where(long, gaps, 0).argmax())
        log.repaired(
            "pauses",
            f"Rows are usually {clock.duration(usual)} apart, so episodes were cut at "
            f"{long.sum():,} longer pauses. The longest is {clock.duration(gaps[row])}, before "
            f"{log.place(row + 1)}. TableColumns.max_gap sets another limit.",
        )
    return long


def _require_settled(log: Log, rows: np.ndarray, what: str) -> None:
    if len(rows):
        raise InputError(
            f"{log.place(int(rows[0]))}: the date could have its day or its month first, and "
            f"{what} depends on it. Set TableColumns.day_first."
        )
