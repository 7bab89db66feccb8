"""Reading cells as numbers, in training and in acting alike. A cell that is not one becomes NaN."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.memory import require_memory

_TRUE = ["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "vero", "waar"]
_FALSE = ["false", "f", "no", "n", "falsch", "faux", "falso", "onwaar"]
_SPACES = " '\u00a0\u2009\u202f\u2019"
# What printing adds to a number: tensor([0.25]), np.float32(0.25), array([1], dtype=int32).
_PRINTED = r"(?i)(tensor|array|\bnp\.\w+)[(:]|^np\.(True|False)_$"
_WRAPPING = (
    r"shape=\([^)]*\)|(dtype|device|grad_fn|requires_grad)=[^,)\s]*|[A-Za-z][\w.]*\("
    r"|<tf\.Tensor:|numpy=|np\.|[>_]"
)


def is_text(column: Any) -> bool:
    return isinstance(column, pa.Array) and column.type in (pa.string(), pa.large_string())


def decimal_mark(texts: Any) -> tuple[str | None, int | None]:
    """The mark that explains more of the cells, if any. Otherwise a cell that it would change."""
    point, comma, marked = (
        mask(pc.match_substring_regex(texts, pattern))
        for pattern in (_pattern("."), _pattern(","), "[.,]")
    )
    if (point == comma).all():
        return None, next(iter(np.flatnonzero(point & marked).tolist()), None)
    return "," if (comma & ~point).sum() > (point & ~comma).sum() else ".", None


def to_numbers(column: pa.Array, decimal: str) -> np.ndarray:
    """An array with one entry, or one vector, a row."""
    if is_text(column):
        return _from_text(column, decimal)
    if hasattr(column, "value_lengths") or pa.types.is_fixed_size_list(column.type):
        return _vectors(column, decimal)
    try:
        return _floats(column)
    except pa.ArrowException:
        return np.full(len(column), np.nan)


def mask(flags: pa.Array) -> np.ndarray:
    return np.asarray(flags.fill_null(False))


def _pattern(decimal: str) -> str:
    """A number with any thousands separators, which Arrow's `decimal_point` cannot read."""
    other = "," if decimal == "." else "."
    whole = rf"(\d+|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{3}})+)"
    return rf"^[-+\x{{2212}}]?({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"


def _floats(column: pa.Array) -> np.ndarray:
    return np.asarray(pc.cast(column, pa.float64(), safe=False).fill_null(np.nan))


def _from_text(column: pa.Array, decimal: str) -> np.ndarray:
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            _floats(column[:1000])  # Arrow takes far longer over a column that it cannot read.
            blank = pc.equal(column, "")
            return _floats(pc.if_else(blank, None, column) if blank.true_count else column)
    encoded = column.fill_null("").dictionary_encode()  # Flags and categories have few spellings.
    texts = pc.utf8_trim_whitespace(encoded.dictionary)
    filled = texts.filter(pc.not_equal(texts, ""))[:100]
    if pc.any(pc.match_substring_regex(texts, _PRINTED)).as_py():
        values = _lists(pc.replace_substring_regex(column, _WRAPPING, " "))
        return values.reshape(-1) if values.size == len(values) else values
    if len(filled) and mask(pc.match_substring_regex(filled, r"^\[|^\(.*,[\s)]")).mean() > 0.5:
        return _lists(column)
    return _parse(texts, decimal)[np.asarray(encoded.indices)]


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
    values, words = np.array(_floats(plain)), pc.utf8_lower(column)
    for value, spellings in enumerate((_FALSE, _TRUE)):
        values[mask(pc.is_in(words, pa.array(spellings, words.type)))] = value
    return values
