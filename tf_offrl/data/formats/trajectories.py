"""TF-Agents trajectories: from replay buffers, and from TFRecord files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import to_dataset
from tf_offrl.data.formats.tables.roles import natural_order
from tf_offrl.data.rows import Rows

_LAST = 2  # StepType.LAST


def record_files(path: Path) -> list[Path]:
    files = (
        sorted(path.iterdir(), key=lambda file: natural_order(file.name))
        if path.is_dir()
        else [path]
    )
    return [
        file
        for file in files
        if file.suffix.lower() in (".tfrecord", ".tfrecords") or Path(f"{file}.spec").is_file()
    ]


def read_records(files: Sequence[Path], *, ignore_done: bool) -> Dataset:
    """Each file holds one environment's steps in order, with its .spec file beside it."""
    encoding = import_tf_agents("utils.example_encoding_dataset", "Reading TFRecord trajectories")
    import tensorflow as tf

    streams = []
    for file in files:
        if not Path(f"{file}.spec").is_file():
            raise InputError(
                f"{file}.spec is missing. TFRecordObserver writes it beside the records."
            )
        try:
            batches = list(
                encoding.load_tfrecord_dataset([str(file)], as_trajectories=True).batch(4096)
            )
            spec = encoding.parse_encoded_spec_from_file(f"{file}.spec")
        except (tf.errors.OpError, ValueError, TypeError, KeyError) as error:
            reason = str(getattr(error, "message", error)).splitlines()[0]
            raise InputError(f"{file} does not hold readable trajectories: {reason}") from error
        if not batches:
            raise InputError(f"{file} holds no records.")
        whole = tf.nest.map_structure(lambda *parts: np.concatenate(parts), *batches)
        streams += split_environments(whole, batch_axis=1 if whole.reward.ndim == 2 else None)
    action_spec = spec["action"] if isinstance(spec, Mapping) else spec.action
    return from_streams(streams, action_spec, str(files[0]), ignore_done=ignore_done)


def split_environments(trajectory: Any, batch_axis: int | None) -> list[Any]:
    import tensorflow as tf

    if batch_axis is None:
        return [trajectory]
    return [
        tf.nest.map_structure(
            lambda array, index=index: np.take(array, index, batch_axis), trajectory
        )
        for index in range(np.shape(trajectory.reward)[batch_axis])
    ]


def from_streams(
    streams: Sequence[Any], action_spec: Any, place: str, *, ignore_done: bool
) -> Dataset:
    """Each stream is a Trajectory of arrays over time."""
    import tensorflow as tf

    pieces = []
    for stream in streams:
        # A boundary row is no transition: it only holds the final observation of the row before.
        steps = np.flatnonzero(np.asarray(stream.step_type) != _LAST)
        ends = np.asarray(stream.next_step_type)[steps] == _LAST
        terminal = ends & (np.asarray(stream.discount)[steps] == 0)
        following = np.minimum(steps + 1, len(stream.step_type) - 1)
        continues = (
            np.asarray(stream.step_type)[following] == np.asarray(stream.next_step_type)[steps]
        )
        known = continues & (following > steps)
        keep = known | terminal  # Without its next observation, only a termination is usable.
        cut = ends | ~np.append(keep[1:], False)
        steps, following = steps[keep], np.where(known, following, steps)[keep]

        def rows(nested: Any, index: np.ndarray) -> Any:
            return tf.nest.map_structure(lambda array: np.asarray(array)[index], nested)

        pieces.append(
            [
                rows(stream.observation, steps),
                rows(stream.action, steps),
                rows(stream.reward, steps),
                terminal[keep],
                cut[keep],
                rows(stream.observation, following),
            ]
        )
    joined = tf.nest.map_structure(lambda *arrays: np.concatenate(arrays), *pieces)
    return to_dataset(
        Rows(*joined), place, action_space=action_space_of(action_spec), ignore_done=ignore_done
    )


def action_space_of(spec: Any) -> Any:
    """The gymnasium space of a bounded spec, and None for an unbounded one."""
    from gymnasium import spaces

    if not hasattr(spec, "dtype"):
        raise InputError("Actions must be one array, not a nest of them.")
    if not hasattr(spec, "minimum"):
        return None
    shape = tuple(spec.shape)
    if (
        np.issubdtype(getattr(spec.dtype, "as_numpy_dtype", spec.dtype), np.integer)
        and np.prod(shape) == 1
    ):
        first, last = int(np.min(spec.minimum)), int(np.max(spec.maximum))
        return spaces.Discrete(last - first + 1, start=first)
    low, high = (
        np.broadcast_to(side, shape or (1,)).astype("f4") for side in (spec.minimum, spec.maximum)
    )
    return spaces.Box(low, high)
