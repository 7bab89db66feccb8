"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow in memory."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import arrays
from tf_offrl.data.table import BYTES_A_CELL, Table, flat, from_python, plain, require_few_columns

TITLE = "The table"


def read_parquet(path: Path, request: Request) -> list[Table]:
    metadata = pyarrow.parquet.read_metadata(path)
    require_few_columns(metadata.num_columns, str(path))
    empty = _flattened(pa.Table.from_batches([], metadata.schema.to_arrow_schema()))

    def read(wanted: Sequence[str]) -> list[pa.Array]:
        _require_room(metadata, set(wanted), path)
        # Text that repeats stays small until its size has been checked.
        texts = [c.path for c in metadata.schema if c.physical_type == "BYTE_ARRAY"]
        with pyarrow.parquet.ParquetFile(path, metadata=metadata, read_dictionary=texts) as file:
            columns = _flattened(file.read(list(dict.fromkeys(wanted))))
        return [plain(columns[name], str(path)) for name in wanted]

    return [Table(str(path), [*empty], read, lambda i: f"row {i + 1}", is_small=_are_plain(empty))]


def of_frame(frame: Any, request: Request) -> Table:
    if isinstance(frame, Mapping):
        return _of_dict(dict(flat(frame)), request)
    if hasattr(frame, "reset_index"):
        return _pandas(frame)
    if hasattr(frame, "collect"):  # A lazy Polars frame.
        frame = frame.collect()
    if not hasattr(frame, "__arrow_c_stream__"):
        raise InputError(
            "A dataset must be a path, a Minari id, a data frame, an Arrow table, a dict of "
            f"arrays, an RLDS tf.data.Dataset or a tf_offrl.Dataset, not {type(frame).__name__}."
        )
    table = frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    require_few_columns(len(columns := _flattened(table)), TITLE)

    def read(wanted: Sequence[str]) -> list[pa.Array]:
        return [plain(columns[name], TITLE) for name in wanted]

    return Table(TITLE, list(columns), read, is_small=_are_plain(columns))


def _pandas(frame: Any) -> Table:
    """Column by column, so that an unused one may hold anything. A named index counts too."""
    require_few_columns(frame.shape[1], TITLE)
    named = [
        ("_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name), column)
        for name, column in frame.items()
    ]
    for level, name in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        name = "timestamp" if name is None and values.dtype.kind == "M" else name
        if name is not None and name not in frame.columns:
            named.append((str(name), values))
    columns = dict(named)
    return Table(
        TITLE,
        [name for name, _ in named],
        lambda wanted: [from_python(columns[name], TITLE) for name in wanted],
        is_small=lambda name: np.ndim(next(iter(columns[name]), 0)) == 0,
    )


def _of_dict(named: dict[str, Any], request: Request) -> Table:
    """A list of plain values has no type of its own, so it is read as a frame's column is."""
    typed = {}
    for name, values in named.items():
        try:
            typed[name] = np.asarray(values)
        except ValueError:  # Rows of different sizes.
            typed[name] = np.fromiter(values, object)
        if not isinstance(values, np.ndarray) and typed[name].ndim == 1:
            typed[name] = typed[name].astype(object)
    return arrays.of_named(TITLE, typed, request)


def _flattened(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Nested records become columns with dotted names."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return dict(zip(table.column_names, table.columns, strict=True))


def _are_plain(columns: Mapping[str, pa.ChunkedArray]) -> Callable[[str], bool]:
    return lambda name: not re.search("list|map|union|binary", str(columns[name].type))


def _require_room(metadata: Any, wanted: set[str], path: Path) -> None:
    paths = (column.path.split(".list.")[0] for column in metadata.schema)
    used = [index for index, name in enumerate(paths) if name in wanted]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in used)
    n_bytes = sum(BYTES_A_CELL * c.num_values + c.total_uncompressed_size for c in chunks)
    require_memory(n_bytes, f"{path}: {metadata.num_rows:,} rows")
