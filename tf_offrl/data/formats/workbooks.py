"""Excel workbooks. Each worksheet that holds steps is one table."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import grid
from tf_offrl.data.table import Table


def read(path: Path, request: Request) -> list[Table]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        require_memory(3 * sum(entry.file_size for entry in archive.infolist()), f"Reading {path}")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with contextlib.closing(book):
            return _sheets(book.worksheets, path, request)


def _sheets(worksheets: list[Any], path: Path, request: Request) -> list[Table]:
    titles = [worksheet.title for worksheet in worksheets]
    if (wanted := request.settings.sheet) and wanted not in titles:
        raise InputError(f"{path} has no worksheet {wanted!r}. {suggestion(wanted, titles)}")
    found = []
    for worksheet in worksheets:
        rows = _rows(worksheet)
        head = list(itertools.islice(rows, grid.HEAD_ROWS))
        if head and request.settings.sheet in (None, worksheet.title):
            index, named = grid.find_header(dict(head).values(), request.settings, str(path))
            found.append((named, worksheet.title, index, itertools.chain(head[index:], rows)))
    if not found:
        raise InputError(f"{path} is empty.")
    chosen = [entry for entry in found if entry[0]] or found[:1]
    sheets = [_table(f"{path}, sheet {t}", [*rows], request, index) for _, t, index, rows in chosen]
    if len(titles) > 1:
        names = ", ".join(entry[1] for entry in chosen)
        note = f"{path}: of {len(titles)} worksheets, these were read: {names}."
        sheets[0].notes += (f"{note} TableColumns.sheet chooses one.",)
    return sheets


def _table(title: str, rows: list[tuple[int, list[str]]], request: Request, n_above: int) -> Table:
    lines, cells = np.array([line for line, _ in rows]), [cells for _, cells in rows]
    odd = {row: each for row, each in enumerate(cells) if len(each) != len(cells[0])}
    columns = grid.columns_of(cells, len(cells[0]))
    columns, lines = grid.without_comments(columns, lines, odd, f"{title}, row")
    return grid.to_table(title, columns, lines, request.settings, n_above)


def _rows(worksheet: Any) -> Iterator[tuple[int, list[str]]]:
    worksheet.reset_dimensions()  # Programs often store wrong ones.
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        cells = list(map(_text, values))
        if any(cells):
            yield number, cells


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    # Beside text with decimal commas, the number 1.234 must not pass for a thousand and more.
    is_doubtful = isinstance(value, float) and text[-4:-3] == "." and "e" not in text
    return f"{text}0" if is_doubtful else text
