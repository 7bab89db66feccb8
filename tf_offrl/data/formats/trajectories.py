"""TF-Agents trajectories: from replay buffers, and from TFRecord files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data.formats.arrays import of_roles
from tf_offrl.data.roles import natural_order
from tf_offrl.data.table import Table

_LAST = 2  # StepType.LAST
_SUFFIXES = (".tfrecord", ".tfrecords")
_FIELDS = ("observation", "action", "reward", "discount", "step_type", "next_step_type")


def record_files(path: Path) -> list[Path]:
    files = [*path.iterdir()] if path.is_dir() else [path]
    found = (f for f in files if f.suffix.lower() in _SUFFIXES or Path(f"{f}.spec").is_file())
    return sorted(found, key=lambda file: natural_order(file.name))


def read_records(files: Sequence[Path]) -> Table:
    """Each file holds one environment's steps in order, with its .spec file beside it."""
    encoding = import_tf_agents("utils.example_encoding_dataset", "Reading TFRecord trajectories")
    import tensorflow as tf

    streams = []
    for file in files:
        if not Path(f"{file}.spec").is_file():
            raise InputError(f"{file}.spec is missing. TFRecordObserver writes that file too.")
        try:
            records = encoding.load_tfrecord_dataset([str(file)], as_trajectories=True)
            batches = list(records.batch(4096))
            spec = encoding.parse_encoded_spec_from_file(f"{file}.spec")
        except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            reason = str(getattr(error, "message", error)).splitlines()[0]
            raise InputError(f"{file} does not hold readable trajectories: {reason}") from error
        if not batches:
            raise InputError(f"{file} holds no records.")
        whole = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
        streams += split_environments(whole, batch_axis=1 if whole.reward.ndim == 2 else None)
    action_spec = spec["action"] if isinstance(spec, Mapping) else spec.action
    return from_streams(streams, action_spec, str(files[0]))


def split_environments(trajectory: Any, batch_axis: int | None) -> list[Any]:
    import tensorflow as tf

    if batch_axis is None:
        return [trajectory]
    leaves = [np.moveaxis(leaf, batch_axis, 0) for leaf in tf.nest.flatten(trajectory)]
    return [tf.nest.pack_sequence_as(trajectory, each) for each in zip(*leaves, strict=True)]


def from_streams(streams: Sequence[Any], action_spec: Any, place: str) -> Table:
    """Each stream is a Trajectory of arrays over time."""
    import tensorflow as tf

    fields = [{name: getattr(stream, name) for name in _FIELDS} for stream in streams]
    arrays = tf.nest.map_structure(lambda *pieces: np.concatenate(pieces), *fields)
    arrays["terminal"] = (arrays["next_step_type"] == _LAST) & (arrays.pop("discount") == 0)
    lengths = [len(stream.step_type) for stream in streams]
    arrays["episode_start"] = np.isin(np.arange(sum(lengths)), np.cumsum([0, *lengths]))
    space = action_space_of(action_spec)
    return of_roles(place, arrays, action_layout=space and ActionLayout.from_space(space))


def action_space_of(spec: Any) -> Any:
    """The gymnasium space of a bounded spec, and None for an unbounded one."""
    if not hasattr(spec, "dtype"):
        raise InputError("Actions must be one array, not a nest of them.")
    if not hasattr(spec, "minimum"):
        return None
    shape, dtype = tuple(spec.shape) or (1,), getattr(spec.dtype, "as_numpy_dtype", spec.dtype)
    if np.issubdtype(dtype, np.integer) and np.prod(shape) == 1:
        first, last = int(np.min(spec.minimum)), int(np.max(spec.maximum))
        return spaces.Discrete(last - first + 1, start=first)
    low, high = (np.broadcast_to(side, shape).astype("f4") for side in (spec.minimum, spec.maximum))
    return spaces.Box(low, high)
