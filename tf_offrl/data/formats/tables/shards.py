"""A table's files as one run of rows, each of which can still be found in its file."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables import formula, roles
from tf_offrl.data.formats.tables.cells import FLAGS, Parts, Series, read_cells
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files.opening import blaming
from tf_offrl.data.formats.tables.files.sheet import Sheet

Opener = Callable[[], list[Sheet]]
_ABOUT_EPISODES = ("episode", "stream", *FLAGS)


@dataclasses.dataclass
class _Shard:
    title: str
    locate: Callable[[int], str]
    reopen: Callable[[], Sheet]
    roles: roles.Roles
    parts: Parts
    has_dates: bool
    names: list[str]


@dataclasses.dataclass
class Log:
    """The used columns. `origins` numbers each row as it was read, however rows are moved."""

    parts: Parts
    origins: np.ndarray
    has_dates: bool
    notes: list[str]
    warnings: list[str]
    _shards: list[_Shard]
    _starts: np.ndarray

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def files(self) -> np.ndarray:
        return np.searchsorted(self._starts, self.origins, side="right") - 1

    @property
    def names(self) -> list[str]:
        """Every column of every file, used or not."""
        return list(dict.fromkeys(name for shard in self._shards for name in shard.names))

    def flag(self, role: str) -> np.ndarray:
        return (
            self.parts[role][0].rows[:, 0] == 1 if role in self.parts else np.zeros(len(self), bool)
        )

    def take(self, rows: np.ndarray) -> None:
        for series in (series for columns in self.parts.values() for series in columns):
            series.values, series.garbled = series.values[rows], series.garbled[rows]
        self.origins = self.origins[rows]

    def place(self, row: int) -> str:
        shard, within = self._find(row)
        return f"{shard.title}, {shard.locate(within)}"

    def places(self, rows: np.ndarray) -> str:
        """Where the first few of `rows` are, without repeating the file's name."""
        shown, title = [], ""
        for shard, within in map(self._find, rows[np.argsort(self.origins[rows])[:3]]):
            shown.append(f"{shard.title}, " * (shard.title != title) + shard.locate(within))
            title = shard.title
        return "; ".join(shown) + f"; and {len(rows) - 3:,} more" * (len(rows) > 3)

    def problem(self, row: int, role: str, index: int, kind: str) -> str:
        """Says which cell is not of its `kind`, and what it holds."""
        shard, within = self._find(row)
        name = shard.roles[role][index]
        (column,) = shard.reopen().read([name])
        cell = column[within] if isinstance(column, np.ndarray) else column[within].as_py()
        shown = "an empty cell" if cell is None or str(cell) == "" else f'"{str(cell)[:60]}"'
        return f'{self.place(row)}, column "{name}": {shown} is not {kind}'

    def _find(self, row: int) -> tuple[_Shard, int]:
        index = int(np.searchsorted(self._starts, self.origins[row], side="right")) - 1
        return self._shards[index], int(self.origins[row] - self._starts[index])


def read_log(place: str, openers: Sequence[Opener], settings: TableColumns) -> Log:
    shards: list[_Shard] = []
    notes: list[str] = []
    warnings: list[str] = []
    n_bytes = 0
    for count, opener in enumerate(openers, 1):
        for index, sheet in enumerate(opener()):
            found = _roles_of(sheet, settings)
            with blaming(sheet.title):
                parts, has_dates = read_cells(sheet, found, settings)
            if not parts:
                continue
            notes += [*roles.describe(found, sheet.names) * (not shards), *sheet.notes]
            warnings += sheet.warnings

            def reopen(opener: Opener = opener, index: int = index) -> Sheet:
                return opener()[index]

            shards.append(
                _Shard(sheet.title, sheet.locate, reopen, found, parts, has_dates, sheet.names)
            )
            n_bytes += sum(s.values.nbytes for columns in parts.values() for s in columns)
        if len(openers) > 1 and count >= min(3, len(openers)):
            whole = n_bytes * len(openers) / count
            require_memory(3 * whole - n_bytes, f"{place}: its {len(openers):,} files")
    if not shards:
        raise InputError(f"{place} has a header but no rows.")
    _agree_on_text(shards, settings)
    sizes = [len(shard.parts["action"][0].values) for shard in shards]
    notes = list(dict.fromkeys(notes))
    return Log(
        _joined(shards),
        np.arange(sum(sizes)),
        shards[0].has_dates,
        notes[:8] + [f"There are {len(notes) - 8:,} more such notes."] * (len(notes) > 8),
        list(dict.fromkeys(warnings)),
        shards,
        np.cumsum(sizes) - sizes,
    )


def _roles_of(sheet: Sheet, settings: TableColumns) -> roles.Roles:
    found = roles.find_roles(sheet.names, settings, sheet.title)
    if settings.reward_formula:
        header = roles.Header(sheet.names, sheet.title)
        names = formula.names_in(settings.reward_formula)
        found["formula"] = [header.require(name, "reward_formula")[0] for name in names]
    if settings.one_step:
        found = {role: names for role, names in found.items() if role not in _ABOUT_EPISODES}
    elif unused := roles.unused_marks(sheet.names, found):
        found["unused"] = unused
    return found


def _agree_on_text(shards: list[_Shard], settings: TableColumns) -> None:
    """A column is text in every shard if it is in one, and next_mode is text if mode is."""

    def texts(shard: _Shard) -> set[tuple[str, int]]:
        parts = shard.parts.items()
        return {(role, i) for role, group in parts for i, s in enumerate(group) if s.is_text}

    every = set().union(*map(texts, shards))
    for pair in ({"observation", "next_observation"}, {"action_mask", "next_action_mask"}):
        every |= {(other, index) for role, index in every if role in pair for other in pair}
    for shard in shards:
        if any(index < len(shard.parts.get(role, ())) for role, index in every - texts(shard)):
            shard.parts = read_cells(shard.reopen(), shard.roles, settings, every)[0]


def _joined(shards: list[_Shard]) -> Parts:
    first = shards[0]
    if any(shard.roles.get("unused") != first.roles.get("unused") for shard in shards):
        for shard in shards:
            shard.parts.pop("unused", None)
    for shard in shards[1:]:
        if _outline(shard) != _outline(first):
            raise InputError(
                f"{shard.title} has other columns, or columns of other kinds, than {first.title}."
            )
    joined = {}
    for role in list(first.parts):
        groups = zip(*(shard.parts.pop(role) for shard in shards), strict=True)
        joined[role] = [
            pieces[0]
            if len(pieces) == 1
            else Series(
                pieces[0].name,
                np.concatenate([piece.values for piece in pieces]),
                np.concatenate([piece.garbled for piece in pieces]),
            )
            for pieces in groups
        ]
    return joined


def _outline(shard: _Shard) -> object:
    def name(role: str, series: Series) -> str:
        return roles.squash(series.name) if role in ("observation", "action") else ""

    return shard.has_dates, {
        role: [(name(role, series), series.values.shape[1:], series.is_text) for series in group]
        for role, group in shard.parts.items()
    }
