"""CSV and its relatives."""

import csv
import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request, TableColumns
from tf_offrl.data.formats import grid, text
from tf_offrl.data.table import BYTES_A_CELL, Table

_SEPARATORS = "\t;|, "  # The likelier a character is inside a name, the later it comes.
_BLOCK, _LARGEST_BLOCK = 2**22, 2**30


def read(path: Path, request: Request) -> list[Table]:
    csv.field_size_limit(max(csv.field_size_limit(), _LARGEST_BLOCK))
    content = text.read_text(path, request.settings.encoding).encode(errors="replace")
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    if not "".join(head := list(itertools.islice(lines, grid.HEAD_ROWS))).strip():
        raise InputError(f"{path} is empty.")
    separator, index = _find_header(head, request.settings, path)
    width = len(next(_split(head[index:], separator)))
    n_cells = content.count(separator.encode()) if separator != " " else 0
    require_memory(2 * len(content) + BYTES_A_CELL * n_cells, f"Reading {path}", text.REMEDY)
    start = len("".join(head[:index]).encode())
    columns, numbers = _parse(content[start:], separator, width, index + 1, path)
    n_above = sum(bool(line.strip()) for line in head[:index])
    return [grid.to_table(str(path), columns, numbers, request.settings, n_above, separator)]


def _find_header(head: list[str], settings: TableColumns, path: Path) -> tuple[str, int]:
    """The separator that shows a header, or failing that the one that splits the last lines."""
    found = []
    for separator in settings.separator or _SEPARATORS:
        rows = [next(_split(head[index:], separator)) for index in range(len(head))]
        index, is_named = grid.find_header(rows, settings, str(path))
        # A title is words between spaces too, so the rows below must be split alike.
        width = min(len(rows[index]), len(rows[(index + 3 * len(rows)) // 4]))
        splits = width > 1
        found.append((is_named and splits, splits and separator != " ", width, separator, index))
        if found[-1][0]:
            break
    if max(found)[2] == 1 and re.match(r'"[^"]*[,;]', head[0]):
        raise InputError(
            f"{path} has quotes around each whole line, as a spreadsheet saves a file that it "
            "opened as one column. Remove the quotes, or export the original again."
        )
    return max(found)[3:]


def _split(lines: Iterable[str], separator: str) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _parse(
    content: bytes, separator: str, width: int, first_line: int, path: Path
) -> tuple[list[pa.Array], np.ndarray]:
    """Each column's cells, and each row's line. Arrow hands back the rows of another width."""
    odd: dict[int, str] = {}

    def keep(row: pyarrow.csv.InvalidRow) -> str:
        odd[row.number - 1] = row.text
        return "skip"

    # Small blocks are faster, but a row must fit in one, and a stray quote makes a row of the rest.
    names, has_quotes = list(map(str, range(width))), content.rfind(b'"') > content.find(b"\n")
    block_size = min(len(content) + 1, _LARGEST_BLOCK if has_quotes else _BLOCK)
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=block_size, column_names=names),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=keep,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )
    columns = [column.combine_chunks() for column in table.columns]
    repaired: list[list[str]] = [next(_split([row], separator), []) for row in odd.values()]
    is_odd = np.isin(np.arange(len(table) + len(odd)), list(odd))
    if odd:
        order = np.argsort(np.argsort(is_odd, kind="stable"))
        extra = grid.columns_of(repaired, width)
        columns = [pa.concat_arrays(pair).take(order) for pair in zip(columns, extra, strict=True)]
    broken = [column for column in columns if has_quotes and _has(column, b"\n")]
    n_inner = sum((np.asarray(pc.count_substring(column, "\n")) for column in broken), 0 * is_odd)
    lines = first_line + np.arange(len(is_odd)) + np.cumsum(n_inner) - n_inner
    for row, column in itertools.product(np.flatnonzero(n_inner), broken):
        first, *inner = column[row].as_py().split("\n")
        if "[" not in first and any(line.count(separator) == width - 1 for line in inner):
            raise InputError(
                f"{path}, line {lines[row]}: a quote opens and is not closed, so the rows after it "
                "would be read as one cell. Close it or remove it."
            )
    unquoted = [
        pc.replace_substring_regex(c, r'^ +"(.*)"$', r"\1") if _has(c, b' "') else c
        for c in columns
    ]
    cells = dict(zip(odd, repaired, strict=True))
    return grid.without_comments(unquoted, lines, cells, f"{path}, line")


def _has(column: pa.Array, part: bytes) -> bool:
    return part in (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
