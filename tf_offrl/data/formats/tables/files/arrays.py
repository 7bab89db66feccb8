"""Named arrays with one row a step: .npz files, and flat HDF5."""

import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from tf_offrl.base.errors import InputError, first_line
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import conventions
from tf_offrl.data.formats.tables.files.sheet import Column, Sheet, from_python


def read_npz(path: Path, settings: TableColumns) -> list[Sheet]:
    return [sheet_of(str(path), _Archive(path), settings)]


def read_hdf5(path: Path, settings: TableColumns) -> list[Sheet]:
    file = h5py.File(path, "r", locking=False)  # It closes with the last of its arrays.
    if "episode_terminals" in file or "num_episodes" in file:
        raise InputError(f"{path} is in d3rlpy's layout, which is read one file at a time.")
    return [sheet_of(str(path), hdf5_arrays(file), settings)]


def hdf5_arrays(group: h5py.Group) -> dict[str, Any]:
    names: list[str] = []
    group.visit_links(names.append)
    found = {name: group.get(name) for name in names}
    return {name: entry for name, entry in found.items() if isinstance(entry, h5py.Dataset)}


def sheet_of(title: str, stored: Mapping[str, Any], settings: TableColumns) -> Sheet:
    named, note, warning = conventions.translate(stored, title, settings)

    def read(wanted: Sequence[str]) -> list[Column]:
        found = [named[name] for name in wanted]
        n_bytes = sum(math.prod(array.shape) * max(array.dtype.itemsize, 1) for array in found)
        require_memory(4 * n_bytes, f"{title}: its arrays")
        return [_column(np.atleast_1d(array[()]), title) for array in found]

    notes, warnings = (note,) * bool(note), (warning,) * bool(warning)
    return Sheet(title, list(named), read, notes=notes, warnings=warnings)


def _column(values: np.ndarray, title: str) -> Column:
    if values.dtype.kind == "O":
        cells = [cell.decode(errors="replace") if type(cell) is bytes else cell for cell in values]
        return from_python(cells, title)
    return pa.array(values.astype(str).ravel()) if values.dtype.kind in "US" else values


class _Archive(Mapping[str, np.ndarray]):
    """Reads an array only when asked, and never one that is pickled."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with zipfile.ZipFile(path) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        self._sizes = {entry.filename.removesuffix(".npy"): entry.file_size for entry in entries}
        self._file = np.load(path, allow_pickle=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def __contains__(self, name: object) -> bool:
        return name in self._sizes

    def __getitem__(self, name: str) -> np.ndarray:
        require_memory(4 * self._sizes[name], f"{self._path}: its array {name!r}")
        try:
            return self._file[name]
        except Exception as error:  # NumPy's header parser raises many types.
            raise InputError(
                f"{self._path}: cannot read the array {name!r}: {first_line(error)}. It must hold "
                "numbers or text, and not Python objects, which are pickled."
            ) from error
