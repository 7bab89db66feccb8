"""d3rlpy's HDF5 files: flat before its version 2, and an array for each episode since."""

import dataclasses
import math
from typing import Any

import h5py
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data import actions, cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import require_within_limits, to_dataset
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.rows import Rows


def holds(file: h5py.File) -> bool:
    return "num_episodes" in file or "episode_terminals" in file


def read(
    file: h5py.File, settings: TableColumns, *, streaming: bool | None, **options: Any
) -> Dataset:
    path, version = file.filename, 2 if "num_episodes" in file else 1
    settings.allow_only(("action_type",), path)
    rows, discrete = (_by_episode if version == 2 else _flat)(file, streaming)
    notes, warnings = [f"Read in d3rlpy {version}'s layout."], []
    if version == 1 and "version" not in file and not settings.as_in_1_0:
        warnings.append(_align_early_rewards(rows))
    if version == 2 and discrete and not settings.action_type:
        notes.append(actions.note_on_whole_numbers(len(np.unique(rows.actions)), True))
    discrete = settings.action_type == "discrete" if settings.action_type else discrete
    layout = None
    if discrete is not None:
        rows.actions, layout = actions.retyped(rows.actions, discrete, path)
    dataset = to_dataset(rows, path, action_layout=layout, streaming=streaming, **options)
    return dataclasses.replace(
        dataset,
        notes=(*notes, *dataset.notes),
        reader_warnings=(*warnings, *dataset.reader_warnings),
    )


def _flat(file: h5py.File, streaming: bool | None) -> tuple[Rows, bool | None]:
    path, names = (
        file.filename,
        ("observations", "actions", "rewards", "terminals", "episode_terminals"),
    )
    observations, taken, rewards, terminals, ends = _arrays(file, *names)
    require_memory(8 * (terminals.size + ends.size + rewards.size), f"{path}: its end flags")
    if terminals.size != ends.size:
        raise InputError(
            f"{path}: terminals has {terminals.size:,} rows, but episode_terminals "
            f"has {ends.size:,}."
        )
    ends = ends[:].reshape(-1)
    if _has_channels_first(observations):
        on_disk = cache.needs_disk(2 * observations.size, f"{path}: its images", streaming)
        observations = np.moveaxis(cache.joined([observations], on_disk), 1, -1)
    # Only an episode's last row counts: the stock CartPole file flags its last two.
    rows = Rows(observations, taken, rewards, terminals[:].reshape(-1) * ends, ends)
    return rows, bool(file["discrete_action"][()]) if "discrete_action" in file else None


def _align_early_rewards(rows: Rows) -> str:
    """Before d3rlpy 1.0, a row held the reward for arriving at its observation."""
    rewards, last = rows.rewards[:].reshape(-1), rows.timeouts == 1
    last[-1:] = True
    said = "The file has no version, so it may be from before d3rlpy 1.0, when a row held the "
    said += "reward for arriving at it. "
    if rewards.shape != last.shape or rewards[np.roll(last, 1)].any():
        return (
            said + "But episodes begin with a reward, so each was left with its own row's action."
        )
    rows.rewards, rows.final_rows = np.roll(rewards, -1), last
    return said + (
        "No episode begins with a reward, so each went to the action before it. To leave them "
        "where they are, set TableColumns.rules='1.0'."
    )


def _by_episode(file: h5py.File, streaming: bool | None) -> tuple[Rows, bool]:
    path, n_episodes = file.filename, int(file["num_episodes"][()])
    if n_episodes < 1:
        raise InputError(f"{path} holds no episodes.")
    n_parts = 0
    while f"observations_0_{n_parts}" in file:
        n_parts += 1
    episodes, n_bytes = [], 0
    for episode in range(n_episodes):
        observed = [f"observations_{episode}_{part}" for part in range(n_parts)]
        names = [
            *(observed or [f"observations_{episode}"]),
            f"actions_{episode}",
            f"rewards_{episode}",
        ]
        stored = _arrays(file, *names)
        if len({len(array) for array in stored}) > 1 or not len(stored[0]):
            counts = ", ".join(f"{n} {len(a):,}" for n, a in zip(names, stored, strict=True))
            raise InputError(f"{path}: an episode's arrays need equal, non-zero lengths: {counts}.")
        n_bytes += sum(array.nbytes for array in stored)
        episodes.append(stored)
    n_rows = sum(len(stored[0]) for stored in episodes)
    require_within_limits(n_rows, max(math.prod(e[-2].shape[1:]) for e in episodes), path)
    on_disk = cache.needs_disk(2 * n_bytes, f"{path}: its arrays", streaming)
    *parts, taken, rewards = (
        cache.joined(column, on_disk) for column in zip(*episodes, strict=True)
    )
    last_rows = np.cumsum([len(episode[0]) for episode in episodes]) - 1
    terminals, ends = np.zeros((2, len(rewards)), bool)
    ends[last_rows] = True
    terminals[last_rows] = [bool(file[f"terminated_{i}"][()]) for i in range(n_episodes)]
    observations: Any = tuple(parts) if n_parts else parts[0]
    if not n_parts and _has_channels_first(observations):
        observations = np.moveaxis(observations, 1, -1)
    # No spaces are stored. d3rlpy itself takes a single column of whole numbers for choices.
    discrete = taken[0].size == 1 and actions.are_whole(taken)
    return Rows(observations, taken, rewards, terminals, ends), discrete


def _arrays(file: h5py.File, *names: str) -> list[Any]:
    for name in names:
        if name not in file:
            held = ", ".join(list(file)[:12]) or "nothing"
            raise InputError(f"{file.filename} has no array {name!r}. It holds: {held}.")
    return [file[name] for name in names]


def _has_channels_first(observations: Any) -> bool:
    """d3rlpy stores images as (channels, height, width)."""
    shape = observations.shape
    return observations.dtype == np.uint8 and len(shape) == 4 and shape[1] < min(shape[2:])
