"""robomimic's HDF5 files, which hold a group for each demonstration."""

import h5py

from tf_offrl.base.errors import InputError
from tf_offrl.data.columns import Request
from tf_offrl.data.formats.arrays import chosen_keys, hdf5_arrays, of_roles
from tf_offrl.data.formats.d3rlpy import joined_episodes
from tf_offrl.data.roles import natural_order
from tf_offrl.data.table import Table


def holds(file: h5py.File) -> bool:
    data = file.get("data")
    return isinstance(data, h5py.Group) and any(name.startswith("demo") for name in data)


def read(file: h5py.File, request: Request) -> Table:
    path = file.filename
    demos = [file["data"][name] for name in sorted(file["data"], key=natural_order)]
    if "obs" not in demos[0]:
        raise InputError(
            f"{path} holds simulator states but no observations. Make them with robomimic's "
            "dataset_states_to_obs.py."
        )
    keys, notes = chosen_keys(hdf5_arrays(demos[0]["obs"]), "observation", request, path)
    names = [f"{group}/{key}" for group in ("obs", "next_obs") if group in demos[0] for key in keys]
    names += [name for name in ("actions", "rewards", "dones") if name in demos[0]]
    groups = [[demo[name] for name in names] for demo in demos]
    columns, last = joined_episodes(groups, demos[0]["actions"], path, request)
    found = dict(zip(names, columns, strict=True))
    arrays = {
        "observation": {key: found[f"obs/{key}"] for key in keys},
        "action": found["actions"],
        "reward": found.get("rewards"),
        "timeout": last,
    }
    if "next_obs" in demos[0]:
        arrays["next_observation"] = {key: found[f"next_obs/{key}"] for key in keys}
    if "dones" in found:  # It is set on every row of success, so only a last row can end a demo.
        arrays["terminal"] = last & (found["dones"].reshape(-1) != 0)
    note = "Read in robomimic's layout. A demo terminates if dones is set on its last row."
    return of_roles(path, arrays, note, *notes)
