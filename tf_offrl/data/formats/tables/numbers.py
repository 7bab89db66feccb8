"""Reading cells as numbers and flags. A cell that is not one becomes NaN."""

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.features import FALSE_WORDS, TRUE_WORDS
from tf_offrl.data.formats.tables.files.sheet import Column, Sheet

_SPACES = " '\u00a0\u2009\u202f\u2019"
# What printing adds to a number: tensor([0.25]), np.float32(0.25), array([1], dtype=int32).
_PRINTED = r"(?i)(tensor|array|\bnp\.\w+)[(:]|^np\.(True|False)_$"
_WRAPPING = (
    r"shape=\([^)]*\)|(dtype|device|grad_fn|requires_grad)=[^,)\s]*|[A-Za-z][\w.]*\("
    r"|<tf\.Tensor:|numpy=|np\.|[>_]"
)


def _pattern(decimal: str) -> str:
    other = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)"
    return rf"^[-+\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def is_text(column: Column) -> bool:
    return isinstance(column, pa.Array) and (
        pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
    )


def find_decimal_mark(sheet: Sheet, columns: Mapping[str, Column]) -> str:
    """One mark for the whole file, from the cells that only one mark can explain."""
    names = [name for name, column in columns.items() if is_text(column)]
    cells = pa.chunked_array([columns[name].cast("large_string") for name in names], "large_string")
    if sheet.separator != ";" and not pc.any(pc.match_substring(cells, ",")).as_py():
        return "."
    point, comma, marked = (
        _mask(pc.match_substring_regex(cells, pattern))
        for pattern in (_pattern("."), _pattern(","), "[.,]")
    )
    if (point == comma).all() and len(doubtful := np.flatnonzero(point & marked)):
        index, row = divmod(int(doubtful[0]), len(cells) // len(names))
        raise InputError(
            f'{sheet.place(row, names[index])}: "{cells[int(doubtful[0])]}" could have a decimal '
            "mark or a thousands separator, and no other cell settles it. Set "
            "TableColumns.decimal to '.' or ','."
        )
    return "," if (comma & ~point).sum() > (point & ~comma).sum() else "."


def to_numbers(column: Column, decimal: str) -> np.ndarray:
    """An array with one entry, or one vector, a row."""
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "biuf" else np.full(len(column), np.nan)
    if is_text(column):
        return _from_text(column, decimal)
    if hasattr(column, "value_lengths") or pa.types.is_fixed_size_list(column.type):
        return _vectors(column, decimal)
    try:
        return np.asarray(pc.cast(column, pa.float64(), safe=False).fill_null(np.nan))
    except pa.ArrowException:
        return np.full(len(column), np.nan)


def _from_text(column: pa.Array, decimal: str) -> np.ndarray:
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            return np.asarray(pc.cast(column, pa.float64()).fill_null(np.nan))
    column = pc.utf8_trim_whitespace(column)
    if is_printed(column):
        values = _lists(pc.replace_substring_regex(column, _WRAPPING, " "))
        return values.reshape(-1) if values.size == len(values) else values
    filled = column.filter(pc.not_equal(column, ""))[:100]
    if len(filled) and _mask(pc.match_substring_regex(filled, r"^\[|^\(.*,[\s)]")).mean() > 0.5:
        return _lists(column)
    return _parse(column, decimal)


def is_printed(column: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(column, _PRINTED)).as_py())


def _lists(column: pa.Array) -> np.ndarray:
    entries = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r"[\[\](),;\s]+", " "))
    return _vectors(pc.split_pattern(pc.if_else(pc.equal(entries, ""), None, entries), " "), ".")


def _vectors(column: pa.Array, decimal: str) -> np.ndarray:
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    if not lengths.any():
        return np.full(len(column), np.nan)
    width = int(np.bincount(lengths[lengths > 0]).argmax())
    require_memory(8 * len(column) * width, f"{len(column):,} lists of {width:,} numbers")
    whole = lengths == width
    entries = to_numbers(pc.list_flatten(column.filter(pa.array(whole))), decimal)
    vectors = np.full((len(column), width, *entries.shape[1:]), np.nan)
    vectors[whole] = entries.reshape(-1, *vectors.shape[1:])
    return vectors


def _parse(column: pa.Array, decimal: str) -> np.ndarray:
    other = "," if decimal == "." else "."
    # Accounting formats write a negative number in brackets, or with its minus last.
    plain = pc.replace_substring_regex(
        pc.utf8_normalize(column, "NFKC"), r"^\((.*)\)$|^(.*\d)-$", r"-\1\2"
    )
    plain = pc.if_else(pc.match_substring_regex(plain, _pattern(decimal)), plain, None)
    plain = pc.replace_substring_regex(plain, f"^[+]|[{other}{_SPACES}]", "")
    plain = pc.replace_substring(pc.replace_substring(plain, decimal, "."), "\u2212", "-")
    values = np.array(pc.cast(plain, pa.float64()).fill_null(np.nan))
    if np.isnan(values).any():
        words = pc.utf8_lower(column)
        values[_mask(pc.is_in(words, pa.array(TRUE_WORDS, words.type)))] = 1
        values[_mask(pc.is_in(words, pa.array(FALSE_WORDS, words.type)))] = 0
    return values


def _mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False))
