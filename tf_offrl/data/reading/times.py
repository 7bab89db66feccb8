"""Reading a time column as numbers, which for dates are seconds since 1970."""

import contextlib
import datetime
import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tf_offrl.base.cells import is_text, mask, to_numbers
from tf_offrl.data.table import Column, Table

_UNSTATED = datetime.datetime(2000, 1, 1)  # A leap year, for dates that name no year.
UNSTATED_DAY = _UNSTATED.replace(tzinfo=datetime.UTC).timestamp()
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_WITHIN_THE_HOUR = r":(?P<minute>[0-5]\d)(?::(?P<second>[0-6]\d(?:[.,]\d+)?))?"
_MIDNIGHT = r"(^|[\sT])24:00"
_DAY_OR_MONTH = re.compile(r"([0-2]?\d|3[01])[./-] ?\d{1,2}[./-]")
_ELAPSED = re.compile(r"(?:(\d{1,6}) days?,? )?(\d{1,6}):00")
_COMPACT = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # By the number of digits.
_DATE = re.compile(r"\d[-/.: ]\w+[-/.: ]\d")
_COUNTS_TIME = re.compile(r"(?i)time|date|elapsed|tick|step|frame|sample|sec|minute|hour|day|epoch")
_HEAD = 200
_SUMMER_TIME = re.compile(r"[A-Z]{1,2}DT|[CEWM]EST|MESZ|BST")


def find_clock(table: Table, names: list[str]) -> list[str]:
    """The first of these columns that holds dates, or counts time by its name, and runs on."""
    for name, column in zip(names, table.read(names) if names else (), strict=True):
        head = column[:_HEAD]
        if len(head) > 2 and (_COUNTS_TIME.search(name) or _DATE.search(str(head[0]))):
            if runs_on(*readings(head, ".", None)):
                return [name]
    return []


def runs_on(times: np.ndarray, are_dates: bool) -> bool:
    """Dates may begin again with each unit, or come newest first. Numbers must always rise."""
    gaps = np.diff(times[:, np.isfinite(times).all(axis=0)], axis=0)
    if not (are_dates and gaps.size):
        return bool(gaps.size and (gaps > 0).all())
    return bool(np.max([(gaps > 0).mean(axis=0), (gaps < 0).mean(axis=0)]) >= 0.9)


def readings(
    column: Column, decimal: str, day_first: bool | None, may_be_compact: bool = True
) -> tuple[np.ndarray, bool]:
    """Each row read with the day first and with the month first, and whether they are dates.

    A cell that cannot be read that way is NaN.
    """
    if not isinstance(column, pa.Array):
        values = column[()].reshape(len(column), -1)[:, 0]
        is_time = values.dtype.kind in "mM"
        column = pa.array(values.astype(f"{values.dtype.kind}8[us]") if is_time else values)
    if pa.types.is_temporal(column.type):
        whole = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        date_unit = 86_400 if column.type.bit_width == 32 else 1e-3
        unit = _SECONDS.get(getattr(column.type, "unit", ""), date_unit)
        return np.stack([to_numbers(whole, ".") * unit] * 2, axis=1), True
    if is_text(column) and re.match(r"\d{4}-\d\d-\d\d", column[0].as_py() or ""):
        with contextlib.suppress(pa.ArrowInvalid):  # Arrow reads the ISO form at once.
            return readings(column.cast(pa.timestamp("us")), decimal, day_first)
    numbers = to_numbers(column, decimal).astype(np.float64).reshape(len(column), -1)
    if may_be_compact and (form := _COMPACT.get(len(f"{numbers[0, 0]:.0f}"))):
        with contextlib.suppress(pa.ArrowException):
            if 19 <= numbers[0, 0] / 10 ** len(form) < 21:  # The century.
                return readings(pc.strptime(column.cast(pa.string()), form, "s"), ".", None)
    if not is_text(column) or np.isfinite(numbers).mean() > 0.5:
        return np.tile(numbers if numbers.shape[1] == 1 else numbers[:, :1] * np.nan, 2), False
    # The parser is slow, so it reads each distinct hour once, and the minutes are added after.
    column = pc.utf8_trim_whitespace(column.fill_null(""))
    minute, second = pc.extract_regex(column, _WITHIN_THE_HOUR).flatten()
    within = 60 * np.nan_to_num(to_numbers(minute, "."))
    within += np.nan_to_num(to_numbers(pc.replace_substring(second, ",", "."), "."))
    hours = pc.replace_substring_regex(column, _WITHIN_THE_HOUR, ":00", max_replacements=1)
    # Simulators end a day at 24:00.
    within += 86_400 * mask(pc.match_substring_regex(hours, _MIDNIGHT))
    encoded = pc.replace_substring_regex(hours, _MIDNIGHT, r"\100:00").dictionary_encode()
    orders = (True, False) if day_first is None else (day_first, day_first)
    with warnings.catch_warnings(action="ignore"):
        found = [[_seconds(t, first) for first in orders] for t in encoded.dictionary.to_pylist()]
    return np.array(found)[encoded.indices] + within[:, None], True


def _seconds(text: str, day_first: bool) -> float:
    if elapsed := _ELAPSED.fullmatch(text):
        return UNSTATED_DAY + 86_400 * int(elapsed[1] or 0) + 3600 * int(elapsed[2])
    leading = _DAY_OR_MONTH.match(text)
    try:
        moment = parser.parse(
            text[:100], default=_UNSTATED, dayfirst=day_first and bool(leading), tzinfos=_offset
        )
        seconds = moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except (ValueError, ArithmeticError):
        return np.nan
    # The parser swaps the fields of an impossible date, which would hide the order of the others.
    swapped = leading and int(leading[1]) != (moment.day if day_first else moment.month)
    return np.nan if swapped else seconds


def _offset(zone: str | None, stated: int | None) -> int:
    """Only differences matter, so a named zone is an hour ahead in summer and otherwise UTC."""
    return stated or 3600 * bool(_SUMMER_TIME.fullmatch(zone or ""))
