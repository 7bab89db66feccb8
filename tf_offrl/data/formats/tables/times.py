"""Reading a time column as numbers that sort in the same order."""

import datetime
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser

from tf_offrl.data.formats.tables.numbers import is_text, to_numbers
from tf_offrl.data.formats.tables.sheet import Column

_DATE = (
    r"(?i)^(?P<a>\d{1,4})[./-] ?(?P<b>\d{1,2})[./-] ?(?P<c>\d{1,4})"
    r"(?:[ T,]+(?P<hour>\d{1,2}):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d(?:\.\d+)?))?\s*(?P<half>[ap]m)?)?$"
)
_EPOCH = datetime.datetime(2000, 1, 1)


def readings(column: Column, decimal: str, day_first: bool | None) -> tuple[list[np.ndarray], bool]:
    """One reading, or two if day and month could be either way round; and whether they are dates.

    A cell that cannot be read is NaN.
    """
    if isinstance(column, np.ndarray) and column.dtype.kind in "mM":
        column = pa.array(column.ravel())
    if isinstance(column, pa.Array) and pa.types.is_temporal(column.type):
        whole = column.cast(pa.int32() if column.type.bit_width == 32 else pa.int64())
        return [_since_first(whole)], True
    if isinstance(column, pa.Array) and pa.types.is_int64(column.type) and len(column):
        return [_since_first(column)], False
    numbers = to_numbers(column, decimal).astype(np.float64)
    if not is_text(column) or not len(column) or np.isfinite(numbers).mean() > 0.5:
        return [numbers], False
    column = pc.utf8_trim_whitespace(column)
    for iso in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            return [_since_first(column.cast(iso).cast(pa.int64()))], True
        except pa.ArrowInvalid:
            continue
    fields = pc.extract_regex(column, _DATE)
    if fields.null_count > len(fields) / 2:
        return [_spelled_out(column)], True
    found = [_from_fields(fields, first) for first in (True, False) if day_first in (None, first)]
    fewest = min(np.isnan(reading).sum() for reading in found)
    return [reading for reading in found if np.isnan(reading).sum() == fewest], True


def _since_first(whole: pa.Array) -> np.ndarray:
    # Small enough to keep every digit as a float, while step numbers are left as they are.
    origin = (pc.min(whole).as_py() or 0) // 2**40 * 2**40
    return np.asarray(
        pc.cast(pc.subtract(whole, origin), pa.float64(), safe=False).fill_null(np.nan)
    )


def _from_fields(fields: pa.StructArray, day_first: bool) -> np.ndarray:
    texts = dict(zip((field.name for field in fields.type), fields.flatten(), strict=True))
    half = np.asarray(pc.utf8_lower(texts.pop("half")).fill_null(""))
    a, b, c, hour, minute, second = (to_numbers(text, ".") for text in texts.values())
    year_first = a > 31
    year, month = np.where(year_first, a, c), np.where(year_first | day_first, b, a)
    day = np.where(year_first, c, a if day_first else b)
    hour = np.where(half == "", np.nan_to_num(hour), hour % 12 + 12 * (half == "pm"))
    seconds = 3600 * hour + 60 * np.nan_to_num(minute) + np.nan_to_num(second)
    valid = (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)
    days = ((np.where(year < 100, year + 2000, year) - 2000) * 12 + month) * 31 + day
    return np.where(valid, days * 86_400 + seconds, np.nan)


def _spelled_out(column: pa.Array) -> np.ndarray:
    """Month names, time zones and bare clock times. Slow, so each distinct text is read once."""

    def seconds(text: str) -> float:
        try:
            moment = parser.parse(text[:100], default=_EPOCH)
            return (
                moment.replace(tzinfo=None) - (moment.utcoffset() or datetime.timedelta()) - _EPOCH
            ).total_seconds()
        except (ValueError, ArithmeticError):
            return np.nan

    encoded = column.fill_null("").dictionary_encode()
    with warnings.catch_warnings(action="ignore"):
        return np.array([seconds(text) for text in encoded.dictionary.to_pylist()])[encoded.indices]
