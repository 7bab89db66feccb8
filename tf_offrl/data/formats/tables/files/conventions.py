"""Other libraries' arrays, put into one row a step under the usual names."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns


class Translation(NamedTuple):
    arrays: Mapping[str, Any]
    note: str = ""
    warning: str = ""


def translate(stored: Mapping[str, Any], title: str, settings: TableColumns) -> Translation:
    """Unchanged, if no convention fits or if the user has said which arrays end episodes."""
    if settings.as_in_1_0 or settings.terminal is not None or settings.timeout is not None:
        return Translation(stored)
    for convention in (_imitation, _stable_baselines, _ogbench):
        if found := convention(stored, title):
            return found
    return Translation(stored)


def _imitation(stored: Mapping[str, Any], title: str) -> Translation | None:
    """`indices` splits the actions, and each episode has one more observation."""
    if not {"obs", "acts", "indices", "terminal"} <= set(stored):
        return None
    observations, actions, splits, terminal = _whole(
        stored, title, "obs", "acts", "indices", "terminal"
    )
    ends = np.append(splits, len(actions)).astype(np.int64)
    lengths = np.diff(ends, prepend=0)
    if lengths.min() < 1 or (len(observations), len(terminal)) != (ends[-1] + len(ends), len(ends)):
        raise InputError(
            f"{title}: indices does not split {len(actions):,} actions, {len(observations):,} "
            f"observations and {len(terminal):,} end flags into episodes, as imitation's does."
        )
    last = np.insert(np.zeros(len(actions), bool), ends, True)
    arrays = {"obs": observations, "acts": np.insert(actions, ends, 0, axis=0)}
    if "rews" in stored:
        arrays["rews"] = np.insert(_whole(stored, title, "rews")[0], ends, 0)
    arrays["terminal"] = np.insert(np.zeros(len(actions), bool), ends, terminal)
    warning = (
        "Every episode is marked terminal and has the same length, and imitation marks time "
        "limits so too. If that is what they are, set Experiment.ignore_done=True."
    )
    return Translation(
        arrays | {"is_first": np.roll(last, 1), "is_last": last},
        "Read in imitation's layout.",
        warning * bool(terminal.all() and np.ptp(lengths) == 0),
    )


def _stable_baselines(stored: Mapping[str, Any], title: str) -> Translation | None:
    """A replay buffer's arrays are [slots, environments, ...]."""
    if not {"actions", "rewards", "dones"} <= set(stored) or len(stored["rewards"].shape) != 2:
        return None
    n_slots, n_envs = shape = stored["rewards"].shape
    names = [name for name in stored if name.startswith(("observations", "next_observations"))]
    if not names or (n_envs == 1 and len(stored["actions"].shape) < 3):
        return None
    names += [name for name in ("actions", "rewards", "dones", "timeouts") if name in stored]
    arrays = dict(zip(names, _whole(stored, title, *names), strict=True))
    if any(array.shape[:2] != shape for array in arrays.values()):
        return None
    written = np.any([array.reshape(n_slots, -1).any(axis=1) for array in arrays.values()], axis=0)
    n_written = n_slots - int(written[::-1].argmax())
    slots = np.arange(n_written)
    if "pos" in stored:  # Where the next step would be written, which is the oldest if it is full.
        slots = np.roll(slots, -int(np.ravel(stored["pos"][()])[0]))
    arrays = {
        name: array[slots].swapaxes(0, 1).reshape(n_envs * n_written, *array.shape[2:])
        for name, array in arrays.items()
    }
    warning = f"The last {n_slots - n_written:,} slots are all zeros, and were left out as unused."
    return Translation(
        arrays | {"env_id": np.repeat(np.arange(n_envs), n_written)},
        "Read in Stable-Baselines3's layout" + f", with {n_envs} environments" * (n_envs > 1) + ".",
        warning * (n_written < n_slots),
    )


def _ogbench(stored: Mapping[str, Any], title: str) -> Translation | None:
    """There `terminals` only ends a trajectory, and a 0 in `masks` ends the task."""
    names, core = set(stored), {"observations", "actions", "terminals"}
    is_raw = names <= core | {"qpos", "qvel", "button_states"}
    if not core <= names or not (is_raw or names & {"masks", "valids"}):
        return None
    flags = {
        name: _whole(stored, title, name)[0] for name in names & {"terminals", "masks", "valids"}
    }
    if any(f.size != len(f) or not np.isin(f, (0, 1)).all() for f in flags.values()):
        return None
    kept = ("observations", "actions", "rewards", "next_observations")
    arrays = {name: stored[name] for name in kept if name in names}
    if "masks" in flags:
        arrays["terminated"] = flags["masks"] == 0
    if is_raw or "valids" in flags:  # Each trajectory's last row holds only an observation.
        last = flags["terminals"] == 1 if is_raw else flags["valids"] == 0
        arrays |= {"is_first": np.roll(last, 1), "is_last": last}
    else:
        arrays["truncated"] = flags["terminals"] == 1
    return Translation(
        arrays,
        "Read in OGBench's layout, where terminals ends a trajectory and only a 0 in masks ends "
        "the task. Otherwise, set TableColumns.terminal='terminals'.",
    )


def _whole(stored: Mapping[str, Any], title: str, *names: str) -> list[np.ndarray]:
    found = [stored[name] for name in names]
    n_bytes = sum(math.prod(array.shape) * array.dtype.itemsize for array in found)
    require_memory(5 * n_bytes, f"{title}: its arrays")
    return [np.atleast_1d(array[()]) for array in found]
