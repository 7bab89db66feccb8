"""HDF5 files: which layout one has, and flat arrays with one row a step, as in D4RL."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py

from tf_offrl.base.errors import InputError
from tf_offrl.data import actions, summary
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import to_dataset
from tf_offrl.data.formats import d3rlpy, robomimic
from tf_offrl.data.formats.tables import reader, roles
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import arrays, conventions
from tf_offrl.data.rows import Rows

D4RL_NOTE = "Read in D4RL's layout."
_D4RL = {
    "observation": "observations",
    "action": "actions",
    "reward": "rewards",
    "terminal": "terminals",
    "timeout": "timeouts",
    "next_observation": "next_observations",
}
# With no more than these, the arrays need no sorting or cleaning, and can stay on disk.
_STREAMED = {*_D4RL, "action_mask", "next_action_mask", "propensity"}


@contextlib.contextmanager
def opened(path: Path) -> Iterator[h5py.File]:
    """Opens a file to read, and blames the file for whatever HDF5 raises."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except InputError:
        raise
    except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{path} is damaged or is not the HDF5 file expected: {error}") from error


def read(path: Path, settings: TableColumns, *, streaming: bool | None, **options: Any) -> Dataset:
    with opened(path) as file:
        if d3rlpy.holds(file):
            return d3rlpy.read(file, settings, streaming=streaming, **options)
        if robomimic.holds(file):
            return robomimic.read(file, settings, streaming=streaming, **options)
        return _read_flat(arrays.hdf5_arrays(file), str(path), settings, streaming, options)


def _read_flat(
    stored: Mapping[str, Any],
    title: str,
    settings: TableColumns,
    streaming: bool | None,
    options: dict[str, Any],
) -> Dataset:
    named, note, warning = conventions.translate(stored, title, settings)
    if settings.as_in_1_0:
        found = {role: [name] for role, name in _D4RL.items() if name in named}
    else:
        found = roles.find_roles(list(named), settings, title)
    if settings.time is None and "episode" not in found and settings.max_gap is None:
        found.pop("time", None)  # Arrays are in order already.
    is_d4rl = not note and {"observations", "actions", "rewards", "terminals"} <= set(named)
    notes = [D4RL_NOTE] if is_d4rl else []
    if not _can_stream(named, found, settings):
        if settings.action_type is None and named[found["action"][0]].dtype.kind == "f":
            settings = dataclasses.replace(settings, action_type="continuous")
        sheet = arrays.sheet_of(title, stored, settings)
        dataset = reader.read(title, [lambda: [sheet]], settings, **options)
        return dataclasses.replace(dataset, notes=(*notes, *dataset.notes))

    def array(role: str) -> Any:
        group = {name.rpartition("/")[2]: named[name] for name in found.get(role, ())}
        return group if len(group) > 1 else next(iter(group.values()), None)

    extras = {role: array(role) for role in _STREAMED - set(_D4RL)}
    rows = Rows(*map(array, _D4RL), **extras)
    flag = found.get("terminal", [""])[0]
    is_done = roles.squash(flag) in ("done", "dones")
    if is_done and rows.timeouts is not None:  # Such a flag is set at time limits too.
        rows.timeouts_win = True
    layout = None
    if settings.action_type:
        rows.actions, layout = actions.retyped(
            rows.actions, settings.action_type == "discrete", title
        )
    dataset = to_dataset(
        rows,
        title,
        action_layout=layout,
        streaming=streaming,
        drop_resets=not settings.as_in_1_0,
        **options,
    )
    notes += [note] * bool(note) + roles.describe(found, list(named))
    if not settings.action_type and rows.actions.dtype.kind in "biu":
        notes += actions.notes_on_switches(dataset.actions)
    lone_done = flag if is_done and rows.timeouts is None and not options["ignore_done"] else None
    warnings = [warning] * bool(warning) + summary.ending_warnings(dataset, lone_done)
    per_step = [name for name in named if named[name].shape[:1] == (len(rows.actions),)]
    if unused := roles.unused_marks([name for name in per_step if "/" not in name], found):
        warnings.append(
            f"These ignored arrays look like ids or end flags: {roles.listed(unused)}. If one "
            "marks episodes, name it in TableColumns.episode, terminal or timeout."
        )
    return dataclasses.replace(
        dataset,
        notes=(*notes, *dataset.notes),
        reader_warnings=(*warnings, *dataset.reader_warnings),
    )


def _can_stream(named: Mapping[str, Any], found: roles.Roles, settings: TableColumns) -> bool:
    if not set(found) <= _STREAMED or not settings.changed() <= {
        *_STREAMED,
        "action_type",
        "time",
        "episode",
    }:
        return False
    for role, names in found.items():
        group = [named[name] for name in names]
        if any(array.dtype.kind in "OSU" for array in group):
            return False
        # Several single columns are a table's, and several arrays are the parts of a Dict.
        is_dict = role.endswith("observation") and all("/" in name for name in names)
        if len(group) > 1 and not (is_dict and any(math.prod(a.shape[1:]) > 1 for a in group)):
            return False
    return True
