"""Cells of text as a table: what lies above the header, below it and between the rows."""

import functools
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.cells import mask
from tf_offrl.base.errors import InputError
from tf_offrl.data.columns import TableColumns
from tf_offrl.data.roles import looks_like_header
from tf_offrl.data.table import Table, require_few_columns

HEAD_ROWS = 100
# The start of a number, or a word that marks a missing one. "1/s" is a unit.
_VALUE = re.compile(r"\W*\d(?!/[^\W\d])|\W*(nan|n/?a|null|none|inf\w*)\W*$|#", re.IGNORECASE)
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt|average|mean)\W*$", re.IGNORECASE)


def find_header(rows: Iterable[list[str]], settings: TableColumns, title: str) -> tuple[int, bool]:
    """The index of the row that names the columns, and whether one does.

    If none does, it is the first full row, so that an error can list the columns.
    """
    widths = []
    for index, cells in enumerate(rows):
        require_few_columns(len(cells), title)
        cells = [cell.strip() for cell in cells]
        if len(cells) > 1 and not _holds_values(cells) and looks_like_header(cells, settings):
            return index, True
        widths.append(sum(map(bool, cells)))
    return next((i for i, width in enumerate(widths) if 2 * width > max(widths)), 0), False


def columns_of(rows: Sequence[list[str]], width: int) -> list[pa.Array]:
    """A missing cell is blank, and is reported if it is used."""
    padded = itertools.zip_longest(*rows, [""] * width, fillvalue="")
    return [pa.array(cells[:-1], pa.large_string()) for cells in itertools.islice(padded, width)]


def without_comments(
    columns: list[pa.Array], lines: np.ndarray, odd: Mapping[int, list[str]], place: str
) -> tuple[list[pa.Array], np.ndarray]:
    """`odd` has the cells of the rows that are not as wide as the header."""
    kept = np.ones(len(lines), bool)
    for row, cells in odd.items():
        # An id may begin with # too, but then values follow it.
        if cells and cells[0].lstrip().startswith(("#", "```")):
            kept[row] = 2 * sum(bool(_VALUE.match(cell)) for cell in cells[1:]) >= len(columns)
        if kept[row] and any(cell.strip() for cell in cells[len(columns) :]):
            raise InputError(
                f"{place} {lines[row]}: the row has {len(cells)} cells, but the header has "
                f"{len(columns)}. Name every column, and put quotes around cells that hold the "
                "separator."
            )
    return (columns, lines) if kept.all() else ([c.filter(kept) for c in columns], lines[kept])


def to_table(
    title: str,
    columns: list[pa.Array],
    lines: np.ndarray,
    settings: TableColumns,
    n_above: int,
    separator: str | None = None,
) -> Table:
    """`columns` begin with the header."""

    def cells(row: int) -> list[str]:
        return [column[row].as_py().strip() for column in columns]

    unit, header = "line" if separator else "row", cells(0)
    notes = [f"{title}: {n_above} {unit}s above the header were skipped."] if n_above else []
    kept = ~_is_like(columns, [""] * len(header))
    if _has_no_header(header, settings, title):
        header = list(map(str, range(len(header))))
    else:
        kept &= ~_is_like(columns, header)  # It comes again where files were joined.
    rows = np.flatnonzero(kept)
    if len(rows) > 1 and _are_units(cells(rows[0]), cells(rows[1])):
        notes.append(f"{title}: {unit} {lines[rows[0]]} was skipped as a row of units.")
        rows = rows[1:]
    if len(rows) > 2 and _is_total(cells(rows[-1]), cells(rows[0])):
        notes.append(f"{title}: {unit} {lines[rows[-1]]} was skipped as a row of totals.")
        rows = rows[:-1]
    header[0] = header[0].lstrip("# ")
    names = [name or f"unnamed {index + 1}" for index, name in enumerate(header)]
    by_name = dict(zip(names, columns, strict=True))
    is_whole = len(rows) and rows[-1] - rows[0] == len(rows) - 1

    def column(name: str) -> pa.Array:
        found = by_name[name][rows[0] : rows[-1] + 1] if is_whole else by_name[name].take(rows)
        return pc.utf8_trim_whitespace(found)

    table = Table(title, names, lambda wanted: [*map(column, wanted)], notes=tuple(notes))
    table.locate, table.separator = functools.partial(_locate, unit, lines[rows]), separator
    return table


def _locate(unit: str, lines: np.ndarray, row: int) -> str:
    return f"{unit} {lines[row]}"


def _is_like(columns: list[pa.Array], cells: list[str]) -> np.ndarray:
    """Each column is asked only about the rows that still match."""
    rows = np.arange(len(columns[0]))
    for column, cell in zip(columns, cells, strict=True):
        texts = column if len(rows) == len(column) else column.take(rows)
        rows = rows[mask(pc.equal(pc.utf8_trim_whitespace(texts), cell))]
    return np.isin(np.arange(len(columns[0])), rows)


def _holds_values(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells[:50] if cell]
    return bool(filled) and all(map(_VALUE.match, filled))


def _has_no_header(first: list[str], settings: TableColumns, title: str) -> bool:
    filled = [cell for cell in first if cell]
    # A frame saved with no names is headed 0, 1, 2 and so on.
    if filled in ([str(i + start) for i in range(len(filled))] for start in (0, 1)):
        return False
    action = settings.given("action")
    if action and action[0].isdigit():
        return any(map(_VALUE.match, filled))
    if _holds_values(first) and not action:
        raise InputError(
            f"{title} has no header: its first row holds numbers. Add one, or name the "
            f"{len(first)} columns by their position from 0, as in "
            "TableColumns.observation=[0, 1], TableColumns.action=[2], TableColumns.reward=3 and "
            "TableColumns.terminal=4."
        )
    return False


def _are_units(cells: list[str], below: list[str]) -> bool:
    """Whether a row holds only words, above numbers."""
    if any(map(_VALUE.match, cells)):
        return False
    return any(unit.strip() and _VALUE.match(v) for unit, v in zip(cells, below, strict=True))


def _is_total(cells: list[str], first_row: list[str]) -> bool:
    label = next(index for index, cell in enumerate(cells) if cell.strip())
    return bool(_TOTAL.match(cells[label])) and not _TOTAL.match(first_row[label])
