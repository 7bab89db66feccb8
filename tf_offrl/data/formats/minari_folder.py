"""Minari dataset folders, from release 0.4 on."""

import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from minari.serialization import deserialize_space

from tf_offrl.base.errors import InputError
from tf_offrl.base.files import read_json_object
from tf_offrl.core.features import Encoding
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, text_keys
from tf_offrl.data import cache, extras
from tf_offrl.data.actions import read_actions
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import keep_on_disk, require_finite
from tf_offrl.data.formats import hdf5, minari_env, minari_storage
from tf_offrl.data.formats.minari_storage import Episode, blaming
from tf_offrl.data.formats.tables import roles
from tf_offrl.data.formats.tables.columns import TableColumns

_EXTRAS = ("action_mask", "propensity")


def data_folder(path: Path) -> Path | None:
    """The folder that holds the metadata, if `path` is a Minari dataset or part of one."""
    candidates = [path / "data", path]
    if path.name in ("main_data.hdf5", "metadata.json"):
        candidates.append(path.parent)
    return next((folder for folder in candidates if _metadata_file(folder)), None)


def read(
    folder: Path, settings: TableColumns, *, ignore_done: bool, streaming: bool | None = None
) -> Dataset:
    settings.allow_only((*_EXTRAS, "on_bad_rows", "last_row"), str(folder))
    metadata = _read_metadata(folder)
    with blaming(_metadata_file(folder) or folder):
        space, own = deserialize_space(metadata["observation_space"]), metadata.get("tf_offrl", {})
        layout, declared = _layouts(ObservationLayout.from_space(space), metadata)
        n_episodes, n_steps = int(metadata["total_episodes"]), int(metadata["total_steps"])
        storage = metadata.get("data_format", "hdf5")
        references = None
        if metadata.get("ref_min_score") is not None and metadata.get("ref_max_score") is not None:
            references = float(metadata["ref_min_score"]), float(metadata["ref_max_score"])
        fields = minari_env.dataset_fields(metadata)
    if n_episodes < 1 or n_steps < 1:
        raise InputError(f"{folder} holds no episodes.")
    if storage not in ("hdf5", "arrow", "parquet"):
        raise InputError(f"{folder}: metadata.json names an unknown data_format, {storage!r}.")
    width = math.prod(declared.shape)
    on_disk = keep_on_disk(n_steps + n_episodes, layout, width, str(folder), streaming)
    choose = functools.partial(_choose_infos, settings, declared, str(folder))
    stored = (
        minari_storage.hdf5_episodes(folder, layout, n_episodes, choose)
        if storage == "hdf5"
        else minari_storage.arrow_episodes(folder, layout, n_episodes, storage, choose)
    )
    warnings = list(fields.pop("reader_warnings"))
    if left_out := text_keys(space):
        warnings.append(f"The observation's text was left out: {roles.listed(left_out)}.")
    episodes = _usable(stored, layout, width, n_steps, settings, str(folder), warnings)
    dataset = _gather(episodes, layout, declared, (n_episodes, n_steps), on_disk, str(folder))
    return dataclasses.replace(
        dataset,
        terminated=dataset.terminated & (not ignore_done),
        reference_scores=references,
        reader_warnings=tuple(warnings),
        has_rewards=own.get("has_rewards", True),
        **fields,
    )


def _metadata_file(folder: Path) -> Path | None:
    if (folder / "metadata.json").is_file():
        return folder / "metadata.json"
    if (folder / "main_data.hdf5").is_file():
        with hdf5.opened(folder / "main_data.hdf5") as file:
            return folder / "main_data.hdf5" if "total_episodes" in file.attrs else None
    return None


def _read_metadata(folder: Path) -> dict[str, Any]:
    if (folder / "metadata.json").is_file():
        return read_json_object(folder / "metadata.json")
    with hdf5.opened(folder / "main_data.hdf5") as file:  # Where Minari 0.4 keeps it.
        metadata = dict(file.attrs)
        for name in {"env_spec", "eval_env_spec"} & set(metadata):
            spec = json.loads(metadata[name])
            gone = ("autoreset", "apply_api_compatibility")  # Since gymnasium 1.0.
            metadata[name] = json.dumps({key: spec[key] for key in spec if key not in gone})
    return metadata


def _layouts(
    observations: ObservationLayout, metadata: dict[str, Any]
) -> tuple[ObservationLayout, ActionLayout]:
    """With the names, categories and choices that our own writer keeps in the metadata."""
    if not (own := metadata.get("tf_offrl")):
        return observations, ActionLayout.from_space(deserialize_space(metadata["action_space"]))
    encoding = Encoding.from_json(own["encoding"]) if own.get("encoding") else None
    names = tuple(own["observation_names"])
    named = dataclasses.replace(observations, names=names, encoding=encoding)
    return named, ActionLayout.from_json(own["actions"])


def _choose_infos(
    settings: TableColumns, declared: ActionLayout, place: str, keys: Sequence[str]
) -> dict[str, str]:
    wanted = [role for role in _EXTRAS if declared.discrete or role != "action_mask"]
    found = {role: roles.find_role(role, keys, settings, f"{place}, infos") for role in wanted}
    return {role: names[0] for role, names in found.items() if len(names) == 1}


def _usable(
    episodes: Iterable[Episode],
    layout: ObservationLayout,
    width: int,
    n_steps: int,
    settings: TableColumns,
    folder: str,
    warnings: list[str],
) -> Iterator[tuple[str, Episode]]:
    """Each sound episode with its place, and its observations flattened."""
    problems, n_read, n_cut, index = [], 0, 0, -1
    for index, episode in enumerate(episodes):
        place, n_read = f"{folder}, episode {index}", n_read + len(episode.actions)
        if n_read > n_steps:
            raise InputError(
                f"{folder} holds more than the {n_steps:,} steps in its metadata.json."
            )
        lacks_last = len(episode.parts[0]) == len(episode.actions) > 0
        if lacks_last and settings.last_row == "step":
            episode, n_cut = _without_last_observation(episode), n_cut + 1
        try:
            yield place, _checked(episode, layout, width, place)
        except InputError as error:
            problems.append(str(error))
            if settings.on_bad_rows == "error":
                keep = "Set TableColumns.last_row='step' to do without its last observation. "
                raise InputError(
                    f"{error} {keep * lacks_last}TableColumns.on_bad_rows='drop' drops the episode."
                ) from error
    if n_read != n_steps:
        raise InputError(
            f"{folder} holds {n_read:,} steps, but its metadata.json says {n_steps:,}."
        )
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


def _checked(episode: Episode, layout: ObservationLayout, width: int, place: str) -> Episode:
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
    with blaming(place), np.errstate(over="ignore"):
        flat = layout.flatten(episode.parts)
        actions, rewards = (array.astype(np.float32) for array in episode[1:3])
    for name, array in (("observations", flat), ("actions", actions), ("rewards", rewards)):
        require_finite(array, f"{place}: {name}")
    return episode._replace(parts=[flat])


def _gather(
    episodes: Iterable[tuple[str, Episode]],
    layout: ObservationLayout,
    declared: ActionLayout,
    most: tuple[int, int],
    on_disk: bool,
    folder: str,
) -> Dataset:
    """`most` holds the numbers of episodes and of steps, before any are dropped."""
    n_steps, width = most[1], math.prod(declared.shape)
    observations = cache.zeros((sum(most), *layout.shape), layout.dtype, on_disk)
    actions = cache.zeros((n_steps, width), float if declared.discrete else "f4", on_disk)
    rewards = cache.zeros((n_steps,), np.float32, on_disk)
    lengths, terminated, returns, places, columns, row = [], [], [], [], [], 0
    for index, (place, episode) in enumerate(episodes):
        length = len(episode.actions)
        observations[row + index :][: length + 1] = episode.parts[0]
        actions[row:][:length] = episode.actions.reshape(length, -1)
        rewards[row:][:length] = episode.rewards.reshape(-1)
        lengths.append(length)
        terminated.append(bool(episode.terminations.reshape(-1)[-1]))
        returns.append(episode.rewards.sum(dtype=np.float64))
        places.append(place)
        columns.append(extras.from_infos(episode.infos, length, declared, place))
        row += length
    taken, action_layout = read_actions(actions[:row], declared, folder)
    ends = np.cumsum(lengths)

    def locate(step: int) -> str:
        episode = int(np.searchsorted(ends, step, side="right"))
        return f"{places[episode]}, step {step - ends[episode] + lengths[episode]}"

    joined = {name: np.concatenate([entry[name] for entry in columns]) for name in columns[0]}
    extras.check(joined, taken, action_layout, (ends - 1)[terminated], locate)
    return Dataset(
        observations[: row + len(lengths)],
        taken,
        rewards[:row],
        np.array(lengths),
        np.array(terminated),
        np.array(returns),
        observation_layout=layout,
        action_layout=action_layout,
        declares_observations=True,
        declares_actions=True,
        on_disk=on_disk,
        extras=joined,
    )
