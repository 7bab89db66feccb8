"""One table's columns, before their values are interpreted."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory

Column: TypeAlias = Any  # An Arrow array, or a NumPy one.

MOST_COLUMNS = 20_000
BYTES_A_CELL = 48  # A cell's text, its number, and the copies that sorting and joining make.


@dataclasses.dataclass
class Sheet:
    """`read` fetches the named columns and no others.

    `locate` names a row as a person would find it in the file, such as "line 12".
    """

    title: str
    names: list[str]
    read: Callable[[Sequence[str]], list[Column]]
    locate: Callable[[int], str] = "row {}".format
    separator: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_few_columns(len(self.names), self.title)

    def place(self, row: int, name: str) -> str:
        return f'{self.title}, {self.locate(row)}, column "{name}"'


def require_few_columns(n_columns: int, title: str) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"{title} has {n_columns:,} columns, over the limit of {MOST_COLUMNS:,}.")


def packed_by_rllib(place: str, name: str) -> InputError:
    return InputError(
        f"{place}: RLlib compressed the column {name} with pickle, which could run code and is "
        "never opened. Write the batches again with output_compress_columns=[]."
    )


def flattened(table: pa.Table) -> dict[str, pa.ChunkedArray]:
    """Nested records become columns with dotted names."""
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return dict(zip(table.column_names, table.columns, strict=True))


def plain(values: pa.Array | pa.ChunkedArray, title: str) -> pa.Array:
    """One piece, with repeated text written out."""
    if isinstance(values, pa.Array):
        values = pa.chunked_array([values])
    kind = values.type.value_type if pa.types.is_dictionary(values.type) else values.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        kind = pa.large_string()  # Joined, a column may pass 2 GiB.
    if pa.types.is_dictionary(values.type):
        parts = [(chunk.dictionary.cast(kind), chunk.indices) for chunk in values.chunks]
        if kind == pa.large_string():
            sizes = (pc.sum(pc.binary_length(words).take(at)).as_py() or 0 for words, at in parts)
            require_memory(3 * sum(sizes), f"{title}: a column of text")
        values = pa.chunked_array([words.take(at) for words, at in parts], kind)
    return values.cast(kind).combine_chunks()


def from_python(values: Any, title: str) -> Column:
    """Cells of mixed types become text, so that each is judged by itself."""
    first = next(iter(values), None)
    try:
        if isinstance(first, np.ndarray) and first.ndim > 1:
            return np.stack(list(values))
        return plain(pa.array(values, from_pandas=True), title)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        cells = (cell.tolist() if hasattr(cell, "tolist") else cell for cell in values)
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())
