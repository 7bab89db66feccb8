"""Lengths of time, as users write them and as they read them."""

import math

import numpy as np
from pytimeparse.timeparse import timeparse

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.data.columns import SECONDS
from tf_offrl.data.dataset import Dataset

_NAMES = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}


def parse(given: float | str, flag: str, seconds: float | None = 1.0) -> float:
    """A number is in the clock's own units, each of which is `seconds` long if that is known."""
    try:
        length = float(given)
    except (TypeError, ValueError):
        if (span := timeparse(str(given).strip().lower())) is not None and seconds is None:
            raise InputError(
                f"--{flag} is {given!r}, but the log's clock holds plain numbers, or there is "
                "none. Give a number in its units, or of steps."
            ) from None
        length = math.nan if span is None else span / (seconds or 1)
    if not 0 <= length < math.inf:
        raise InputError(f"--{flag} must be a length of time, such as 90min or 7d, not {given!r}.")
    return length


def describe(length: float, seconds: float | None = 1.0) -> str:
    if seconds is None:
        return f"{console.figure(length)} on the log's clock"
    name = next((n for n, size in _NAMES.items() if length * seconds >= 2 * size), "second")
    return f"{console.figure(length * seconds / _NAMES[name], digits=2)} {name}s"


def as_flag(length: float, seconds: float | None) -> str:
    """Text that `parse` reads."""
    if seconds is None or length * seconds % 1:
        return f"{length:.12g}"
    units = {"h": 3600, "min": 60, "s": 1}
    name = next(name for name, size in units.items() if length * seconds % size == 0)
    return f"{length * seconds / units[name]:.0f}{name}"


class Clock:
    """A log's times as numbers, each `seconds` long, with `step` between its rows.

    `times` is None if the log has no clock, or one that starts again with each episode.
    """

    def __init__(self, log: Dataset) -> None:
        self.times, self.seconds, self.step = None, None, 1.0
        if log.times is None:
            return
        is_dated = log.times.dtype.kind == "M"
        times = log.times.astype("M8[us]").astype(float) / 1e6 if is_dated else log.times
        gaps = np.delete(np.diff(times), log.starts[1:] - 1)
        self.step = float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0
        if log.n_episodes == 1 or log.start_times is not None:
            self.times = times.astype(float)
        unix = (unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 < times.min() * unit < 4.1e9)
        stated = SECONDS.get(log.reading.settings.time_unit or "") if log.reading else None
        self.seconds = 1.0 if is_dated else stated or next(unix, None)


def describe_block(length: float, wash_out: float, seconds: float | None = 1.0) -> str:
    block, lead = describe(length, seconds), describe(wash_out, seconds)
    return f"A block is {block}, and leaves out a wash-out of {lead}."
