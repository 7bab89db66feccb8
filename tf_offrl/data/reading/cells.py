"""From a table's cells to series. What is wrong with a cell is judged once its episode is known."""

import dataclasses
import math
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base import cells
from tf_offrl.base.errors import InputError
from tf_offrl.core.features import NO_NUMBER, as_numbers, category
from tf_offrl.data.columns import CONTINUOUS, DISCRETE, WHOLE, Request
from tf_offrl.data.reading import times
from tf_offrl.data.reading.series import Series
from tf_offrl.data.roles import Header, Roles, action_types
from tf_offrl.data.table import Column, Table, require_within_limits

FLAGS = ("terminal", "timeout", "done", "episode_start", "episode_end", "final")
CLOCKS = ("time", "step", "date")
Parts = dict[str, list[Series]]

_KEYS = ("episode", "stream")
_SAMPLE, _MOST_LABELS = 2_000, 32
_PACKED = "BCJNG"  # How an LZ4 frame begins, in base 64.
# Amounts with a unit or a sign attached, such as "45%", are bad numbers and not categories.
_AMOUNT = re.compile(r"[^\w<>]{0,2}\d[\d.,' ]*(e[-+]?\d+)?[^\d+]{0,5}$|[\[(]\W*\d.*[\])]$", re.I)


class Cells:
    """`parts` has the columns of each role, `dated` the roles whose cells were dates, and `typed`
    the names of the columns that came as arrays.

    `table` has let go of its cells, so that a folder's files are not all in memory as text.
    `as_text` holds the roles and positions of columns that other files have shown to be text.
    """

    def __init__(
        self, table: Table, roles: Roles, request: Request, as_text: Collection[Any] = ()
    ) -> None:
        self.table = dataclasses.replace(table, read=lambda names: [], is_small=bool)
        self._roles, self._settings, self._earlier = roles, request.settings, request.earlier
        names = list(dict.fromkeys(name for columns in roles.values() for name in columns))
        names = names or table.names[:1]  # With no context and no action, only the rows count.
        columns = dict(zip(names, table.read(names), strict=True))
        first = (roles.get("observation") or roles.get("action") or names)[0]
        self.n_rows = len(columns[first])
        for name in names if self.n_rows else ():
            if len(columns[name]) != self.n_rows:
                raise InputError(
                    f"{table.title}: {name} has {len(columns[name]):,} rows, but {first} has "
                    f"{self.n_rows:,}. Every array needs one row a step."
                )
        # Before anything is read, since a small file may declare huge arrays.
        shapes = (getattr(columns[name], "shape", ()) for name in roles.get("action", ()))
        require_within_limits(self.n_rows, sum(math.prod(s[1:]) for s in shapes), table.title)
        self.typed = {name for name in names if not isinstance(columns[name], pa.Array)}
        self._missing = set(map(category, self._settings.missing))
        self._categorical, self.dated = self._find_categorical(), set[str]()
        self._types = action_types(self._settings, Header(roles.get("action", ()), table.title))
        numeric = {name: columns[name] for r in roles if r not in _KEYS for name in roles[r]}
        self.decimal = self._settings.decimal or self._find_decimal(numeric)
        self.parts: Parts = {
            role: [
                self._read(role, name, columns[name], (role, index) in as_text)
                for index, name in enumerate(roles[role])
            ]
            for role in (roles if self.n_rows else ())
        }

    def _find_categorical(self) -> set[str]:
        header, observed = Header(self.table.names, self.table.title), self._roles
        given = self._settings.categorical
        found = {name for wanted in given for name in header.require(wanted, "categorical")}
        if strays := sorted(found - set(observed.get("observation", ()))):
            raise InputError(
                f"TableColumns.categorical names {strays[0]!r}, which is not in the observation. "
                "Add it to TableColumns.observation."
            )
        sides = (observed.get(role, ()) for role in ("observation", "next_observation"))
        return found | {later for name, later in zip(*sides, strict=False) if name in found}

    def _find_decimal(self, columns: dict[str, Column]) -> str:
        """One mark for the whole file, from the cells that only one mark can explain."""
        names = [name for name, column in columns.items() if cells.is_text(column)]
        texts = pa.chunked_array([columns[n].cast("large_string") for n in names], "large_string")
        has_commas = (b"," in bytes(chunk.buffers()[2] or b"") for chunk in texts.chunks)
        if self.table.separator != ";" and not any(has_commas):
            return "."
        mark, doubtful = cells.decimal_mark(texts)
        if doubtful is not None and not self._earlier.decimal:
            index, row = divmod(doubtful, self.n_rows)
            raise InputError(
                f'{self.table.place(row, names[index])}: "{texts[doubtful]}" could have a decimal '
                "mark or a thousands separator, and no other cell settles it. Set "
                "TableColumns.decimal to '.' or ','."
            )
        return mark or self._earlier.decimal or "."

    def _read(self, role: str, name: str, column: Column, as_text: bool) -> Series:
        if role in CLOCKS:
            day_first, is_new = self._settings.day_first, self._earlier.allows("calendar")
            found, are_dates = times.readings(column, self.decimal, day_first, is_new)
            self.dated |= {role} if are_dates else set()
            garbled = self._garbled(column, unread := np.isnan(found).all(axis=1))
            return Series(name, found, unread, garbled)
        if role in _KEYS:
            return self._texts(name, column, key)
        if name in self._categorical and role in ("observation", "next_observation"):
            return self._categories(name, column)
        if not isinstance(column, pa.Array):
            if role == "action" and _are_long_ids(column[:_SAMPLE], self._types.get(name)):
                return self._texts(name, column[()], _label)
            return self._numbers(role, name, column, column)
        if cells.is_text(column) and str(column[0].as_py()).startswith(_PACKED):
            raise InputError(
                f"{self.table.title}: RLlib compressed the column {name} with pickle, which could "
                "run code and is never opened. Write it again with output_compress_columns=[]."
            )
        values = cells.to_numbers(column, self.decimal)
        if role.endswith("action_mask") and len(self._roles[role]) == 1:
            if as_text or not _are_flags(name, values):
                return self._texts(name, column, _label)
        elif role == "action" and (as_text or self._holds_labels(name, column, values)):
            return self._texts(name, column, lambda text: self._category(text) and _label(text))
        elif role in ("observation", "next_observation", "formula", "limits"):
            if as_text or self._holds_categories(column, values):
                return self._categories(name, column)
        return self._numbers(role, name, column, values)

    def _numbers(self, role: str, name: str, column: Column, values: Any) -> Series:
        if values.dtype.kind not in "biuf":
            raise InputError(f"{self.table.title}: {name} must be numbers, not {values.dtype}.")
        series = Series.of(name, values)
        if series.width == 0 or (series.width != 1 and role in ("reward", *FLAGS)):
            place = self.table.place(0, name)
            raise InputError(f"{place}: the {role} cannot be {series.width} numbers.")
        garbled = series.garbled
        if series.absent.any() and isinstance(column, pa.Array):
            garbled = garbled | self._garbled(column, np.isnan(series.rows).all(axis=1))
        if role in FLAGS:
            garbled = garbled | ~(np.isin(series.rows[:, 0], (0, 1)) | series.absent)
        elif self._missing and not role.endswith("mask"):
            codes = as_numbers(self._settings.missing)
            codes = codes.astype(values.dtype if values.dtype.kind == "f" else float)
            if (is_code := np.isin(series.rows, codes)).any():
                blanked = np.where(is_code, np.nan, series.rows).reshape(values.shape)
                return Series.of(name, blanked, garbled)
        return Series(name, series.values, series.absent | garbled, garbled)

    def _garbled(self, column: Column, no_value: np.ndarray) -> np.ndarray:
        """Which of the cells with no value are more than blank."""
        if not isinstance(column, pa.Array):
            return np.zeros_like(no_value)
        if not cells.is_text(column):
            is_plain = pa.types.is_floating(column.type) or pa.types.is_null(column.type)
            return no_value & np.asarray(column.is_valid()) & (not is_plain)
        garbled, texts = no_value.copy(), column.filter(pa.array(no_value))
        garbled[no_value] = mapped(texts, lambda t: self._category(t).lower() not in NO_NUMBER)
        return garbled

    def _holds_labels(self, name: str, column: Column, values: np.ndarray) -> bool:
        wanted, unread = self._types.get(name), np.isnan(values)
        if values.ndim > 1 or wanted in (CONTINUOUS, WHOLE):
            return False
        if _are_long_ids(values, wanted):
            return True
        if not cells.is_text(column) or not (garbled := self._garbled(column, unread)).any():
            return False
        if wanted == DISCRETE:
            return True
        if unread.all() and pc.count_distinct(column).as_py() <= _MOST_LABELS:
            return bool(pc.any(pc.match_substring_regex(column, r"\pL")).as_py())
        wordy = cells.mask(pc.match_substring_regex(column, r"^\s*\pL"))
        # Blank cells are not counted, and "none" is more likely a label than a missing number.
        return bool((wordy & unread).sum() > (garbled | ~unread | wordy).sum() / 2)

    def _holds_categories(self, column: Column, values: np.ndarray) -> bool:
        if not cells.is_text(column) or values.ndim > 1:
            return False
        if not self._garbled(column, np.isnan(values)).any():
            return False
        filled = column.filter(pc.not_equal(column, ""))
        sample = filled.take(np.arange(0, len(filled), 1 + len(filled) // _SAMPLE))
        texts = [text for text in mapped(sample, self._category) if text]
        return 3 * sum(bool(_AMOUNT.match(text)) for text in texts) < len(texts)

    def _category(self, text: str) -> str:
        return "" if (name := category(text)) in self._missing else name

    def _categories(self, name: str, column: Column) -> Series:
        """3 and 3.0 are one category, unless one column has both, as versions 1.1 and 1.10 are."""
        written = as_text(column).unique().drop_null().to_pylist() if cells.is_text(column) else ()
        numbers = {text.strip() for text in written if re.fullmatch(r"\s*-?[0-9.]+\s*", text)}
        if len(set(map(category, numbers))) == len(numbers):
            numbers = set()

        def spelled(text: str) -> str:
            usual = self._category(text)
            return text.strip() if usual and text.strip() in numbers else usual

        return self._texts(name, column, spelled)

    def _texts(self, name: str, column: Column, spell: Callable[[str], str]) -> Series:
        try:
            return Series.of(name, mapped(as_text(column), spell))
        except pa.ArrowException:
            place = self.table.place(0, name)
            raise InputError(f"{place}: {column.type} cannot be read as text.") from None


def as_text(column: Column) -> pa.Array:
    if not isinstance(column, pa.Array):
        rows = column[()]
        column = pa.array(rows.ravel() if rows.size == len(rows) else map(str, rows.tolist()))
    if pa.types.is_nested(column.type):
        column = pa.array([None if c is None else str(c) for c in column.to_pylist()], "string")
    return column.cast(pa.large_string())


def mapped(text: pa.Array, function: Callable[[str], Any]) -> np.ndarray:
    encoded = text.fill_null("").dictionary_encode()
    found = np.array(list(map(function, encoded.dictionary.to_pylist())), object)
    return found[np.asarray(encoded.indices)]


def key(text: str) -> str:
    """A no-break space or padding must not split an episode."""
    return _label(unicodedata.normalize("NFKC", text).strip("\0"))


def _label(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    return "" if text in ("nan", "NaN") else text


def _are_long_ids(values: np.ndarray, action_type: str | None) -> bool:
    """A float would merge them."""
    if values.ndim > 1 or values.dtype.kind not in "iuf" or action_type in (CONTINUOUS, WHOLE):
        return False
    sizes = np.abs(values[np.isfinite(values)].astype(float))
    return bool(len(sizes) and sizes.min() >= 2**31 and 2**53 <= sizes.max() < 2**64)


def _are_flags(name: str, values: np.ndarray) -> bool:
    """Whether a column holds a flag for each choice, rather than a list of the allowed ones."""
    rows = values.reshape(len(values), -1)
    if rows.shape[1] < 2 or not np.isin(rows, (0, 1)).all():
        return False
    return "mask" in name.lower() or rows.shape[1] > 2 or bool((rows[:, 0] == rows[:, 1]).any())
