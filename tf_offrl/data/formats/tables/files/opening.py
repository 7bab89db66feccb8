"""Finding a table's files and opening them, whatever their format."""

import contextlib
import csv
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import pyarrow as pa

from tf_offrl.base.errors import InputError, first_line
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import arrays, delimited, frames, json_records, workbooks
from tf_offrl.data.formats.tables.files.sheet import Sheet
from tf_offrl.data.formats.tables.roles import natural_order

HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf")
_READERS: dict[str, Callable[[Path, TableColumns], list[Sheet]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_records.read),
    **dict.fromkeys((".parquet", ".pq"), frames.read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), workbooks.read),
    **dict.fromkeys(HDF5_SUFFIXES, arrays.read_hdf5),
    ".npz": arrays.read_npz,
}
# These often lie beside the shards as notes, so they count only when nothing earlier does.
_RANKS = {**dict.fromkeys((".xlsx", ".xlsm", *HDF5_SUFFIXES), 1), ".txt": 2, ".json": 2}
_DAMAGE = (
    *(OSError, ValueError, EOFError, RuntimeError, KeyError, TypeError, SyntaxError),
    *(csv.Error, pa.ArrowException, zipfile.BadZipFile, zlib.error),
)


def table_files(path: Path) -> list[Path]:
    """The file, or a folder's shards in order. Empty if `path` is not a table."""
    if not path.is_dir():
        return [path] if _suffix(path) in _READERS else []
    found = [
        file
        for file in path.rglob("*")
        if _suffix(file) in _READERS
        and file.is_file()
        and not any(part[0] in "._~" for part in file.relative_to(path).parts)
    ]
    best = min((_RANKS.get(_suffix(file), 0) for file in found), default=0)
    found = [file for file in found if _RANKS.get(_suffix(file), 0) == best]
    if len({_READERS[_suffix(file)] for file in found}) > 1:
        kinds = ", ".join(sorted({_suffix(file) for file in found}))
        raise InputError(f"{path} holds tables of several formats ({kinds}). Keep one in a folder.")
    return sorted(found, key=lambda file: natural_order(str(file)))


def open_sheets(path: Path, settings: TableColumns) -> list[Sheet]:
    with blaming(str(path)):
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        return _READERS[_suffix(path)](path, settings)


@contextlib.contextmanager
def blaming(title: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except _DAMAGE as error:
        raise InputError(f"{title} is damaged or unreadable: {first_line(error)}.") from error


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
