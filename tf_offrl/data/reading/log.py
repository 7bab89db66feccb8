"""Several tables as one run of rows, each of which can still be found in its file."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core import formulas
from tf_offrl.core.features import loose
from tf_offrl.data import arrays, roles
from tf_offrl.data.columns import Request
from tf_offrl.data.reading import times
from tf_offrl.data.reading.cells import FLAGS, Cells, Parts, as_text, key, mapped
from tf_offrl.data.reading.series import Series
from tf_offrl.data.table import Opener, Table, blaming

LIMITS = "limits"  # The role of columns that limits name, which may have another role too.

_ABOUT_EPISODES = ("episode", "stream", "step_type", "next_step_type", "discount", "step", *FLAGS)
# These repairs are made without a note, some of them by formats and holdouts.
_ALWAYS_NOTED = ("layout", "filler", "seams", "jitter", "done", "copies", "discount", "calendar")
_MOST_LOOKED_AT, _HEAD, _MOST_NOTES = 40, 2_000, 8


@dataclasses.dataclass
class _Shard:
    opener: Opener
    index: int
    roles: roles.Roles
    cells: Cells


class Log:
    """The columns of each role, and what has been decided about the rows so far.

    `origins` numbers each row as it was read, however rows are moved. `last` marks each episode's
    last row, `terminal` those after which the task ended, and `final` those that hold only an
    observation. The role "ignored" has unused columns that could yet be ids or flags.
    """

    def __init__(self, place: str, openers: Sequence[Opener], request: Request) -> None:
        self.title, self.request = place, request
        self.notes, self.warnings = list[str](), list[str]()
        self._shards = self._read(openers)
        first, sizes = self._shards[0], [shard.cells.n_rows for shard in self._shards]
        self.settings, self.stated = self.request.settings, first.cells.table.stated
        self.dated, self.typed = first.cells.dated, first.cells.typed
        self.parts = _joined(self._shards)
        self.names = list({n: None for shard in self._shards for n in shard.cells.table.names})
        self.origins, self._starts = np.arange(sum(sizes), dtype=np.int32), np.cumsum(sizes) - sizes
        self.last, self.terminal, self.final = np.zeros((3, len(self)), bool)
        columns = {role: tuple(names) for role, names in first.roles.items()}
        self.reading = dataclasses.replace(
            self.request.earlier,
            settings=self.settings,
            columns=columns,
            decimal=first.cells.decimal,
            repairs=tuple(filter(self.allows, _ALWAYS_NOTED)),
        )

    def __len__(self) -> int:
        return len(self.origins)

    @property
    def files(self) -> np.ndarray:
        return np.searchsorted(self._starts, self.origins, side="right") - 1

    @property
    def first(self) -> np.ndarray:
        return np.roll(self.last, 1)

    @property
    def may_refuse(self) -> bool:
        """Whether data that is merely doubtful should stop the reading."""
        return not (self.request.earlier.is_final or self.request.to_act_on)

    def allows(self, repair: str) -> bool:
        return self.request.earlier.allows(repair)

    def repaired(self, repair: str, *notes: str) -> None:
        self.decide(repairs=tuple(dict.fromkeys((*(self.reading.repairs or ()), repair))))
        self.notes += notes

    def decide(self, **decisions: Any) -> None:
        self.reading = dataclasses.replace(self.reading, **decisions)

    def forget(self, role: str) -> None:
        """For a column that has a usual name, but whose values show that it is something else."""
        self.parts.pop(role)
        self.decide(columns={name: v for name, v in self.reading.columns.items() if name != role})

    def column(self, role: str) -> np.ndarray:
        """A role's one number a row, or zeros."""
        return self.parts[role][0].rows[:, 0] if role in self.parts else np.zeros(len(self), "f4")

    def flag(self, role: str) -> np.ndarray:
        return self.column(role) == 1

    def flagged_ends(self) -> np.ndarray:
        return np.any([self.flag(role) for role in FLAGS if role != "episode_start"], axis=0)

    def same_id(self, *roles: str) -> np.ndarray:
        """Whether each row but the last has the next row's ids."""
        same = np.ones(len(self) - 1, bool)
        for series in (series for role in roles for series in self.parts.get(role, ())):
            same &= series.values[1:] == series.values[:-1]
        return same

    def lengths(self) -> np.ndarray:
        """The rows of each episode."""
        return np.diff(np.flatnonzero(self.last), prepend=-1)

    def take(self, rows: np.ndarray) -> None:
        self.parts = {role: [s.taken(rows) for s in group] for role, group in self.parts.items()}
        self.origins, self.last = self.origins[rows], self.last[rows]
        self.terminal, self.final = self.terminal[rows], self.final[rows]

    def drop(self, unwanted: np.ndarray) -> None:
        self.last[:-1] |= unwanted[1:]  # No transition may span a gap.
        self.take(np.flatnonzero(~unwanted))

    def make_final(self, rows: np.ndarray) -> None:
        """Each of `rows` then holds only the last observation of the episode before it."""
        self.terminal[rows] |= self.terminal[rows - 1]
        self.terminal[rows - 1] = self.last[rows - 1] = False
        self.last[rows] = self.final[rows] = True

    def leads_on(self) -> np.ndarray:
        """Whether each row's next observation is the observation of the row after it."""
        now, later = self.parts["observation"], self.parts["next_observation"]
        found, width = np.zeros(len(self), bool), sum(series.width for series in now)
        if width != sum(series.width for series in later):
            raise InputError(f"{self.title}: the next observation has another size than the first.")
        for block in arrays.blocks(len(self) - 1, width):
            ours = [series.block(block) for series in later]
            theirs = [series.block(slice(block.start + 1, block.stop + 1)) for series in now]
            if [part.shape for part in ours] != [part.shape for part in theirs]:
                ours, theirs = [np.hstack(ours)], [np.hstack(theirs)]
            found[block] = np.all(list(map(_same, ours, theirs)), axis=0)
        return found

    def place(self, row: int) -> str:
        shard, within = self._find(row)
        return f"{shard.cells.table.title}, {shard.cells.table.locate(within)}"

    def places(self, rows: np.ndarray) -> str:
        """Where the first few of `rows` are, without repeating the file's name."""
        found = map(self._find, rows[np.argsort(self.origins[rows])[:3]])
        shown = [
            f"{title}, " + "; ".join(shard.cells.table.locate(within) for shard, within in group)
            for title, group in itertools.groupby(found, lambda each: each[0].cells.table.title)
        ]
        return "; ".join([*shown, f"and {len(rows) - 3:,} more"] if len(rows) > 3 else shown)

    def cell(self, row: int, role: str, index: int) -> str:
        """Says where a cell is, and what the file holds there."""
        shard, within = self._find(row)
        name = shard.roles[role][index]
        (column,) = shard.opener()[shard.index].read([name])
        cell = column[within].as_py() if isinstance(column, pa.Array) else column[within]
        shown = "an empty cell" if cell is None or str(cell) == "" else f'"{str(cell)[:60]}"'
        return f"{shard.cells.table.place(within, name)}: {shown}"

    def _find(self, row: int) -> tuple[_Shard, int]:
        index = int(np.searchsorted(self._starts, self.origins[row], side="right")) - 1
        return self._shards[index], int(self.origins[row] - self._starts[index])

    def _read(self, openers: Sequence[Opener]) -> list[_Shard]:
        shards: list[_Shard] = []
        n_bytes = 0
        for count, opener in enumerate(openers, 1):
            for index, table in enumerate(opener()):
                if not shards and not roles.fits(self.request.earlier.columns, table):
                    self.request = self.request.afresh()
                found = _roles_of(table, self.request, shards[0].roles if shards else None)
                with blaming(table.title):
                    cells = Cells(table, found, self.request)
                    if not cells.n_rows:
                        continue
                    cells.parts["ignored"] = _ignored(table, found, cells.n_rows)
                self.notes += table.notes
                self.warnings += table.warnings
                shards.append(_Shard(opener, index, found, cells))
                n_bytes += sum(s.values.nbytes for group in cells.parts.values() for s in group)
            if len(openers) > 1 and count >= min(3, len(openers)):
                whole = n_bytes * len(openers) / count
                require_memory(3 * whole - n_bytes, f"{self.title}: its {len(openers):,} files")
        if not shards:
            raise InputError(f"{self.title} is empty: it has no rows.")
        self.notes, self.warnings = (list(dict.fromkeys(s)) for s in (self.notes, self.warnings))
        if (n_more := len(self.notes) - _MOST_NOTES) > 0:
            self.notes[_MOST_NOTES:] = [f"There are {n_more:,} more such notes."]
        _agree_on_text(shards, self.request)
        return shards


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    if object in (first.dtype, second.dtype) or (first == second).all():
        return (first == second).all(axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.isclose(first.astype("f4"), second.astype("f4"), 1e-6, 1e-7).all(axis=1)


def _roles_of(table: Table, request: Request, first: roles.Roles | None) -> roles.Roles:
    found, settings = roles.find(table, request), request.settings
    found = {role: names for role, names in found.items() if role not in ("formula", LIMITS)}
    header = roles.Header(table.names, table.title)
    if settings.reward_formula:
        names = formulas.names_in(settings.reward_formula)
        found["formula"] = [header.require(name, "reward_formula")[0] for name in names]
    is_open = settings.time is None and not request.earlier.is_final
    if is_open and not {"time", "step"} & {*found, *table.stated.roles}:
        found.pop("date", None)
        dates = first.get("date") if first else times.find_clock(table, _unused(table, found))
        found |= {"date": dates} if dates and dates[0] in table.names else {}
    if settings.one_step:
        found = {role: names for role, names in found.items() if role not in _ABOUT_EPISODES}
    named = (header.called(name) for each in request.outcomes for name, _ in each.references())
    others = {name: None for names in named for name in names}
    if unobserved := [name for name in others if name not in found.get("observation", ())]:
        found[LIMITS] = unobserved
    return found


def _unused(table: Table, found: roles.Roles) -> list[str]:
    used = {name for role, names in found.items() if role != LIMITS for name in names}
    names = (name for name in table.names if name not in used and table.is_small(name))
    return [] if table.stated.is_complete else list(itertools.islice(names, _MOST_LOOKED_AT))


def _ignored(table: Table, found: roles.Roles, n_rows: int) -> list[Series]:
    """As text. A column whose values hardly recur is neither an id nor a flag."""
    wanted, kept = _unused(table, found), []
    for name, column in zip(wanted, table.read(wanted) if wanted else (), strict=True):
        if len(column) == n_rows:
            head = as_text(column[:_HEAD])
            if len(head.unique()) <= len(head) / 2 or re.search("prob|logp", loose(name)):
                kept.append(Series.of(name, mapped(as_text(column), key)))
    return kept


def _agree_on_text(shards: list[_Shard], request: Request) -> None:
    """A column is text in every file if it is in one, and next_mode is text if mode is."""

    def texts(shard: _Shard) -> set[tuple[str, int]]:
        parts = ((role, shard.cells.parts[role]) for role in shard.roles)
        return {(role, i) for role, group in parts for i, s in enumerate(group) if s.is_text}

    every = set().union(*map(texts, shards))
    for pair in ({"observation", "next_observation"}, {"action_mask", "next_action_mask"}):
        every |= {(other, index) for role, index in every if role in pair for other in pair}
    for shard in shards:
        if any(index < len(shard.roles.get(role, ())) for role, index in every - texts(shard)):
            table = shard.opener()[shard.index]
            shard.cells.parts |= Cells(table, shard.roles, request, every).parts


def _joined(shards: list[_Shard]) -> Parts:
    first = shards[0]
    common = set.intersection(*({s.name for s in each.cells.parts["ignored"]} for each in shards))
    for shard in shards:
        kept = {s.name: s for s in shard.cells.parts["ignored"] if s.name in common}
        shard.cells.parts["ignored"] = [kept[name] for name in sorted(kept)]
        if _outline(shard) != _outline(first):
            raise InputError(
                f"{shard.cells.table.title} has other columns, or columns of other kinds, than "
                f"{first.cells.table.title}."
            )
    return {
        role: list(map(_end_to_end, zip(*(s.cells.parts.pop(role) for s in shards), strict=True)))
        for role in list(first.cells.parts)
    }


def _end_to_end(pieces: Sequence[Series]) -> Series:
    if len(pieces) == 1:
        return pieces[0]
    columns = zip(*((s.values, s.absent, s.garbled) for s in pieces), strict=True)
    return Series(pieces[0].name, *map(np.concatenate, columns))


def _outline(shard: _Shard) -> object:
    def name(role: str, series: Series) -> str:
        return loose(series.name) if role in ("observation", "action") else ""

    return shard.cells.dated, {
        role: [(name(role, series), series.values.shape[1:], series.is_text) for series in group]
        for role, group in shard.cells.parts.items()
    }
