"""CSV and its relatives, as spreadsheets and scripts really save them."""

import collections
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.columns import TableColumns, looks_like_header
from tf_offrl.data.formats.tables.sheet import Sheet
from tf_offrl.data.formats.tables.text import read_text

MOST_COLUMNS = 20_000
_SEPARATORS = ",;\t| "
_HEAD_CHARACTERS, _HEAD_ROWS = 2**21, 100
# The start of a number, or a word that marks a missing one. "1/s" is a unit.
_VALUE = re.compile(r"\W*\d(?!/[^\W\d])|\W*(nan|n/?a|null|none|inf\w*)\W*$|#", re.IGNORECASE)


def read(path: Path, settings: TableColumns) -> Sheet:
    text = read_text(path, settings.encoding)
    separator, header_lines, names, n_above = _find_header(text[:_HEAD_CHARACTERS], settings, path)
    if len(names) > MOST_COLUMNS:
        raise InputError(f"{path} has {len(names):,} columns, over the limit of {MOST_COLUMNS:,}.")
    body = "".join(text.split("\n", header_lines)[header_lines:])
    del text
    notes: tuple[str, ...] = ()
    if n_above:
        notes += (f"{path.name}: {n_above} lines above the header were skipped.",)
    if n_lines := _lines_of_units(body[:_HEAD_CHARACTERS], separator):
        header_lines, body = header_lines + n_lines, body.split("\n", n_lines)[n_lines]
        notes += (f"{path.name}: line {header_lines} was skipped as a row of units.",)

    def records() -> Iterator[tuple[int, list[str]]]:
        for line, cells in _records(body, separator):
            if not _is_filler(cells, names):
                yield header_lines + line, cells

    def locate(row: int) -> str:
        return f"line {next(itertools.islice(records(), row, None), (header_lines,))[0]}"

    try:
        table = _parse_quickly(body, separator, names)
    except pa.ArrowException:
        table = _parse_ragged(records(), names, path)
    table = table.rename_columns(
        [name or f"unnamed {index + 1}" for index, name in enumerate(names)]
    )
    return Sheet.of_table(path, table, locate, separator=separator, notes=notes)


def _records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record, and the line on which it ends."""
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _find_header(head: str, settings: TableColumns, path: Path) -> tuple[str, int, list[str], int]:
    """The separator, the header's last line, its names, and how many lines of text lie above."""
    candidates = []
    for separator in _SEPARATORS:
        rows = [
            row for row in itertools.islice(_records(head, separator), _HEAD_ROWS) if any(row[1])
        ]
        if not rows:
            continue
        usual = collections.Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        for index, (line, cells) in enumerate(rows):
            named = looks_like_header(cells, settings)
            filled = sum(map(bool, cells))
            # If no row has the names, the first full row lets the error list what the columns are.
            full = usual > 1 and len(cells) == usual and 2 * filled > usual
            rank = (
                separator != " " and full and named,
                full and named,
                separator != " " and named,
                separator != " " and full,
                full,
                -line,
                filled,
            )
            candidates.append((rank, separator, line, cells, index))
    if not candidates:
        raise InputError(f"{path} is empty.")
    _, separator, line, names, n_above = max(candidates, key=lambda candidate: candidate[0])
    return separator, line, [names[0].lstrip("# "), *names[1:]], n_above


def _lines_of_units(head: str, separator: str) -> int:
    """The line on which the first row ends, if it holds only words above numbers, or else 0."""
    rows = list(itertools.islice((row for row in _records(head, separator) if any(row[1])), 2))
    if len(rows) < 2 or any(map(_VALUE.match, rows[0][1])):
        return 0
    (line, units), (_, values) = rows
    pairs = zip(units, values, strict=False)
    return line if any(unit and _VALUE.match(value) for unit, value in pairs) else 0


def _is_filler(cells: list[str], names: list[str]) -> bool:
    """A blank row, a comment or code fence, or the header again where files were joined."""
    is_comment = bool(cells) and cells[0].startswith(("#", "```")) and len(cells) != len(names)
    return not any(cells) or is_comment or cells == names


def _parse_quickly(body: str, separator: str, names: list[str]) -> pa.Table:
    """Raises if any row has the wrong number of cells."""
    if separator == " " or f'{separator} "' in body:
        raise pa.ArrowInvalid("Arrow does not skip the spaces that follow a separator.")
    keys = [str(index) for index in range(len(names))]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode(errors="replace")),
        pyarrow.csv.ReadOptions(column_names=keys, block_size=2**22),
        pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values='"' in body),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(keys, pa.string())),
    )
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    blank = functools.reduce(pc.and_, (pc.equal(column, "") for column in columns))
    repeats = functools.reduce(pc.and_, map(pc.equal, columns, names))
    filler = pc.or_(blank, repeats)
    table = pa.table(columns, keys)
    return table.filter(pc.invert(filler)) if np.any(filler) else table


def _parse_ragged(
    records: Iterator[tuple[int, list[str]]], names: list[str], path: Path
) -> pa.Table:
    """Slower, but it can name the line, and forgives separators at the end of a row."""
    width, n_named = len(names), max(i + 1 for i, name in enumerate(names) if name or i == 0)
    batches = []
    while chunk := list(itertools.islice(records, 50_000)):
        for line, cells in chunk:
            if any(cells[width:]):
                raise InputError(
                    f"{path}, line {line}: the row has {len(cells)} cells, but the header has "
                    f"{n_named}. Put quotes around cells that hold the separator."
                )
            cells[:] = (cells + [""] * width)[:width]  # A missing cell is reported if it is used.
        columns = zip(*(cells for _, cells in chunk), strict=True)
        batches.append(
            pa.table([pa.array(c, pa.string()) for c in columns], list(map(str, range(width))))
        )
    if not batches:
        raise InputError(f"{path} has a header but no rows.")
    return pa.concat_tables(batches)
