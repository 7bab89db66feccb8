"""Reading cells as numbers and flags. A cell that is not one becomes NaN."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.sheet import Column, Sheet

_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "waar"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"]
_SPACES = " '\u00a0\u2009\u202f\u2019"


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
    texts = {name: column for name, column in columns.items() if is_text(column)}
    has_commas = any(pc.any(pc.match_substring(column, ",")).as_py() for column in texts.values())
    if not has_commas and sheet.separator != ";":
        return "."
    votes, doubtful = {".": 0, ",": 0}, None
    for name, column in texts.items():
        fits = {mark: _mask(pc.match_substring_regex(column, _pattern(mark))) for mark in votes}
        votes["."] += int((fits["."] & ~fits[","]).sum())
        votes[","] += int((fits[","] & ~fits["."]).sum())
        either = np.flatnonzero(
            fits["."] & fits[","] & _mask(pc.match_substring_regex(column, "[.,]"))
        )
        if len(either) and doubtful is None:
            doubtful = f'{sheet.place(int(either[0]), name)}: "{column[int(either[0])]}"'
    if doubtful and not any(votes.values()):
        raise InputError(
            f"{doubtful} could have a decimal mark or a thousands separator, and no other cell "
            "settles it. Set TableColumns.decimal to '.' or ','."
        )
    return max(votes, key=lambda mark: votes[mark])


def to_numbers(column: Column, decimal: str) -> np.ndarray:
    """An array with one entry, or one vector, a row."""
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "biuf" else np.full(len(column), np.nan)
    if is_text(column):
        column = pc.utf8_trim_whitespace(column)
        is_list = pc.match_substring_regex(column[:100], r"^\[|^\(.*,[\s)]")
        if not (len(column) and _mask(is_list).mean() > 0.5):
            return _parse(column, decimal)
        entries = pc.utf8_trim_whitespace(pc.replace_substring_regex(column, r"[\[\](),;\s]+", " "))
        column, decimal = pc.split_pattern(entries, " "), "."
    if hasattr(column, "value_lengths") or pa.types.is_fixed_size_list(column.type):
        return _vectors(column, decimal)
    try:
        return np.asarray(pc.cast(column, pa.float64(), safe=False).fill_null(np.nan))
    except pa.ArrowException:
        return np.full(len(column), np.nan)


def _vectors(column: pa.Array, decimal: str) -> np.ndarray:
    lengths = np.asarray(pc.list_value_length(column).fill_null(0))
    width = int(np.bincount(lengths, minlength=1).argmax())
    if width == 0:
        return np.full(len(column), np.nan)
    whole = lengths == width
    entries = to_numbers(pc.list_flatten(column.filter(pa.array(whole))), decimal)
    vectors = np.full((len(column), width, *entries.shape[1:]), np.nan)
    vectors[whole] = entries.reshape(-1, *vectors.shape[1:])
    return vectors


def _parse(column: pa.Array, decimal: str) -> np.ndarray:
    if decimal == ".":
        try:
            return np.asarray(pc.cast(column, pa.float64()).fill_null(np.nan))
        except pa.ArrowInvalid:
            pass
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
        values[_mask(pc.is_in(words, pa.array(_TRUE, words.type)))] = 1
        values[_mask(pc.is_in(words, pa.array(_FALSE, words.type)))] = 0
    return values


def _mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False))
