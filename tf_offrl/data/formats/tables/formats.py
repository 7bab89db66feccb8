"""Opening a table's files, whatever their format."""

import functools
import json
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables import delimited
from tf_offrl.data.formats.tables.columns import TableColumns, natural_order
from tf_offrl.data.formats.tables.sheet import Sheet
from tf_offrl.data.formats.tables.text import read_text

_COMMENT_LINE = re.compile(r"^(?:#|//|```).*", re.MULTILINE)  # No JSON line starts like this.


def table_files(path: Path) -> list[Path]:
    """The file, or a folder's shards in order. Empty if `path` is not a table."""
    if not path.is_dir():
        return [path] if _reader_of(path) else []
    found = [
        file
        for file in path.rglob("*")
        if file.is_file()
        and _reader_of(file)
        and not any(p[0] in "._~" for p in file.relative_to(path).parts)
    ]
    # Notes beside the shards are often .txt or .json, so those count only when nothing else does.
    found = [file for file in found if _suffix(file) not in (".txt", ".json")] or found
    if len({_reader_of(file) for file in found}) > 1:
        kinds = ", ".join(sorted({_suffix(file) for file in found}))
        raise InputError(f"{path} holds tables of several formats ({kinds}). Keep one in a folder.")
    return sorted(found, key=lambda file: natural_order(str(file)))


def open_sheet(path: Path, settings: TableColumns) -> Sheet:
    reader = _reader_of(path)
    assert reader is not None
    try:
        return reader(path, settings)
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(
            f"{path} is damaged or unreadable: {str(error).splitlines()[0:1]}"
        ) from error


_DAMAGE = (
    OSError,
    ValueError,
    EOFError,
    RuntimeError,
    MemoryError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
)


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _reader_of(path: Path) -> Callable[[Path, TableColumns], Sheet] | None:
    readers = {
        **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read),
        **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_lines),
        **dict.fromkeys((".parquet", ".pq"), _parquet),
        ".npz": _npz,
    }
    return readers.get(_suffix(path))


def _parquet(path: Path, settings: TableColumns) -> Sheet:
    with pyarrow.parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        n_values = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        require_memory(24 * n_values, f"{path}: {file.metadata.num_rows:,} rows")
        return Sheet.of_table(path, file.read(), lambda row: f"row {row + 1}")


def _npz(path: Path, settings: TableColumns) -> Sheet:
    with zipfile.ZipFile(path) as archive:
        require_memory(
            3 * sum(entry.file_size for entry in archive.infolist()), f"{path}: its arrays"
        )
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]

    def column(name: str) -> Any:
        try:
            with np.load(path, allow_pickle=False) as arrays:
                values = np.atleast_1d(arrays[name])
        except Exception as error:  # NumPy's header parser raises many types.
            reason = "it holds Python objects" if "allow_pickle" in str(error) else error
            raise InputError(f"{path}: cannot read the array {name!r}: {reason}.") from error
        return pa.array(values.astype(str).ravel()) if values.dtype.kind in "US" else values

    return Sheet(path, names, column, lambda row: f"row {row}")


def _json_lines(path: Path, settings: TableColumns) -> Sheet:
    text = _COMMENT_LINE.sub("", read_text(path, settings.encoding))
    if not text or text.isspace():
        raise InputError(f"{path} is empty.")

    @functools.cache
    def line_numbers() -> list[int]:
        return [number for number, line in enumerate(text.split("\n"), 1) if line.strip()]

    def locate(row: int) -> str:
        one_each = len(line_numbers()) == table.num_rows
        return f"line {line_numbers()[row]}" if one_each else f"record {row + 1}"

    try:
        options = pyarrow.json.ReadOptions(block_size=2**22)
        table = pyarrow.json.read_json(pa.BufferReader(text.encode(errors="replace")), options)
    except pa.ArrowException:  # Mixed types, an array of records, or a real mistake.
        table = _as_text_columns(_json_records(text, path))
    return Sheet.of_table(path, table, locate)


def _json_records(text: str, path: Path) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = []
    decoder, position = json.JSONDecoder(), 0
    while True:
        while position < len(text) and (text[position].isspace() or text[position] in ",\ufeff"):
            position += 1
        if position == len(text):
            return records
        try:
            value, end = decoder.raw_decode(text, position)
        except json.JSONDecodeError as error:
            line = text.count("\n", 0, position) + 1 if text[position] == "{" else error.lineno
            raise InputError(
                f"{path}, line {line}: this is not valid JSON ({error.msg})."
            ) from error
        found = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in found):
            line = text.count("\n", 0, position) + 1
            raise InputError(f"{path}, line {line}: each step must be a JSON object.")
        records += found
        position = end


def _as_text_columns(records: list[dict[str, Any]]) -> pa.Table:
    def cells(record: dict[str, Any], prefix: str = "") -> dict[str, str | None]:
        flat: dict[str, str | None] = {}
        for key, value in record.items():
            if isinstance(value, dict):
                flat |= cells(value, f"{prefix}{key}.")
            else:
                flat[prefix + key] = (
                    value if value is None or isinstance(value, str) else json.dumps(value)
                )
        return flat

    rows = [cells(record) for record in records]
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table(
        {name: pa.array([row.get(name) for row in rows], pa.string()) for name in names}
    )
