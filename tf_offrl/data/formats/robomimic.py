"""robomimic's HDF5 files, which hold a group for each demonstration."""

import dataclasses
import math
from typing import Any

import h5py
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data import actions, cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import require_within_limits, to_dataset
from tf_offrl.data.formats import keyed
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files.arrays import hdf5_arrays
from tf_offrl.data.formats.tables.roles import natural_order
from tf_offrl.data.rows import Rows


def holds(file: h5py.File) -> bool:
    data = file.get("data")
    return isinstance(data, h5py.Group) and any(name.startswith("demo") for name in data)


def read(
    file: h5py.File, settings: TableColumns, *, streaming: bool | None, **options: Any
) -> Dataset:
    path, notes = file.filename, ["Read in robomimic's layout, one episode a demo."]
    settings.allow_only(("observation", "action_type"), path)
    demos = [file["data"][name] for name in sorted(file["data"], key=natural_order)]
    first = demos[0]
    if "obs" not in first:
        raise InputError(
            f"{path} holds simulator states but no observations. Make them with robomimic's "
            "dataset_states_to_obs.py."
        )
    keys = keyed.choose(hdf5_arrays(first["obs"]), "observation", settings, path, notes)
    groups = [group for group in ("obs", "next_obs") if group in first]
    names = [f"{group}/{key}" for group in groups for key in keys]
    names += ["actions", *(name for name in ("rewards", "dones") if name in first)]
    for demo in demos:
        lengths = {len(demo[name]) if name in demo else 0 for name in names}
        if len(lengths) > 1 or 0 in lengths:
            raise InputError(f"{path}: {demo.name} lacks an array, or its arrays differ in length.")
    n_rows = sum(len(demo["actions"]) for demo in demos)
    require_within_limits(n_rows, math.prod(first["actions"].shape[1:]), path)
    n_bytes = sum(demo[name].nbytes for demo in demos for name in names)
    on_disk = cache.needs_disk(2 * n_bytes, f"{path}: its arrays", streaming)
    arrays = {name: cache.joined([demo[name] for demo in demos], on_disk) for name in names}
    last = np.zeros(len(arrays["actions"]), bool)
    last[np.cumsum([len(demo["actions"]) for demo in demos]) - 1] = True
    now, *later = ({key: arrays[f"{group}/{key}"] for key in keys} for group in groups)
    # dones is set on every row of success, so only a demo's last row can end it.
    done = last & (arrays["dones"].reshape(-1) != 0) if "dones" in arrays else None
    rows = Rows(
        now, arrays["actions"], arrays.get("rewards"), done, last, later[0] if later else None
    )
    layout = None
    if settings.action_type:
        rows.actions, layout = actions.retyped(
            rows.actions, settings.action_type == "discrete", path
        )
    dataset = to_dataset(rows, path, action_layout=layout, streaming=streaming, **options)
    if dataset.terminated.any():
        notes.append(
            "A demo terminated if dones is set on its last row. If that only marks where "
            "recording stopped, set Experiment.ignore_done=True."
        )
    return dataclasses.replace(dataset, notes=(*notes, *dataset.notes))
