"""What every format yields: named columns, and whatever the file itself says about them."""

import contextlib
import csv
import dataclasses
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from tokenize import TokenError
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tf_offrl.base.errors import InputError, first_line
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Path

Column: TypeAlias = Any  # An Arrow array, a NumPy one, or an HDF5 dataset, which stays on disk.

MOST_COLUMNS = 20_000
BYTES_A_CELL = 48  # A cell's text, its number, and the copies that sorting and joining make.
_MOST_ROWS = 2**30  # With a last observation for each episode, positions still fit in 32 bits.
_WORKING_BYTES_A_ROW = 32  # Rewards, end flags and row numbers pass through memory whole.
_DAMAGE = (
    *(OSError, ValueError, EOFError, RuntimeError, TypeError, SyntaxError, OverflowError),
    TokenError,  # From NumPy, for an array's header.
    *(AssertionError, csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


@dataclasses.dataclass(frozen=True)
class Stated:
    """`roles` stand unless the user names others.

    With `is_complete`, the format says how rows, roles and endings fit, so none is guessed. With
    `paths`, even empty ones, the observation is arrays at those places, and its numbers get no
    names. `fields` go to the Dataset.
    """

    roles: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    is_complete: bool = False
    paths: Mapping[str, Path] | None = None
    observation_layout: ObservationLayout | None = None
    action_layout: ActionLayout | None = None
    action_type: str | None = None
    has_scaled_actions: bool = False
    has_spare_flags: bool = False  # An end flag counts only on the last row of an episode's id.
    fields: Mapping[str, Any] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass
class Table:
    """`read` fetches the named columns and no others.

    `locate` names a row as a person would find it in the file, such as "line 12". `is_small` says
    whether a column has one plain value a row, and so is cheap to look at.
    """

    title: str
    names: list[str]
    read: Callable[[Sequence[str]], list[Column]]
    locate: Callable[[int], str] = "row {}".format
    stated: Stated = Stated()
    separator: str | None = None
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    is_small: Callable[[str], bool] = lambda name: True

    def place(self, row: int, name: str) -> str:
        if self.stated.paths is not None:
            return f"{self.title}: {name}, {self.locate(row)}"
        return f'{self.title}, {self.locate(row)}, column "{name}"'


Opener: TypeAlias = Callable[[], list[Table]]


@contextlib.contextmanager
def blaming(title: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"{title} is damaged: it lacks {error}.") from error
    except _DAMAGE as error:
        raise InputError(f"{title} is damaged or unreadable: {first_line(error)}.") from error


def require_few_columns(n_columns: int, title: str) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(f"{title} has {n_columns:,} columns, over the limit of {MOST_COLUMNS:,}.")


def require_within_limits(n_rows: int, action_width: int, title: str) -> None:
    if action_width > MOST_COLUMNS:
        raise InputError(
            f"{title}: an action has {action_width:,} numbers, over the limit of {MOST_COLUMNS:,}."
        )
    if n_rows > _MOST_ROWS:
        raise InputError(f"{title}: {n_rows:,} rows are more than the limit of {_MOST_ROWS:,}.")
    require_memory(n_rows * _WORKING_BYTES_A_ROW, f"{title}: {n_rows:,} rows")


def flat(record: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested objects become entries with dotted names."""
    for key, value in record.items():
        if type(value) is list and len(value) == 1 and type(value[0]) is dict:
            value = value[0]
        if type(value) not in (float, int, str, list) and isinstance(value, Mapping):
            yield from flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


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
