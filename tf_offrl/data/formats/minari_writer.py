"""Writing a dataset so that plain Minari loads it."""

import dataclasses
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_dataset import parse_dataset_id
from minari.dataset.minari_storage import MinariStorage
from minari.namespace import NAMESPACE_METADATA_FILENAME

from tf_offrl.base import files
from tf_offrl.base.errors import InputError, cannot_write, first_line
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import minari_env, minari_infos, minari_root
from tf_offrl.data.formats.minari_folder import OwnMetadata

# What HDF5 adds: part-filled chunks along each axis, and an index for each column of an episode.
_HDF5_SLACK, _HDF5_BYTES_A_COLUMN = 1.25, 4_000


def require_writable(dataset_id: str, *, overwrite: bool) -> None:
    folder = minari_root.folder_of(dataset_id)
    _require_listable(dataset_id)
    if not folder.exists():
        return
    if "tf_offrl" not in files.json_object_or_empty(folder / "data" / "metadata.json"):
        raise InputError(
            f"{folder} already exists, and tf_offrl did not write it, so it is never replaced. "
            "Choose another id, or delete it yourself."
        )
    if not overwrite:
        raise InputError(
            f"The dataset {dataset_id} already exists, at {folder}. Choose another id, or pass "
            "--overwrite."
        )


def write(dataset: Dataset, dataset_id: str, description: str, *, overwrite: bool = False) -> Path:
    require_writable(dataset_id, overwrite=overwrite)
    folder = minari_root.folder_of(dataset_id)
    try:
        with files.staged(folder.parent, last="metadata.json") as scratch:
            _require_room(dataset, scratch)
            _store(dataset, scratch.absolute() / folder.name / "data", dataset_id, description)
        for namespace in _namespaces(dataset_id):
            if not (namespace / NAMESPACE_METADATA_FILENAME).exists():
                files.write_json(namespace / NAMESPACE_METADATA_FILENAME, {})
    except (OSError, RuntimeError) as error:  # HDF5 raises either.
        raise cannot_write(f"the dataset {dataset_id} to {folder}", error) from error
    return folder


def _namespaces(dataset_id: str) -> list[Path]:
    return [minari_root.root() / parent for parent in Path(dataset_id).parents[:-1]]


def _require_listable(dataset_id: str) -> None:
    """One id that Minari cannot read stops it from listing any dataset in the root."""
    try:
        parse_dataset_id(dataset_id)
    except ValueError:
        raise InputError(
            f"Minari cannot read the id {dataset_id}. A namespace needs at least two characters, "
            "as in plant/heater-v0."
        ) from None
    for namespace in _namespaces(dataset_id):
        if namespace.name.lower() == "data":
            raise InputError(
                f"Minari cannot list {dataset_id}: it takes a folder called data for the inside "
                "of a dataset. Choose another namespace."
            )
        if (namespace / "data").exists():
            raise InputError(
                f"Minari cannot list {dataset_id}, because it takes {namespace} for a dataset. "
                "Choose another namespace."
            )


def _require_room(dataset: Dataset, folder: Path) -> None:
    """HDF5 cannot close a file cleanly once the disk has filled, so that is found out first."""
    arrays = (dataset.observations, dataset.actions, dataset.rewards, *dataset.extras.values())
    n_columns = len(dataset.observation_layout.parts) + len(dataset.extras) + 5
    slack = _HDF5_SLACK ** dataset.observations[0].ndim
    needed = int(slack * sum(array.nbytes for array in arrays)) + 8 * dataset.n_transitions
    needed += _HDF5_BYTES_A_COLUMN * n_columns * dataset.n_episodes
    if needed > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, "")
    if hasattr(os, "posix_fallocate"):  # Quotas and limits on a file's size show only here.
        with tempfile.TemporaryFile(dir=folder) as probe:
            os.posix_fallocate(probe.fileno(), 0, needed)


def _store(dataset: Dataset, data: Path, dataset_id: str, description: str) -> None:
    data.parent.mkdir()
    storage = MinariStorage.new(
        data,
        dataset.observation_layout.to_space(),
        dataset.action_layout.to_space(),
        jpeg_encoding=False,
    )
    storage.update_metadata(_metadata(dataset, dataset_id, description))
    try:
        storage.update_episodes(_episodes(dataset))
        storage.update_metadata({"dataset_size": storage.get_size()})
        minari.MinariDataset(data)[0]
    except (ValueError, TypeError, KeyError, AssertionError) as error:
        raise InputError(
            f"Minari cannot hold this data, so {dataset_id} was not written: {first_line(error)}."
        ) from error


def _metadata(dataset: Dataset, dataset_id: str, description: str) -> dict[str, object]:
    unpaid = dataset.returns - np.add.reduceat(dataset.rewards, dataset.starts, dtype=float)
    rounding = 1e-5 * np.add.reduceat(abs(dataset.rewards), dataset.starts)
    own = OwnMetadata(
        dataset.action_layout,
        dataset.observation_layout.names,
        dataset.observation_layout.encoding,
        dataset.env_spec,
        dataset.has_rewards,
        has_dates=dataset.times is not None and dataset.times.dtype.kind == "M",
        last_rewards=tuple(unpaid.tolist()) if (abs(unpaid) > rounding).any() else (),
    )
    metadata: dict[str, object] = {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "description": description,
        "tf_offrl": dataclasses.asdict(own),
    }
    if dataset.env_spec:
        metadata["env_spec"] = minari_env.spec_for_minari(dataset.env_spec)
    if dataset.env_requirements:
        metadata["requirements"] = list(dataset.env_requirements)
    if dataset.reference_scores:
        metadata["ref_min_score"], metadata["ref_max_score"] = dataset.reference_scores
    return metadata


def _episodes(dataset: Dataset) -> Iterator[EpisodeBuffer]:
    layout = dataset.action_layout
    for index, (start, length) in enumerate(zip(dataset.starts, dataset.lengths, strict=True)):
        frames = dataset.observations[start + index : start + index + length + 1]
        actions = layout.as_given(dataset.actions[start : start + length])
        is_last = np.arange(length) == length - 1
        yield EpisodeBuffer(
            id=index,
            observations=dataset.observation_layout.unflatten(frames),
            actions=layout.nested(actions.astype(np.int64) if layout.discrete else actions),
            rewards=dataset.rewards[start : start + length],
            terminations=is_last & dataset.terminated[index],
            truncations=is_last & ~dataset.terminated[index],
            infos=minari_infos.of_steps(dataset, slice(start, start + length)),
        )
