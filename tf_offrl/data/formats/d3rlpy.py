"""d3rlpy's HDF5 files: flat before its version 2, and an array for each episode since."""

import math
from typing import Any

import h5py
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data import cache
from tf_offrl.data.columns import Request
from tf_offrl.data.formats.arrays import of_roles
from tf_offrl.data.table import Table, require_within_limits


def holds(file: h5py.File) -> bool:
    return "num_episodes" in file or "episode_terminals" in file


def read(file: h5py.File, request: Request) -> Table:
    return _by_episode(file, request) if "num_episodes" in file else _flat(file, request)


def _flat(file: h5py.File, request: Request) -> Table:
    path, notes = file.filename, ["Read in d3rlpy 1's layout."]
    require_memory(8 * (file["terminals"].size + file["rewards"].size), f"{path}: its end flags")
    names = ("terminals", "episode_terminals", "rewards")
    terminals, ends, rewards = (file[name][()].reshape(-1) for name in names)
    arrays = {
        "observation": _channels_last(file["observations"], path, request),
        "action": file["actions"],
        "reward": rewards,
        # Only an episode's last row counts: the stock CartPole file flags its last two.
        "terminal": terminals * ends,
        "timeout": ends,
    }
    # Before d3rlpy 1.0, a row held the reward for arriving at its observation.
    last = np.append(ends[:-1] == 1, True)
    may_be_early = "version" not in file and request.settings.action_shift is None
    if may_be_early and request.earlier.allows("layout") and not rewards[np.roll(last, 1)].any():
        arrays |= {"reward": np.roll(rewards, -1), "final": last}
        notes.append(
            "The file has no version and no episode begins with a reward, as before d3rlpy 1.0, so "
            "each reward went to the action before it. TableColumns.action_shift=0 leaves them."
        )
    kind = None
    if "discrete_action" in file:
        kind = "discrete" if file["discrete_action"][()] else "continuous"
    return of_roles(path, arrays, *notes, action_type=kind)


def _by_episode(file: h5py.File, request: Request) -> Table:
    path, episodes = file.filename, range(int(file["num_episodes"][()]))
    if not episodes:
        raise InputError(f"{path} holds no episodes.")
    n_parts = sum(name.startswith("observations_0_") for name in file)
    patterns = [f"observations_{{}}_{part}" for part in range(n_parts)] or ["observations_{}"]
    patterns += ["actions_{}", "rewards_{}"]
    groups = [[file[pattern.format(episode)] for pattern in patterns] for episode in episodes]
    (*parts, taken, rewards), ends = joined_episodes(groups, groups[0][-2], path, request)
    terminals = np.zeros_like(ends)
    terminals[ends] = [bool(file[f"terminated_{episode}"][()]) for episode in episodes]
    arrays = {
        "observation": tuple(parts) if n_parts else _channels_last(parts[0], path, request),
        "action": taken,
        "reward": rewards,
        "terminal": terminals,
        "timeout": ends,
    }
    # No spaces are stored. d3rlpy itself takes a single column of whole numbers for choices.
    if taken[0].size > 1 or (taken != np.round(taken)).any() or request.settings.action_type:
        return of_roles(path, arrays, "Read in d3rlpy 2's layout.", action_type="continuous")
    note = (
        "Read in d3rlpy 2's layout. The actions are whole numbers, read as choices. Otherwise, set "
        "TableColumns.action_type='continuous'."
    )
    return of_roles(path, arrays, note, action_type="discrete")


def joined_episodes(
    groups: list[list[Any]], actions: Any, path: str, request: Request
) -> tuple[list[np.ndarray], np.ndarray]:
    """From each episode's arrays to each array's episodes end to end, and their last rows."""
    for group in groups:
        if len({len(array) for array in group}) > 1 or not len(group[0]):
            counts = ", ".join(f"{array.name} {len(array):,}" for array in group)
            raise InputError(f"{path}: an episode's arrays need equal, non-zero lengths: {counts}.")
    ends = np.cumsum([len(group[0]) for group in groups])
    require_within_limits(int(ends[-1]), math.prod(actions.shape[1:]), path)
    n_bytes = sum(array.nbytes for group in groups for array in group)
    on_disk = cache.needs_disk(2 * n_bytes, f"{path}: its arrays", request.streaming)
    last = np.zeros(ends[-1], bool)
    last[ends - 1] = True
    return [cache.joined(column, on_disk) for column in zip(*groups, strict=True)], last


def _channels_last(observations: Any, path: str, request: Request) -> Any:
    """d3rlpy stores images as (channels, height, width)."""
    shape = observations.shape
    if observations.dtype != np.uint8 or len(shape) != 4 or shape[1] >= min(shape[2:]):
        return observations
    if isinstance(observations, h5py.Dataset):
        on_disk = cache.needs_disk(2 * observations.size, f"{path}: its images", request.streaming)
        observations = cache.joined([observations], on_disk)
    return np.moveaxis(observations, 1, -1)
