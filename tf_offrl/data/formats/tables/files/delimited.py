"""CSV and its relatives."""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import grid, text
from tf_offrl.data.formats.tables.files.sheet import BYTES_A_CELL, Sheet

_SEPARATORS = "\t;|,"  # The likelier a character is inside a name, the later it comes.


def read(path: Path, settings: TableColumns) -> list[Sheet]:
    csv.field_size_limit(max(csv.field_size_limit(), 2**30))
    content = text.read_text(path, settings.encoding).encode(errors="replace")
    if not content or content.isspace():
        raise InputError(f"{path} is empty.")
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    head = list(itertools.islice(lines, grid.HEAD_ROWS))
    # A title is words between spaces too, so spaces separate only if they do so in the data.
    allowed = _SEPARATORS + " " * (
        _separator_of(head[3 * len(head) // 4], f"{_SEPARATORS} ") == " "
    )

    def separator_at(index: int) -> str:
        return settings.separator or _separator_of(head[index], allowed)

    candidates = (next(_split(head[i:], separator_at(i))) for i in range(len(head)))
    index, _ = grid.find_header(candidates, settings, str(path))
    separator = separator_at(index)
    n_cells = content.count(separator.encode()) * (separator != " ")
    require_memory(2 * len(content) + BYTES_A_CELL * n_cells, f"Reading {path}", text.REMEDY)
    rows = _rows(itertools.chain(head[index:], lines), separator, index, path)
    n_above = sum(bool(line.strip()) for line in head[:index])
    return [grid.to_sheet(str(path), rows, settings, n_above=n_above, separator=separator)]


def _separator_of(line: str, allowed: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(allowed)
    try:
        return sniffer.sniff(line[:500].strip(" \n"), allowed).delimiter
    except csv.Error:  # One cell.
        return ","


def _split(lines: Iterable[str], separator: str) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _rows(lines: Iterable[str], separator: str, offset: int, path: Path) -> Iterator[grid.Row]:
    reader, before, width = _split(lines, separator), 0, 0
    for cells in reader:
        width = width or len(cells)
        if reader.line_num > before + 1 and _swallows_rows(cells, separator, width):
            raise InputError(
                f"{path}, line {offset + before + 1}: a quote opens and is not closed, so the "
                "rows after it would be read as one cell. Close it or remove it."
            )
        yield offset + before + 1, cells
        before = reader.line_num


def _swallows_rows(cells: list[str], separator: str, width: int) -> bool:
    texts = (cell for cell in cells if "[" not in cell.partition("\n")[0])
    inner_lines = (line for cell in texts for line in cell.split("\n")[1:])
    return any(line.count(separator) == width - 1 for line in inner_lines)
