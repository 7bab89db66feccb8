"""Named arrays with one row a step: .npz files, flat HDF5 as in D4RL, and arrays in memory."""

import dataclasses
import math
import statistics
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from tf_offrl.base.errors import InputError, listed
from tf_offrl.base.memory import require_memory
from tf_offrl.core import layouts
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import conventions
from tf_offrl.data.roles import Header
from tf_offrl.data.table import Column, Stated, Table, blaming, from_python, require_few_columns

D4RL_NOTE = "Read in D4RL's layout."


def read_npz(path: Path, request: Request) -> list[Table]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        stored = {name.removesuffix(".npy"): _Packed(path, archive, name) for name in names}
    return [of_named(str(path), stored, request)]


def of_hdf5(file: h5py.File, request: Request) -> Table:
    table = of_named(file.filename, hdf5_arrays(file), request)
    is_d4rl = not table.notes and {"observations", "actions", "rewards", "terminals"} <= set(file)
    # Runs that began before a clock among these arrays counted go on without it.
    has_ids = any("episode" in name.lower() for name in table.names)
    has_clock = has_ids or request.settings.max_gap or request.earlier.allows("calendar")
    no_clock = {} if has_clock else {"time": (), "step": ()}
    stated = dataclasses.replace(table.stated, paths={}, roles={**table.stated.roles, **no_clock})
    return dataclasses.replace(table, stated=stated, notes=(D4RL_NOTE,) if is_d4rl else table.notes)


def hdf5_arrays(group: h5py.Group) -> dict[str, Any]:
    names: list[str] = []
    group.visit_links(names.append)
    found = {name: group.get(name) for name in names}
    return {name: entry for name, entry in found.items() if isinstance(entry, h5py.Dataset)}


def of_named(title: str, stored: Mapping[str, Any], request: Request) -> Table:
    """For arrays whose names must show their roles."""
    require_few_columns(len(stored), title)
    named, notes, stated = conventions.translate(stored, title, request)
    return dataclasses.replace(_table(title, named, stated), notes=notes)


def of_roles(
    title: str, given: Mapping[str, Any], *notes: str, others: Any = (), **stated: Any
) -> Table:
    """For a format that says which array has which role. Observations and actions may be nested.

    `others` are named arrays with no role, which a limit may read.
    """
    arrays, roles, paths = dict[str, Any](others), {}, dict[str, layouts.Path]()
    for role, nested in given.items():
        if nested is None:
            continue
        leaves = dict(_leaves(nested, ()))
        if role.endswith("observation") and (layout := stated.get("observation_layout")):
            if lacking := [part.name for part in layout.parts if part.path not in leaves]:
                raise InputError(f"{title}: {lacking} are in the space, but not in the {role}s.")
            leaves = {part.path: leaves[part.path] for part in layout.parts}
        names = {path: _name(role, path) for path in leaves}
        arrays |= {names[path]: _array(leaves[path], f"{title}: {names[path]}") for path in leaves}
        roles[role] = list(names.values())
        paths |= {names[path]: path for path in leaves if role == "observation"}
    if not all(arrays[name].dtype.kind in "biuf" for name in roles["observation"]):
        raise InputError(f"{title}: observations must be numbers.")
    table = _table(title, arrays, Stated(roles, is_complete=True, paths=paths, **stated))
    return dataclasses.replace(table, notes=notes)


def chosen_keys(
    arrays: Mapping[str, Any], role: str, request: Request, place: str
) -> tuple[list[str], list[str]]:
    """The keys that the user names, or else all that hold numbers, with notes on the choice.

    A robot's cameras may be larger than memory, so its format joins only these.
    """
    header, given = Header(list(arrays), place), request.settings.given(role)
    numeric = sorted(key for key, array in arrays.items() if array.dtype.kind in "biuf")
    keys = [key for wanted in given for key in header.require(wanted, role)] or numeric
    if not keys or not set(keys) <= set(numeric):
        raise InputError(f"{place}: the {role} must be numbers. These keys are: {listed(numeric)}.")
    others = [key for key in arrays if key not in keys]
    note = f"The {role} holds {listed(keys)}. TableColumns.{role} chooses among the keys."
    return keys, [f"{note} Left out: {listed(others) or 'none'}."] if len(arrays) > 1 else []


def _name(role: str, path: layouts.Path) -> str:
    return "/".join([role, *map(str, path)]) if path else f"{role}s"


def _leaves(nested: Any, path: layouts.Path) -> Iterator[tuple[layouts.Path, Any]]:
    if isinstance(nested, Mapping | tuple):
        for key in sorted(nested) if isinstance(nested, Mapping) else range(len(nested)):
            yield from _leaves(nested[key], (*path, key))
    else:
        yield path, nested


def _array(values: Any, place: str) -> Any:
    try:
        array = values if isinstance(values, h5py.Dataset) else np.asarray(values)
    except ValueError:
        raise InputError(f"{place} has rows of different sizes.") from None
    if not array.shape:
        raise InputError(f"{place} must be an array with one row a step.")
    return array


def _table(title: str, arrays: Mapping[str, Any], stated: Stated) -> Table:
    usual = statistics.mode([array.shape[:1] for array in arrays.values() if array.shape] or [0])

    def read(wanted: Sequence[str]) -> list[Column]:
        return [_column(arrays[name], title) for name in wanted]

    def is_small(name: str) -> bool:
        is_pickled = isinstance(array := arrays[name], _Packed) and array.dtype == object
        return array.shape == usual and not is_pickled

    return Table(title, list(arrays), read, stated=stated, is_small=is_small)


def _column(array: Any, title: str) -> Column:
    if isinstance(array, h5py.Dataset) and array.dtype.kind in "biuf" and array.shape:
        return array
    values = np.atleast_1d(array[()])
    if values.dtype.kind == "O":
        cells = [cell.decode(errors="replace") if type(cell) is bytes else cell for cell in values]
        return from_python(cells, title)
    return pa.array(values.astype(str).ravel()) if values.dtype.kind in "US" else values


class _Packed:
    """An array in an .npz file. It is read only when asked for, and never if it is pickled."""

    def __init__(self, path: Path, archive: zipfile.ZipFile, name: str) -> None:
        self._path, self._name = path, name
        with archive.open(name) as file, blaming(f"{path}: its array {name}"):
            version = np.lib.format.read_magic(file)[0]
            read_header = getattr(np.lib.format, f"read_array_header_{min(version, 2)}_0")
            self.shape, _, self.dtype = read_header(file)

    def __getitem__(self, rows: Any) -> np.ndarray:
        n_bytes = math.prod(self.shape) * self.dtype.itemsize
        require_memory(3 * n_bytes, f"{self._path}: its array {self._name}")
        if self.dtype.hasobject:
            raise InputError(
                f"{self._path}: cannot read {self._name}. It must hold numbers or text, and not "
                "Python objects, which are pickled."
            )
        with np.load(self._path, allow_pickle=False) as archive:
            return archive[self._name][rows]
