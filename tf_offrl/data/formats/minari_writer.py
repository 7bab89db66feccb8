"""Writing a dataset so that plain Minari loads it."""

import dataclasses
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import minari
import numpy as np
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from tf_offrl.base.errors import InputError
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import minari_root


def require_writable(dataset_id: str, *, overwrite: bool) -> None:
    folder = minari_root.folder_of(dataset_id)
    if folder.exists() and not overwrite:
        raise InputError(
            f"The dataset {dataset_id} already exists, at {folder}. Choose another id, or pass "
            "--overwrite."
        )


def write(dataset: Dataset, dataset_id: str, description: str, *, overwrite: bool = False) -> Path:
    """Writes beside the destination and then renames, so that no half dataset is left."""
    require_writable(dataset_id, overwrite=overwrite)
    folder = minari_root.folder_of(dataset_id)
    folder.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=folder.parent))
    try:
        (scratch / "new").mkdir()
        storage = MinariStorage.new(
            scratch / "new" / "data",
            dataset.observation_layout.to_space(),
            dataset.action_layout.to_space(),
            jpeg_encoding=False,
        )
        storage.update_metadata(_metadata(dataset, dataset_id, description))
        storage.update_episodes(_episodes(dataset))
        if overwrite and folder.exists():
            os.replace(folder, scratch / "old")
        os.replace(scratch / "new", folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return folder


def _metadata(dataset: Dataset, dataset_id: str, description: str) -> dict[str, object]:
    metadata: dict[str, object] = {
        "dataset_id": dataset_id,
        "minari_version": minari.__version__,
        "description": description,
        "tf_offrl": {
            "observation_names": dataset.observation_layout.names,
            "actions": dataclasses.asdict(dataset.action_layout),
        },
    }
    if dataset.env_spec:
        metadata["env_spec"] = dataset.env_spec
    if dataset.reference_scores:
        metadata["ref_min_score"], metadata["ref_max_score"] = dataset.reference_scores
    return metadata


def _episodes(dataset: Dataset) -> Iterator[EpisodeBuffer]:
    layout = dataset.action_layout
    for index, (start, length) in enumerate(zip(dataset.starts, dataset.lengths, strict=True)):
        frames = dataset.observations[start + index : start + index + length + 1]
        actions = dataset.actions[start : start + length].reshape(length, *layout.shape)
        is_last = np.arange(length) == length - 1
        yield EpisodeBuffer(
            id=index,
            observations=dataset.observation_layout.unflatten(frames),
            actions=actions.astype(np.int64) if layout.discrete else actions,
            rewards=dataset.rewards[start : start + length],
            terminations=is_last & dataset.terminated[index],
            truncations=is_last & ~dataset.terminated[index],
        )
