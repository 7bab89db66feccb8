"""The episodes of a Minari dataset, from hdf5, arrow or parquet storage.

The storage is read directly: Minari 0.5.4 splits arrow episodes longer than 32,768 rows,
and its own iterator decodes all the infos, of which training uses few.
"""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.dataset
from gymnasium import spaces
from minari.serialization import deserialize_space
from PIL import Image

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.layouts import Path as Keys
from tf_offrl.data.formats.minari_infos import remedy
from tf_offrl.data.roles import natural_order
from tf_offrl.data.table import blaming

# From the keys of the infos, to the key of each extra that they hold.
ChooseInfos = Callable[[Sequence[str]], dict[str, str]]


class Episode(NamedTuple):
    parts: list[np.ndarray]
    actions: np.ndarray
    rewards: np.ndarray
    terminations: np.ndarray
    infos: dict[str, np.ndarray]


def spaces_of(folder: Path, metadata: dict[str, Any]) -> tuple[spaces.Space, spaces.Space | None]:
    """Minari would make the environment to learn spaces that are not stored. We ask the arrays."""
    stored = [metadata.get(f"{name}_space") for name in ("observation", "action")]
    if not all(stored) and metadata.get("data_format", "hdf5") != "hdf5":
        first = next((folder / "0").glob(f"*.{metadata['data_format']}"))
        table = pyarrow.dataset.dataset(first, format=metadata["data_format"]).head(1)
        rows = [table[name][0].as_py() for name in ("observations", "actions")]
    elif not all(stored):
        with h5py.File(folder / "main_data.hdf5", locking=False) as file:
            rows = [_first_row(file[f"episode_0/{name}"]) for name in ("observations", "actions")]
    seen, taken = (deserialize_space(s) if s else _space_of(rows[i]) for i, s in enumerate(stored))
    are_choices = not stored[1] and np.ndim(rows[1]) == 0 and np.asarray(rows[1]).dtype.kind in "iu"
    return seen, None if are_choices else taken


def _first_row(stored: Any) -> Any:
    return {k: _first_row(stored[k]) for k in stored} if hasattr(stored, "keys") else stored[0]


def _space_of(row: Any) -> spaces.Space:
    if isinstance(row, dict):
        return spaces.Dict({key: _space_of(child) for key, child in row.items()})
    if np.asarray(row).dtype == np.uint8:
        return spaces.Box(0, 255, np.shape(row), np.uint8)
    return spaces.Box(-np.inf, np.inf, np.shape(row) or (1,))


def hdf5_episodes(
    folder: Path,
    layout: ObservationLayout,
    action_paths: list[Keys],
    count: int,
    choose: ChooseInfos,
) -> Iterator[Episode]:
    path = folder / "main_data.hdf5"
    with blaming(path), h5py.File(path, locking=False) as file:
        if len(file) != count:
            raise InputError(
                f"{path} holds {len(file):,} episodes, but metadata.json says {count:,}."
            )
        chosen = choose(list(file.get("episode_0/infos", ())))
        for index in range(count):
            prefix = f"episode_{index}/"
            parts = []
            for part in layout.parts:
                array = _read_array(file, prefix + _stored_at("observations", part.path))
                is_jpeg = len(part.shape) >= 2 and (array.ndim == 2 or array.dtype == object)
                parts.append(_decode_jpeg(array) if is_jpeg and array.dtype.kind in "uO" else array)
            taken = [_read_array(file, prefix + _stored_at("actions", p)) for p in action_paths]
            rest = [_read_array(file, prefix + name) for name in ("rewards", "terminations")]
            _require_infos(chosen, file.get(f"{prefix}infos", ()) if chosen else (), path, index)
            infos = {role: _read_array(file, f"{prefix}infos/{chosen[role]}") for role in chosen}
            yield Episode(parts, _side_by_side(taken), rest[0], rest[1], infos)


def _stored_at(name: str, path: Keys) -> str:
    return "/".join([name, *(key if isinstance(key, str) else f"_index_{key}" for key in path)])


def _side_by_side(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.hstack([a.reshape(len(a), -1) for a in arrays])


def _require_infos(chosen: dict[str, str], keys: Any, place: Path, index: int) -> None:
    for role, key in chosen.items():
        if key not in keys:
            raise InputError(
                f"{place}: the infos of episode {index} lack {key!r}, which episode 0 has."
                + remedy(role)
            )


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


def arrow_episodes(
    folder: Path,
    layout: ObservationLayout,
    action_paths: list[Keys],
    count: int,
    storage: str,
    choose: ChooseInfos,
) -> Iterator[Episode]:
    columns = ["observations", "actions", "rewards", "terminations"]
    chosen: dict[str, str] = {}
    for index in range(count):
        files = sorted(map(str, (folder / str(index)).glob(f"*.{storage}")), key=natural_order)
        if not files:
            raise InputError(
                f"{folder}: episode {index} of the {count:,} in metadata.json is missing."
            )
        with blaming(files[0]):
            stored = pyarrow.dataset.dataset(files, format=storage)
            has_infos = "infos" in stored.schema.names
            keys = [field.name for field in stored.schema.field("infos").type] if has_infos else []
            chosen = chosen if index else choose(keys)
            _require_infos(chosen, keys, folder, index)
            table = stored.to_table(columns=columns + (["infos"] if chosen else []))
            infos = {r: _to_numpy(table["infos"].combine_chunks().field(chosen[r])) for r in chosen}
            observed = table["observations"].combine_chunks()
            parts = [_arrow_part(observed, part.path) for part in layout.parts]
            # The last row holds the final observation, and padding in the other columns.
            taken = [_arrow_part(table["actions"].combine_chunks(), p)[:-1] for p in action_paths]
            rest = [_to_numpy(table[name].combine_chunks())[:-1] for name in columns[2:]]
        yield Episode(parts, _side_by_side(taken), rest[0], rest[1], infos)


def _arrow_part(column: pa.Array, path: Keys) -> np.ndarray:
    for key in path:
        column = column.field(str(key))
    is_jpeg = pa.types.is_binary(column.type)
    return _decode_jpeg(column.to_pylist()) if is_jpeg else _to_numpy(column)


def _to_numpy(column: pa.Array) -> np.ndarray:
    if hasattr(column, "flatten"):
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(column), -1)
    return column.to_numpy(zero_copy_only=False)


def _decode_jpeg(frames: Any) -> np.ndarray:
    return np.stack([np.asarray(Image.open(io.BytesIO(bytes(frame)))) for frame in frames])
