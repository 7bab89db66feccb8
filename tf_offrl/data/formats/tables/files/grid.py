"""Rows of text cells as a sheet: what lies above the header, below it and between the rows."""

import array
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files.sheet import BYTES_A_CELL, Sheet, require_few_columns
from tf_offrl.data.formats.tables.roles import looks_like_header

Row = tuple[int, list[str]]  # Its line in the file, and its cells.

HEAD_ROWS = 100
_CELLS_A_BLOCK = 2**18
# The start of a number, or a word that marks a missing one. "1/s" is a unit.
_VALUE = re.compile(r"\W*\d(?!/[^\W\d])|\W*(nan|n/?a|null|none|inf\w*)\W*$|#", re.IGNORECASE)
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|summe|gesamt|average|mean)\W*$", re.IGNORECASE)


def find_header(rows: Iterable[list[str]], settings: TableColumns, title: str) -> tuple[int, bool]:
    """The index of the row that names the action, and whether one does.

    If none does, it is the first full row, so that an error can list the columns.
    """
    widths = []
    for index, cells in enumerate(rows):
        require_few_columns(len(cells), title)
        cells = [cell.strip() for cell in cells]
        if not _holds_values(cells) and looks_like_header(cells, settings):
            return index, True
        widths.append(sum(map(bool, cells)))
    return next((i for i, width in enumerate(widths) if 2 * width > max(widths)), 0), False


def to_sheet(
    title: str,
    rows: Iterator[Row],
    settings: TableColumns,
    *,
    n_above: int,
    separator: str | None = None,
) -> Sheet:
    """`rows` begin with the header."""
    unit = "line" if separator else "row"
    notes = [f"{title}: {n_above} {unit}s above the header were skipped."] * bool(n_above)
    first = next(rows)
    header = [cell.strip() for cell in first[1]]
    header[0] = header[0].lstrip("# ")
    if _has_no_header(header, settings, title):
        header, rows = list(map(str, range(len(header)))), itertools.chain([first], rows)
    rows = _without_filler(rows, header, f"{title}, {unit}")
    top = list(itertools.islice(rows, 2))
    if len(top) == 2 and _are_units(top[0][1], top[1][1]):
        notes.append(f"{title}: {unit} {top.pop(0)[0]} was skipped as a row of units.")

    lines, width = array.array("q"), len(header)
    blocks: list[pa.Array] = []
    flat: list[str] = []
    for line, cells in itertools.chain(top, rows):
        if len(flat) >= _CELLS_A_BLOCK:
            require_memory(BYTES_A_CELL / 2 * width * len(lines), f"{title}: its cells")
            blocks.append(_by_column(flat, width))
            flat = []
        flat += cells
        lines.append(line)
    if len(lines) > 2 and _is_total(flat[-width:], top[0][1]):
        notes.append(f"{title}: {unit} {lines.pop()} was skipped as a row of totals.")
        del flat[-width:]
    blocks.append(_by_column(flat, width))
    names = [name or f"unnamed {index + 1}" for index, name in enumerate(header)]
    positions = {name: index for index, name in enumerate(names)}

    def column(name: str) -> pa.Array:
        heights = ((block, len(block) // width) for block in blocks)
        pieces = [block.slice(positions[name] * n, n) for block, n in heights]
        return pa.concat_arrays(pieces).cast(pa.large_string())

    return Sheet(
        title,
        names,
        lambda wanted: list(map(column, wanted)),
        lambda row: f"{unit} {lines[row]}",
        separator,
        tuple(notes),
    )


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


def _without_filler(rows: Iterator[Row], header: list[str], place: str) -> Iterator[Row]:
    """Leaves out blank rows, comments, and the header again where files were joined."""
    width, suspicious = len(header), ("", header[0], f"# {header[0]}")
    for line, cells in rows:
        if len(cells) != width or cells[0].strip() in suspicious:
            cells = [cell.strip() for cell in cells]
            if not any(cells) or cells[1:] == header[1:] and cells[0] in suspicious:
                continue
            if len(cells) != width and cells[0].startswith(("#", "```")):
                continue
            if any(cells[width:]):
                raise InputError(
                    f"{place} {line}: the row has {len(cells)} cells, but the header has {width}. "
                    "Name every column, and put quotes around cells that hold the separator."
                )
            cells = (cells + [""] * width)[:width]  # A missing cell is reported if it is used.
        yield line, cells


def _are_units(cells: list[str], below: list[str]) -> bool:
    """Whether a row holds only words, above numbers."""
    if any(map(_VALUE.match, cells)):
        return False
    return any(unit.strip() and _VALUE.match(v) for unit, v in zip(cells, below, strict=True))


def _is_total(cells: list[str], first_row: list[str]) -> bool:
    label = next(index for index, cell in enumerate(cells) if cell.strip())
    return bool(_TOTAL.match(cells[label])) and not _TOTAL.match(first_row[label])


def _by_column(flat: list[str], width: int) -> pa.Array:
    order = np.arange(len(flat)).reshape(-1, width).T.ravel()
    return pc.utf8_trim_whitespace(pa.array(flat, pa.string())).take(order)
