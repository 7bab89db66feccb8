"""From a sheet's cells to arrays. What is wrong with a cell is judged once its episode is known."""

import dataclasses
import re
import unicodedata
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.core import features
from tf_offrl.data.formats.tables import numbers, times
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files.sheet import Column, Sheet, packed_by_rllib
from tf_offrl.data.formats.tables.roles import Header, Roles

FLAGS = ("terminal", "timeout", "episode_start", "episode_end")
_KEYS = ("episode", "stream", "unused")
_LARGEST = float(np.finfo(np.float32).max)
_SAMPLE = 2_000
_PACKED = "BCJNG"  # How an LZ4 frame begins, in base 64.
# Amounts with a unit or a sign attached, such as "45%", are bad numbers and not categories.
_AMOUNT = re.compile(r"[^\w<>]{0,2}\d[\d.,' ]*(e[-+]?\d+)?[^\d+]{0,5}$|[\[(]\W*\d.*[\])]$", re.I)


@dataclasses.dataclass
class Series:
    """One column's numbers, with NaN where there is none, or its texts, with "" for none.

    `garbled` marks cells that hold something, though not a value.
    """

    name: str
    values: np.ndarray
    garbled: np.ndarray

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def rows(self) -> np.ndarray:
        return self.values.reshape(len(self.values), -1)

    def absent(self) -> np.ndarray:
        """For each row, whether any of it has no value."""
        if self.is_text:
            return self.values == ""
        return np.isnan(self.rows).any(axis=1) if self.values.dtype.kind == "f" else self.garbled


Parts = dict[str, list[Series]]


def read_cells(
    sheet: Sheet, roles: Roles, settings: TableColumns, as_text: Collection[tuple[str, int]] = ()
) -> tuple[Parts, bool]:
    """The columns of each role, and whether the times are dates. Empty if there are no rows.

    `as_text` holds the roles and positions of columns that other shards have shown to be text.
    """
    names = list(dict.fromkeys(name for columns in roles.values() for name in columns))
    columns = dict(zip(names, sheet.read(names), strict=True))
    first = roles.get("reward", roles["action"])[0]
    n_rows = len(columns[first])
    for name in names:
        if len(columns[name]) != n_rows and name in roles.get("unused", ()):
            columns[name] = np.zeros(n_rows)
        elif len(columns[name]) != n_rows:
            raise InputError(
                f"{sheet.title}: {name} has {len(columns[name]):,} rows, but {first} has "
                f"{n_rows:,}. Every array needs one row a step."
            )
    if not n_rows:
        return {}, False
    numeric = {name: columns[name] for role in roles if role not in _KEYS for name in roles[role]}
    reader = _Reader(
        sheet,
        roles,
        settings,
        numbers.find_decimal_mark(sheet, numeric) if not settings.decimal else settings.decimal,
    )
    parts = {
        role: [
            reader.read(role, name, columns[name], (role, index) in as_text)
            for index, name in enumerate(roles[role])
        ]
        for role in roles
    }
    return parts, reader.has_dates


def distinct(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different texts, and each row's index among them."""
    encoded = pa.array(texts, pa.large_string()).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)


class _Reader:
    def __init__(self, sheet: Sheet, roles: Roles, settings: TableColumns, decimal: str) -> None:
        self.sheet, self.roles, self.settings, self.decimal = sheet, roles, settings, decimal
        self.has_dates = False
        self.none_garbled = np.zeros(0, bool)
        self.missing_texts = set(map(features.category, settings.missing))
        missing = pa.array(list(map(str, settings.missing)), pa.large_string())
        self.missing_numbers = numbers.to_numbers(missing, ".").ravel()
        header = Header(sheet.names, sheet.title)
        self.categorical = {
            name for given in settings.categorical for name in header.require(given, "categorical")
        }
        if strays := sorted(self.categorical - set(roles["observation"])):
            raise InputError(
                f"TableColumns.categorical names {strays[0]!r}, which is not in the observation. "
                "Add it to TableColumns.observation."
            )
        pairs = zip(roles["observation"], roles.get("next_observation", ()), strict=False)
        self.categorical |= {later for name, later in pairs if name in self.categorical}

    def read(self, role: str, name: str, column: Column, as_text: bool) -> Series:
        if len(self.none_garbled) != len(column):
            self.none_garbled = np.broadcast_to(False, len(column))
        if role == "time":
            found, self.has_dates = times.readings(column, self.decimal, self.settings.day_first)
            return Series(name, found, self._garbled(column, np.isnan(found).all(axis=1)))
        if role in _KEYS:
            return self._texts(name, column, _key, required=role != "unused")
        if name in self.categorical and role in ("observation", "next_observation"):
            return self._texts(name, column, self._category)
        if numbers.is_text(column) and str(column[0].as_py()).startswith(_PACKED):
            raise packed_by_rllib(self.sheet.title, name)
        values = numbers.to_numbers(column, self.decimal)
        if role.endswith("action_mask") and len(self.roles[role]) == 1:
            if as_text or not _are_flags(name, values):
                return self._texts(name, column, _label)
        elif role == "action" and (as_text or self._holds_labels(column, values)):
            return self._texts(name, column, self._action_label)
        elif role in ("observation", "next_observation", "formula"):
            if as_text or self._holds_categories(column, values):
                return self._texts(name, column, self._category)
        return self._numbers(role, name, column, values)

    def _numbers(self, role: str, name: str, column: Column, values: np.ndarray) -> Series:
        width = values[0].size
        if width == 0 or (width != 1 and role in ("reward", *FLAGS)):
            raise InputError(f"{self.sheet.place(0, name)}: the {role} cannot be {width} numbers.")
        rows = values.reshape(len(values), -1)
        garbled = self.none_garbled
        if values.dtype.kind == "f" and not np.abs([rows.min(), rows.max()]).max() <= _LARGEST:
            garbled = self._garbled(column, np.isnan(rows).all(axis=1))
            garbled |= (np.abs(rows) > np.float64(_LARGEST)).any(axis=1)
        if role in FLAGS:
            garbled = garbled | ~(np.isin(rows[:, 0], (0, 1)) | np.isnan(rows[:, 0]))
        unknown = np.broadcast_to(garbled[:, None], rows.shape)
        if len(self.missing_numbers) and role not in FLAGS and not role.endswith("mask"):
            sentinels = self.missing_numbers.astype(rows.dtype if rows.dtype.kind == "f" else float)
            unknown = unknown | np.isin(rows, sentinels)
        if unknown.any():
            values = np.where(unknown, np.nan, rows).reshape(values.shape)
        return Series(name, values, garbled)

    def _garbled(self, column: Column, no_value: np.ndarray) -> np.ndarray:
        """Which of the cells with no value are more than blank."""
        if isinstance(column, np.ndarray):
            return no_value & (column.dtype.kind not in "fmM")
        if not numbers.is_text(column):
            is_plain = pa.types.is_floating(column.type) or pa.types.is_null(column.type)
            return no_value & np.asarray(column.is_valid()) & (not is_plain)
        garbled = no_value.copy()
        if no_value.any():
            texts = _mapped(column.filter(pa.array(no_value)), self._category)
            garbled[no_value] = [text.lower() not in features.NO_NUMBER for text in texts]
        return garbled

    def _holds_labels(self, column: Column, values: np.ndarray) -> bool:
        settings, unread = self.settings, np.isnan(values)
        if values.ndim > 1 or settings.action_type == "continuous":
            return False
        if not settings.as_in_1_0 and (np.abs(values) >= 2**53).any():  # A float would merge them.
            return bool(np.nanmin(np.abs(values)) >= 2**31 and np.nanmax(np.abs(values)) < 2**64)
        if not numbers.is_text(column):
            return False
        if settings.as_in_1_0 and numbers.is_printed(column):
            return True
        garbled = self._garbled(column, unread)
        if settings.action_type == "discrete" or not garbled.any():
            return bool(garbled.any())
        wordy = np.asarray(pc.match_substring_regex(column, r"^\s*\pL").fill_null(False))
        # Blank cells are not counted, and "none" is more likely a label than a missing number.
        return bool((wordy & unread).sum() > (garbled | ~unread | wordy).sum() / 2)

    def _holds_categories(self, column: Column, values: np.ndarray) -> bool:
        if not numbers.is_text(column) or values.ndim > 1:
            return False
        if not self._garbled(column, np.isnan(values)).any():
            return False
        filled = column.filter(pc.not_equal(column, ""))
        sample = filled.take(np.arange(0, len(filled), 1 + len(filled) // _SAMPLE))
        texts = [text for text in _mapped(sample, self._category) if text]
        return 3 * sum(bool(_AMOUNT.match(text)) for text in texts) < len(texts)

    def _category(self, text: str) -> str:
        return "" if (name := features.category(text)) in self.missing_texts else name

    def _action_label(self, text: str) -> str:
        return "" if features.category(text) in self.missing_texts else _label(text)

    def _texts(
        self, name: str, column: Column, spell: Callable[[str], str], required: bool = True
    ) -> Series:
        if isinstance(column, np.ndarray):
            single = column.size == len(column)
            column = pa.array(column.ravel()) if single else pa.array(map(str, column.tolist()))
        if pa.types.is_nested(column.type):
            column = pa.array([None if c is None else str(c) for c in column.to_pylist()], "string")
        try:
            text = column.cast(pa.large_string())
        except pa.ArrowException:
            if required:
                raise InputError(
                    f"{self.sheet.place(0, name)}: {column.type} cannot be read as text."
                ) from None
            text = pa.nulls(len(column), pa.large_string())
        return Series(name, _mapped(text, spell), self.none_garbled)


def _mapped(text: pa.Array, function: Callable[[str], Any]) -> np.ndarray:
    encoded = text.fill_null("").dictionary_encode()
    found = np.array(list(map(function, encoded.dictionary.to_pylist())), object)
    return found[np.asarray(encoded.indices)]


def _label(text: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    return "" if text in ("nan", "NaN") else text


def _key(text: str) -> str:
    """A no-break space or padding must not split an episode."""
    return _label(unicodedata.normalize("NFKC", text).strip("\0"))


def _are_flags(name: str, values: np.ndarray) -> bool:
    """Whether a column holds a flag for each choice, rather than a list of the allowed ones."""
    rows = values.reshape(len(values), -1)
    if rows.shape[1] < 2 or not np.isin(rows, (0, 1)).all():
        return False
    return "mask" in name.lower() or rows.shape[1] > 2 or bool((rows[:, 0] == rows[:, 1]).any())
