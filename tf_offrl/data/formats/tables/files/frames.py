"""Tables whose columns have types: Parquet files, and pandas, Polars and Arrow in memory."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import arrays
from tf_offrl.data.formats.tables.files.sheet import (
    BYTES_A_CELL,
    Column,
    Sheet,
    flattened,
    from_python,
    plain,
    require_few_columns,
)

TITLE = "The table"


def read_parquet(path: Path, settings: TableColumns) -> list[Sheet]:
    metadata = pyarrow.parquet.read_metadata(path)
    require_few_columns(metadata.num_columns, str(path))
    names = _leaf_names(metadata.schema.to_arrow_schema())

    def read(wanted: Sequence[str]) -> list[Column]:
        _require_room(metadata, set(wanted), path)
        # Text that repeats stays small until its size has been checked.
        texts = [c.path for c in metadata.schema if c.physical_type == "BYTE_ARRAY"]
        with pyarrow.parquet.ParquetFile(path, metadata=metadata, read_dictionary=texts) as file:
            columns = flattened(file.read(list(dict.fromkeys(wanted))))
        return [plain(columns[name], str(path)) for name in wanted]

    return [Sheet(str(path), names, read, lambda row: f"row {row + 1}")]


def sheet_of(frame: Any, settings: TableColumns) -> Sheet:
    if isinstance(frame, Mapping):
        return arrays.sheet_of(TITLE, _named_arrays(frame), settings)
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
    columns = flattened(table)
    return Sheet(
        TITLE, _leaf_names(table.schema), lambda wanted: [plain(columns[n], TITLE) for n in wanted]
    )


def _pandas(frame: Any) -> Sheet:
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
    return Sheet(
        TITLE,
        [name for name, _ in named],
        lambda wanted: [from_python(columns[name], TITLE) for name in wanted],
    )


def _named_arrays(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    named: dict[str, Any] = {}
    for key, values in nested.items():
        if isinstance(values, Mapping):
            named |= _named_arrays(values, f"{prefix}{key}.")
            continue
        try:
            named[f"{prefix}{key}"] = np.asarray(values)
        except ValueError:  # Rows of different sizes.
            named[f"{prefix}{key}"] = np.fromiter(values, object)
    return named


def _leaf_names(fields: Any, prefix: str = "") -> list[str]:
    names = []
    for field in fields:
        if pa.types.is_struct(field.type):
            names += _leaf_names(field.type, f"{prefix}{field.name}.")
        else:
            names.append(prefix + field.name)
    return names


def _require_room(metadata: Any, wanted: set[str], path: Path) -> None:
    paths = (column.path.split(".list.")[0] for column in metadata.schema)
    used = [index for index, name in enumerate(paths) if name in wanted]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in used)
    n_bytes = sum(BYTES_A_CELL * c.num_values + c.total_uncompressed_size for c in chunks)
    require_memory(n_bytes, f"{path}: {metadata.num_rows:,} rows")
