"""Excel workbooks. Each worksheet that holds steps is one sheet."""

import contextlib
import itertools
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import grid
from tf_offrl.data.formats.tables.files.sheet import Sheet


def read(path: Path, settings: TableColumns) -> list[Sheet]:
    import openpyxl

    with zipfile.ZipFile(path) as archive:
        require_memory(3 * sum(entry.file_size for entry in archive.infolist()), f"Reading {path}")
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with contextlib.closing(book):
            return _sheets(book.worksheets, path, settings)


def _sheets(worksheets: list[Any], path: Path, settings: TableColumns) -> list[Sheet]:
    titles = [worksheet.title for worksheet in worksheets]
    if settings.sheet and settings.sheet not in titles:
        raise InputError(
            f"{path} has no worksheet {settings.sheet!r}. {suggestion(settings.sheet, titles)}"
        )
    found = []
    for worksheet in worksheets:
        rows = _rows(worksheet)
        head = list(itertools.islice(rows, grid.HEAD_ROWS))
        if head and settings.sheet in (None, worksheet.title):
            index, named = grid.find_header((cells for _, cells in head), settings, str(path))
            found.append((named, worksheet.title, index, itertools.chain(head[index:], rows)))
    if not found:
        raise InputError(f"{path} is empty.")
    chosen = [entry for entry in found if entry[0]] or found[:1]
    sheets = [
        grid.to_sheet(f"{path}, sheet {title}", rows, settings, n_above=index)
        for _, title, index, rows in chosen
    ]
    if len(titles) > 1:
        read_titles = ", ".join(entry[1] for entry in chosen)
        sheets[0].notes += (
            f"{path}: of {len(titles)} worksheets, these were read: {read_titles}. "
            "TableColumns.sheet chooses one.",
        )
    return sheets


def _rows(worksheet: Any) -> Iterator[grid.Row]:
    worksheet.reset_dimensions()  # Programs often store wrong ones.
    for number, values in enumerate(worksheet.iter_rows(values_only=True), 1):
        cells = list(map(_text, values))
        if any(cells):
            yield number, cells


def _text(value: Any) -> str:
    text = "" if value is None else str(value)
    # Beside text with decimal commas, the number 1.234 must not pass for a thousand and more.
    return (
        text + "0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text
    )
