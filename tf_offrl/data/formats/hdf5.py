"""HDF5 files in D4RL's layout and in both of d3rlpy's."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data import cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import Rows, to_dataset

D4RL_NOTE = "Read in D4RL's layout."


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


def read(
    path: Path, *, ignore_done: bool, step_limit: int | None, streaming: bool | None = None
) -> Dataset:
    with opened(path) as file:
        if "num_episodes" in file:
            rows, note = _d3rlpy_2(file, path, streaming), "Read in d3rlpy 2's layout."
        elif "episode_terminals" in file:
            rows, note = _d3rlpy_1(file, path, streaming), "Read in d3rlpy 1's layout."
        else:
            rows, note = _d4rl(file, path), D4RL_NOTE
        dataset = to_dataset(
            rows, str(path), ignore_done=ignore_done, step_limit=step_limit, streaming=streaming
        )
    return dataclasses.replace(dataset, notes=(note, *dataset.notes))


def _d4rl(file: h5py.File, path: Path) -> Rows:
    required = _arrays(file, path, "observations", "actions", "rewards", "terminals")
    return Rows(*required, file.get("timeouts"), file.get("next_observations"))  # type: ignore[call-arg]


def _d3rlpy_1(file: h5py.File, path: Path, streaming: bool | None) -> Rows:
    names = ("observations", "actions", "rewards", "terminals", "episode_terminals")
    observations, actions, rewards, terminals, ends = _arrays(file, path, *names)
    require_memory(8 * (terminals.size + ends.size), f"{path}: its end flags")
    if terminals.size != ends.size:
        raise InputError(
            f"{path}: terminals has {terminals.size:,} rows, but episode_terminals "
            f"has {ends.size:,}."
        )
    if "discrete_action" in file:
        actions = _typed(actions, discrete=bool(file["discrete_action"][()]))
    ends = ends[:].reshape(-1)
    if _has_channels_first(observations):
        on_disk = cache.needs_disk(2 * observations.size, f"{path}: its images", streaming)
        observations = np.moveaxis(_joined([observations], on_disk), 1, -1)
    # Only an episode's last row counts: the stock CartPole file flags its last two.
    return Rows(observations, actions, rewards, terminals[:].reshape(-1) * ends, ends)


def _d3rlpy_2(file: h5py.File, path: Path, streaming: bool | None) -> Rows:
    n_episodes = int(file["num_episodes"][()])
    if n_episodes < 1:
        raise InputError(f"{path} holds no episodes.")
    n_parts = 0
    while f"observations_0_{n_parts}" in file or f"observations_{n_parts}_0" in file:
        n_parts += 1
    episodes, n_bytes = [], 0
    for episode in range(n_episodes):
        observed = [f"observations_{episode}_{part}" for part in range(n_parts)]
        names = [
            *(observed or [f"observations_{episode}"]),
            f"actions_{episode}",
            f"rewards_{episode}",
        ]
        stored = _arrays(file, path, *names)
        if len({len(array) for array in stored}) > 1 or not len(stored[0]):
            counts = ", ".join(f"{n} {len(a):,}" for n, a in zip(names, stored, strict=True))
            raise InputError(f"{path}: an episode's arrays need equal, non-zero lengths: {counts}.")
        n_bytes += sum(array.nbytes for array in stored)
        episodes.append(stored)
    on_disk = cache.needs_disk(2 * n_bytes, f"{path}: its arrays", streaming)
    *parts, actions, rewards = (_joined(column, on_disk) for column in zip(*episodes, strict=True))
    last_rows = np.cumsum([len(episode[0]) for episode in episodes]) - 1
    terminals, ends = np.zeros((2, len(rewards)), bool)
    ends[last_rows] = True
    terminals[last_rows] = [bool(file[f"terminated_{i}"][()]) for i in range(n_episodes)]
    # No spaces are stored. d3rlpy itself takes a single column of whole numbers for choices.
    discrete = actions[0].size == 1 and bool(np.all(actions == np.round(actions)))
    observations: Any = tuple(parts) if n_parts else parts[0]
    if not n_parts and _has_channels_first(observations):
        observations = np.moveaxis(observations, 1, -1)
    return Rows(observations, _typed(actions, discrete=discrete), rewards, terminals, ends)


def _arrays(file: h5py.File, path: Path, *names: str) -> list[Any]:
    for name in names:
        if name not in file:
            held = ", ".join(list(file)[:12]) or "nothing"
            raise InputError(f"{path} has no array {name!r}. It holds: {held}.")
    return [file[name] for name in names]


def _joined(pieces: Sequence[Any], on_disk: bool) -> np.ndarray:
    row_shape = pieces[0].shape[1:]
    if any(piece.dtype.kind not in "biuf" or piece.shape[1:] != row_shape for piece in pieces):
        raise ValueError(f"{pieces[0].name} and its like are not numbers in rows of one shape")
    return cache.joined(pieces, on_disk)


def _typed(actions: Any, *, discrete: bool) -> Any:
    if not discrete and actions.dtype.kind == "f":
        return actions
    require_memory(16 * actions.size, "The actions")
    actions = actions[:]
    if not np.isfinite(actions).all():
        return actions  # Validation names the row.
    return actions.astype(np.int64 if discrete else np.float32)


def _has_channels_first(observations: Any) -> bool:
    """d3rlpy stores images as (channels, height, width)."""
    shape = observations.shape
    return observations.dtype == np.uint8 and len(shape) == 4 and shape[1] < min(shape[2:])
