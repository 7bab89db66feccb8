"""Minari dataset folders, in hdf5, arrow or parquet storage.

The storage is read directly: Minari 0.5.4 splits arrow episodes longer than 32,768 rows,
and its own iterator also decodes the infos, which training never uses.
"""

import contextlib
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
from minari.serialization import deserialize_space
from PIL import Image

from tf_offrl.base.errors import InputError
from tf_offrl.base.files import read_json_object
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part
from tf_offrl.data import cache
from tf_offrl.data.actions import read_actions
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import keep_on_disk, require_finite
from tf_offrl.data.formats import hdf5, minari_env

# Observation parts, actions, rewards, terminations.
_Episode = tuple[list[np.ndarray], np.ndarray, np.ndarray, np.ndarray]


def data_folder(path: Path) -> Path | None:
    """The folder that holds metadata.json, if `path` is a Minari dataset or part of one."""
    candidates = [path / "data", path]
    if path.name in ("main_data.hdf5", "metadata.json"):
        candidates.append(path.parent)
    return next((folder for folder in candidates if (folder / "metadata.json").is_file()), None)


def read(folder: Path, *, ignore_done: bool, streaming: bool | None = None) -> Dataset:
    metadata = read_json_object(folder / "metadata.json")
    with _blaming(folder / "metadata.json"):
        layout = ObservationLayout.from_space(deserialize_space(metadata["observation_space"]))
        declared = ActionLayout.from_space(deserialize_space(metadata["action_space"]))
        n_episodes, n_steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        storage = metadata.get("data_format", "hdf5")
        references = None
        if metadata.get("ref_min_score") is not None and metadata.get("ref_max_score") is not None:
            references = float(metadata["ref_min_score"]), float(metadata["ref_max_score"])
    if n_episodes < 1 or n_steps < 1:
        raise InputError(f"{folder} holds no episodes.")
    if storage not in ("hdf5", "arrow", "parquet"):
        raise InputError(f"{folder}: metadata.json names an unknown data_format, {storage!r}.")
    action_width = 1 if declared.discrete else declared.size
    on_disk = keep_on_disk(n_steps + n_episodes, layout, action_width, str(folder), streaming)

    observations = cache.zeros((n_steps + n_episodes, *layout.shape), layout.dtype, on_disk)
    actions = cache.zeros((n_steps, action_width), float if declared.discrete else "f4", on_disk)
    rewards = cache.zeros((n_steps,), np.float32, on_disk)
    lengths, terminated, returns, row = [], [], [], 0
    episodes = (
        _hdf5_episodes(folder, layout, n_episodes)
        if storage == "hdf5"
        else _arrow_episodes(folder, layout, n_episodes, storage)
    )
    for index, episode in enumerate(episodes):
        place = f"{folder}, episode {index}"
        length = _checked_length(episode, layout, action_width, place)
        if row + length > n_steps:
            raise InputError(
                f"{folder} holds more than the {n_steps:,} steps in its metadata.json."
            )
        steps, frames = slice(row, row + length), slice(row + index, row + index + length + 1)
        with _blaming(place), np.errstate(over="ignore"):
            observations[frames] = layout.flatten(episode[0])
            actions[steps], rewards[steps] = episode[1].reshape(length, -1), episode[2].reshape(-1)
        require_finite(observations[frames], f"{place}: observations")
        require_finite(actions[steps], f"{place}: actions")
        require_finite(rewards[steps], f"{place}: rewards")
        lengths.append(length)
        terminated.append(bool(episode[3].reshape(-1)[-1]) and not ignore_done)
        returns.append(episode[2].sum(dtype=np.float64))
        row += length
    if row != n_steps:
        raise InputError(f"{folder} holds {row:,} steps, but its metadata.json says {n_steps:,}.")
    actions, action_layout = read_actions(actions, declared, str(folder))
    return Dataset(
        observations,
        actions,
        rewards,
        np.array(lengths),
        np.array(terminated),
        np.array(returns),
        *_with_names(layout, action_layout, metadata.get("tf_offrl", {})),
        declares_observations=True,
        declares_actions=True,
        **minari_env.dataset_fields(metadata),
        reference_scores=references,
        on_disk=on_disk,
    )


def _with_names(
    observations: ObservationLayout, actions: ActionLayout, extras: dict[str, Any]
) -> tuple[ObservationLayout, ActionLayout]:
    """Restores the column names and labels that our own writer keeps in the metadata."""
    if not extras:
        return observations, actions
    with _blaming("The tf_offrl entry of metadata.json"):
        names = tuple(extras["observation_names"])
        named = ObservationLayout(observations.parts, observations.is_image, names)
        return named, ActionLayout.from_json(extras["actions"])


@contextlib.contextmanager
def _blaming(place: Path | str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error
    except KeyError as error:
        raise InputError(f"{place} is damaged: it lacks {error}.") from error
    except (OSError, ValueError, TypeError, AssertionError, pa.ArrowException) as error:
        raise InputError(f"{place} is damaged: {error}") from error


def _checked_length(episode: _Episode, layout: ObservationLayout, width: int, place: str) -> int:
    parts, actions, rewards, terminations = episode
    length = len(actions)
    if length == 0:
        raise InputError(f"{place} has no steps.")
    expected = [
        ("actions", actions, length, width),
        ("rewards", rewards, length, 1),
        ("terminations", terminations, length, 1),
    ]
    for part, array in zip(layout.parts, parts, strict=True):
        expected.append(
            (f"observations {part.name}".strip(), array, length + 1, math.prod(part.shape))
        )
    for name, array, n_rows, row_size in expected:
        if len(array) != n_rows:
            raise InputError(
                f"{place}: {name} has {len(array):,} rows, but {length:,} actions need {n_rows:,}."
            )
        if array.size != n_rows * row_size:
            raise InputError(
                f"{place}: {name} has rows of shape {array.shape[1:]}, but its space has "
                f"{row_size} numbers."
            )
    return length


def _hdf5_episodes(folder: Path, layout: ObservationLayout, count: int) -> Iterator[_Episode]:
    path = folder / "main_data.hdf5"
    with hdf5.opened(path) as file:
        if len(file) != count:
            raise InputError(
                f"{path} holds {len(file):,} episodes, but metadata.json says {count:,}."
            )
        for index in range(count):
            prefix = f"episode_{index}/"
            parts = []
            for part in layout.parts:
                keys = [key if isinstance(key, str) else f"_index_{key}" for key in part.path]
                array = _read_array(file, prefix + "/".join(["observations", *keys]))
                is_jpeg = len(part.shape) >= 2 and (array.ndim == 2 or array.dtype == object)
                parts.append(_decode_jpeg(array) if is_jpeg and array.dtype.kind in "uO" else array)
            rest = (_read_array(file, prefix + n) for n in ("actions", "rewards", "terminations"))
            yield parts, *rest  # type: ignore[misc]


def _read_array(file: h5py.File, name: str) -> np.ndarray:
    # h5py's high-level objects cost more than the reading when episodes are short.
    stored = h5py.h5d.open(file.id, name.encode())
    shape, dtype = stored.shape, stored.dtype
    if math.prod(shape) > 2**24:
        require_memory(math.prod(shape) * dtype.itemsize, f"{file.filename}: {name}")
    if dtype.kind == "O":
        return file[name][()]
    array = np.empty(shape, dtype)
    stored.read(h5py.h5s.ALL, h5py.h5s.ALL, array)
    return np.atleast_1d(array)


def _arrow_episodes(
    folder: Path, layout: ObservationLayout, count: int, storage: str
) -> Iterator[_Episode]:
    columns = ["observations", "actions", "rewards", "terminations"]
    for index in range(count):
        files = sorted((folder / str(index)).glob(f"*.{storage}"), key=_part_number)
        if not files:
            raise InputError(
                f"{folder}: episode {index} of the {count:,} in metadata.json is missing."
            )
        with _blaming(files[0]):
            table = pyarrow.dataset.dataset(files, format=storage).to_table(columns=columns)
            observed = table["observations"].combine_chunks()
            parts = [_arrow_part(observed, part) for part in layout.parts]
            # The last row holds the final observation, and padding in the other columns.
            rest = [_to_numpy(table[name].combine_chunks())[:-1] for name in columns[1:]]
        yield parts, rest[0], rest[1], rest[2]


def _part_number(path: Path) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", path.name)]


def _arrow_part(column: pa.Array, part: Part) -> np.ndarray:
    for key in part.path:
        column = column.field(str(key))
    return (
        _decode_jpeg(column.to_pylist()) if pa.types.is_binary(column.type) else _to_numpy(column)
    )


def _to_numpy(column: pa.Array) -> np.ndarray:
    if hasattr(column, "flatten"):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)


def _decode_jpeg(frames: Any) -> np.ndarray:
    return np.stack([np.asarray(Image.open(io.BytesIO(bytes(frame)))) for frame in frames])
