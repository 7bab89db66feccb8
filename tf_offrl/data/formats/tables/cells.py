"""From a sheet's cells to an array for each part of a step."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables import numbers, times
from tf_offrl.data.formats.tables.columns import Roles, TableColumns
from tf_offrl.data.formats.tables.sheet import Column, Sheet

_FLAGS = ("terminal", "timeout", "episode_start")
_LARGEST = float(np.finfo(np.float32).max)


@dataclasses.dataclass
class Cells:
    """`time` has a column for each way of reading it. `bad` marks the rows to drop."""

    arrays: dict[str, np.ndarray]
    bad: np.ndarray
    names: dict[str, tuple[str, ...]]
    has_dates: bool = False
    first_problem: str | None = None


def read_cells(sheet: Sheet, roles: Roles, settings: TableColumns) -> Cells:
    columns = {name: sheet.column(name) for names in roles.values() for name in names}
    n_rows = len(columns[roles["reward"][0]])
    for name, column in columns.items():
        if len(column) != n_rows:
            raise InputError(
                f"{sheet.path}: {name} has {len(column):,} rows, but {roles['reward'][0]} has "
                f"{n_rows:,}. Every array needs one row a step."
            )
    numeric = {
        name: column for name, column in columns.items() if name not in roles.get("episode", ())
    }
    decimal = settings.decimal or numbers.find_decimal_mark(sheet, numeric)
    reader = _Reader(sheet, columns, decimal, settings, Cells({}, np.zeros(n_rows, bool), {}))
    for role in sorted(roles, key=lambda role: role == "next_observation"):  # It needs the flags.
        reader.read(role, roles[role])
    return reader.cells


@dataclasses.dataclass
class _Reader:
    sheet: Sheet
    columns: dict[str, Column]
    decimal: str
    settings: TableColumns
    cells: Cells

    def read(self, role: str, names: list[str]) -> None:
        special = {"episode": self._episodes, "time": self._times}
        if role in special:
            self.cells.arrays[role] = special[role](names[0])
            return
        parts = [numbers.to_numbers(self.columns[name], self.decimal) for name in names]
        if role == "action" and self._holds_labels(names, parts[0]):
            self.cells.arrays[role], self.cells.names[role] = (
                self._texts(names[0], "a label", True),
                (names[0],),
            )
            return
        for name, part in zip(names, parts, strict=True):
            self._check(role, name, part.reshape(len(part), -1))
        if role in ("reward", *_FLAGS):
            self.cells.arrays[role] = (
                parts[0].reshape(-1) if role == "reward" else parts[0].reshape(-1) == 1
            )
            return
        flat = [part.reshape(len(part), -1) for part in parts]
        self.cells.names[role] = tuple(
            name if part.shape[1] == 1 else f"{name}[{index}]"
            for name, part in zip(names, flat, strict=True)
            for index in range(part.shape[1])
        )
        joined = parts[0] if len(parts) == 1 and parts[0].ndim > 1 else np.concatenate(flat, axis=1)
        with np.errstate(over="ignore"):
            self.cells.arrays[role] = (
                joined if joined.dtype == np.uint8 else joined.astype(np.float32)
            )

    def _check(self, role: str, name: str, values: np.ndarray) -> None:
        if values.shape[1] == 0 or (values.shape[1] != 1 and role in ("reward", *_FLAGS)):
            raise InputError(
                f"{self.sheet.place(0, name)}: the {role} cannot be {values.shape[1]} numbers."
            )
        if role in _FLAGS:
            self._refuse(name, ~np.isin(values[:, 0], (0, 1)), "true or false")
            return
        bad = ~(np.abs(values) <= _LARGEST).all(axis=1)
        if role == "next_observation" and "terminal" in self.cells.arrays:
            bad &= ~self.cells.arrays["terminal"]  # Nothing follows a termination.
        self._refuse(
            name,
            bad,
            "a number" if values.shape[1] == 1 else f"a list of {values.shape[1]} numbers",
        )

    def _holds_labels(self, names: list[str], as_numbers: np.ndarray) -> bool:
        if len(names) > 1 or as_numbers.ndim > 1 or self.settings.action_type == "continuous":
            return False
        column = self.columns[names[0]]
        if not numbers.is_text(column):
            return False
        if self.settings.action_type == "discrete":
            return bool(np.isnan(as_numbers).any())
        # Amounts with a unit or a sign attached, such as "45%", are bad numbers and not labels.
        wordy = pc.match_substring_regex(column, r"^\s*\pL").fill_null(False)
        return bool((np.asarray(wordy) & np.isnan(as_numbers)).mean() > 0.5)

    def _texts(self, name: str, kind: str, droppable: bool) -> np.ndarray:
        column = self.columns[name]
        if isinstance(column, np.ndarray):
            column = pa.array(column.reshape(len(column), -1)[:, 0])
        try:
            text = pc.utf8_trim_whitespace(column.cast(pa.large_string())).fill_null("")
        except pa.ArrowException:
            raise InputError(f"{self.sheet.place(0, name)}: {column.type} is not {kind}.") from None
        self._refuse(
            name,
            np.asarray(pc.is_in(text, pa.array(["", "nan", "NaN"], text.type))),
            kind,
            droppable,
        )
        encoded = text.dictionary_encode()
        return np.array(encoded.dictionary.to_pylist(), object)[encoded.indices]

    def _episodes(self, name: str) -> np.ndarray:
        return self._texts(name, "an episode's name", False)

    def _times(self, name: str) -> np.ndarray:
        found, self.cells.has_dates = times.readings(
            self.columns[name], self.decimal, self.settings.day_first
        )
        first = found[0].reshape(len(found[0]), -1)
        self._refuse(
            name,
            ~np.isfinite(first).all(axis=1) | (first.shape[1] != 1),
            "a step number or a time",
            False,
        )
        return np.stack([found[0].ravel(), found[-1].ravel()], axis=1)

    def _refuse(self, name: str, bad: np.ndarray, kind: str, droppable: bool = True) -> None:
        if not bad.any():
            return
        row, column = int(bad.argmax()), self.columns[name]
        cell = column[row] if isinstance(column, np.ndarray) else column[row].as_py()
        shown = "an empty cell" if cell is None or str(cell) == "" else f'"{str(cell)[:60]}"'
        problem = f"{self.sheet.place(row, name)}: {shown} is not {kind}"
        if not droppable:
            raise InputError(f"{problem}. Fix the cell.")
        if self.settings.on_bad_rows == "error":
            raise InputError(f"{problem}. Fix the cell, or set TableColumns.on_bad_rows='drop'.")
        self.cells.bad |= bad
        self.cells.first_problem = self.cells.first_problem or problem
