"""Minari dataset folders, from release 0.4 on."""

import bisect
import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import msgspec
import numpy as np

from tf_offrl.base.errors import InputError, listed
from tf_offrl.base.files import read_json_object
from tf_offrl.core.features import Encoding
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, nest, text_keys
from tf_offrl.data import cache, roles
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import minari_env, minari_infos, minari_storage
from tf_offrl.data.formats.arrays import of_roles
from tf_offrl.data.formats.minari_storage import Episode
from tf_offrl.data.table import Table, blaming, require_within_limits


@dataclasses.dataclass(frozen=True)
class OwnMetadata:
    """What our writer keeps, under the key tf_offrl, that Minari has no place for."""

    actions: ActionLayout | None = None
    observation_names: tuple[str, ...] = ()
    encoding: Encoding | None = None
    env_spec: str | None = None
    has_rewards: bool = True
    has_dates: bool = False  # Whether the times among the infos are microseconds since 1970.
    last_rewards: tuple[float, ...] = ()  # Those that count in each return, but are no step's.


def data_folder(path: Path) -> Path | None:
    """The folder that holds the metadata, if `path` is a Minari dataset or part of one."""
    candidates = [path / "data", path]
    if path.name in ("main_data.hdf5", "metadata.json"):
        candidates.append(path.parent)
    return next((folder for folder in candidates if _metadata_file(folder)), None)


def read(folder: Path, request: Request) -> Table:
    """Each episode has a row for each step, and then one for its last observation."""
    metadata, title = _read_metadata(folder), str(folder)
    with blaming(_metadata_file(folder)):
        own = msgspec.convert(metadata.get("tf_offrl", {}), OwnMetadata)
        n_episodes, n_steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        storage, fields = metadata.get("data_format", "hdf5"), minari_env.dataset_fields(metadata)
        if n_episodes < 1 or n_steps < 1:
            raise InputError(f"{folder} holds no episodes.")
        if storage not in ("hdf5", "arrow", "parquet"):
            raise InputError(f"{folder}: metadata.json names an unknown data_format, {storage!r}.")
        space, action_space = minari_storage.spaces_of(folder, metadata)
    layout = ObservationLayout.from_space(space)
    layout = dataclasses.replace(layout, names=own.observation_names, encoding=own.encoding)
    declared = own.actions or (ActionLayout.from_space(action_space) if action_space else None)
    warnings = list(fields.pop("reader_warnings"))
    if left_out := text_keys(space):
        warnings.append(f"The observation's text was left out: {listed(left_out)}.")
    choose = functools.partial(_choose_infos, request, declared, title)
    paths = [part.path for part in (declared.parts if declared else ())] or [()]
    if storage == "hdf5":
        stored = minari_storage.hdf5_episodes(folder, layout, paths, n_episodes, choose)
    else:
        stored = minari_storage.arrow_episodes(folder, layout, paths, n_episodes, storage, choose)
    width = math.prod(declared.shape) if declared else 1
    require_within_limits(n_rows := n_steps + n_episodes, width, title)
    n_bytes = n_rows * (layout.row_bytes + 8 * width + 10)
    on_disk = cache.needs_disk(n_bytes, f"{folder}: {n_rows:,} rows", request.streaming)
    episodes = _usable(stored, layout, width, n_steps, request, title, warnings)
    arrays, locate = _as_rows(episodes, layout, declared, own, n_rows, on_disk)
    fields["has_rewards"] = own.has_rewards
    others = {
        name: arrays.pop(name) for name in list(arrays) if name.startswith(minari_infos.OTHER)
    }
    table = of_roles(
        title,
        arrays,
        others=others,
        observation_layout=layout,
        action_layout=declared,
        fields=fields,
    )
    return dataclasses.replace(table, locate=locate, warnings=tuple(warnings))


def _metadata_file(folder: Path) -> Path | None:
    if (folder / "metadata.json").is_file():
        return folder / "metadata.json"
    if (folder / "main_data.hdf5").is_file():
        with h5py.File(folder / "main_data.hdf5", locking=False) as file:
            return folder / "main_data.hdf5" if "total_episodes" in file.attrs else None
    return None


def _read_metadata(folder: Path) -> dict[str, Any]:
    if (folder / "metadata.json").is_file():
        return read_json_object(folder / "metadata.json")
    with h5py.File(folder / "main_data.hdf5", locking=False) as file:  # Where Minari 0.4 keeps it.
        metadata = dict(file.attrs)
        for name in {"env_spec", "eval_env_spec"} & set(metadata):
            spec = json.loads(metadata[name])
            gone = ("autoreset", "apply_api_compatibility")  # Since gymnasium 1.0.
            metadata[name] = json.dumps({key: spec[key] for key in spec if key not in gone})
    return metadata


def _choose_infos(
    request: Request, declared: ActionLayout | None, place: str, keys: Sequence[str]
) -> dict[str, str]:
    header, chosen = roles.Header(keys, f"{place}, infos"), {"time": minari_infos.TIME}
    chosen = chosen if minari_infos.TIME in keys else {}
    for role in ("propensity", "action_mask")[: 1 if declared and not declared.discrete else 2]:
        found = [n for each in request.settings.given(role) for n in header.require(each, role)]
        if getattr(request.settings, role) is None:
            found = roles.recognized(role, keys, request.earlier.usual_names or roles.USUAL_NAMES)
        chosen |= {role: found[0]} if len(found) == 1 else {}
    named = (name for outcome in request.outcomes for name, _ in outcome.references())
    return chosen | {minari_infos.OTHER + key: key for n in named for key in header.called(n)}


def _usable(
    episodes: Iterable[Episode],
    layout: ObservationLayout,
    width: int,
    n_steps: int,
    request: Request,
    folder: str,
    warnings: list[str],
) -> Iterator[tuple[int, Episode]]:
    """Each sound episode, with its number."""
    settings = request.settings
    problems, n_read, n_cut, index = [], 0, 0, -1
    for index, episode in enumerate(episodes):
        place, n_read = f"{folder}, episode {index}", n_read + len(episode.actions)
        if n_read > n_steps:
            raise InputError(f"{folder} holds more than the {n_steps:,} steps in metadata.json.")
        lacks_last = len(episode.parts[0]) == len(episode.actions) > 0
        if lacks_last and settings.last_row == "step":
            episode, n_cut = _without_last_observation(episode), n_cut + 1
        try:
            _check(episode, layout, width, place)
            yield index, episode
        except InputError as error:
            problems.append(str(error))
            if settings.on_bad_rows == "error":
                keep = "Set TableColumns.last_row='step' to do without its last observation. "
                raise InputError(
                    f"{error} {keep * lacks_last}TableColumns.on_bad_rows='drop' drops the episode."
                ) from error
    if n_read != n_steps:
        raise InputError(f"{folder} holds {n_read:,} steps, but metadata.json says {n_steps:,}.")
    if len(problems) > index:
        raise InputError(f"No episode is usable. The first: {problems[0]}")
    if problems:
        warnings.append(f"{len(problems):,} episodes were dropped. The first: {problems[0]}")
    if n_cut:
        warnings.append(
            f"{n_cut:,} episodes have no last observation. Those that were truncated lost their "
            "last step."
        )


def _without_last_observation(episode: Episode) -> Episode:
    if episode.terminations.ravel()[-1:].any():  # Any finite filler serves after a termination.
        return episode._replace(parts=[np.concatenate([p, p[-1:]]) for p in episode.parts])
    infos = {name: values[:-1] for name, values in episode.infos.items()}
    actions, rewards, terminations = (array[:-1] for array in episode[1:4])
    return Episode(episode.parts, actions, rewards, terminations, infos)


def _check(episode: Episode, layout: ObservationLayout, width: int, place: str) -> None:
    length = len(episode.actions)
    if length == 0:
        raise InputError(f"{place} has no steps.")
    expected = [
        ("actions", episode.actions, length, width),
        ("rewards", episode.rewards, length, 1),
        ("terminations", episode.terminations, length, 1),
    ]
    for part, array in zip(layout.parts, episode.parts, strict=True):
        name = f"observations {part.name}".strip()
        expected.append((name, array, length + 1, math.prod(part.shape)))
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


def _as_rows(
    episodes: Iterable[tuple[int, Episode]],
    layout: ObservationLayout,
    declared: ActionLayout | None,
    own: OwnMetadata,
    n_rows: int,
    on_disk: bool,
) -> tuple[dict[str, Any], Callable[[int], str]]:
    """`n_rows` is their number before any episode is dropped."""
    shape = declared.shape if declared else ()
    parts = [
        cache.zeros((n_rows, *p.shape), "u1" if p.image else "f4", on_disk) for p in layout.parts
    ]
    actions = cache.zeros((n_rows, *shape), "f4" if declared and declared.low else "i8", on_disk)
    rewards, (terminal, final) = np.zeros(n_rows), np.zeros((2, n_rows), bool)
    starts, numbers, infos = [0], [], []
    for number, episode in episodes:
        start, end = starts[-1], starts[-1] + len(episode.actions)
        with np.errstate(over="ignore"):  # Overflow gives inf, which is reported by its row.
            for table, part in zip(parts, episode.parts, strict=True):
                table[start : end + 1] = part.reshape(-1, *table.shape[1:])
            actions[start:end] = episode.actions.reshape(-1, *shape)
        rewards[start:end] = episode.rewards.reshape(-1)
        rewards[end] = own.last_rewards[number] if own.last_rewards else 0
        terminal[end], final[end] = episode.terminations.reshape(-1)[-1], True
        infos += [minari_infos.as_rows(episode.infos, end - start, declared, f"Episode {number}")]
        starts.append(end + 1)
        numbers.append(number)

    def locate(row: int) -> str:
        episode = bisect.bisect(starts, row) - 1
        return f"episode {numbers[episode]}, row {row - starts[episode]}"

    leaves = [(p.path, table[: starts[-1]]) for p, table in zip(layout.parts, parts, strict=True)]
    columns = {"action": actions, "reward": rewards, "terminal": terminal, "final": final}
    arrays = {role: column[: starts[-1]] for role, column in columns.items()}
    arrays |= {role: np.concatenate([each[role] for each in infos]) for role in infos[0]}
    if "time" in arrays and own.has_dates:
        arrays["time"] = arrays["time"].astype("M8[us]")
    return {"observation": nest(leaves, dict, tuple), **arrays}, locate
