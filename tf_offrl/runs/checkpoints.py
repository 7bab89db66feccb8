"""A run's checkpoints: `tf.train.Checkpoint` files that appear whole or not at all."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, TrainingError, first_line
from tf_offrl.runs.directory import list_steps

_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"
_DATA_SUFFIX = ".data-00000-of-00001"
_DAMAGE = (tf.errors.OpError, IndexError, ValueError, KeyError, RuntimeError, OSError)


def save(folder: Path, step: int, values: Mapping[str, np.ndarray], keep: int | None) -> None:
    """Older checkpoints are removed only once the new one is safe on disk."""
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise TrainingError(f"{name} is not finite at step {step:,}, so it was not saved.")
    with tf.device("CPU"):
        variables = {name: tf.Variable(value) for name, value in values.items()}
    try:
        # The index goes last: it marks a whole checkpoint.
        with files.staged(folder, f"ckpt-{step}.index") as new, files.plain_alias(new) as alias:
            tf.train.Checkpoint(**variables).write(str(alias / f"ckpt-{step}"))
        # This file is what tf.train.latest_checkpoint reads.
        files.write_text(folder / "checkpoint", f'model_checkpoint_path: "ckpt-{step}"\n')
    except (OSError, tf.errors.OpError) as error:
        reason = first_line(error)
        raise TrainingError(
            f"Cannot write the checkpoint of step {step:,}: {reason}. Earlier checkpoints are "
            "intact. Free some space, then run the same command again."
        ) from error
    earlier = [other for other in list_steps(folder) if other <= step]
    for old in earlier[:-keep] if keep else []:
        for suffix in (".index", _DATA_SUFFIX):
            (folder / f"ckpt-{old}{suffix}").unlink(missing_ok=True)


def restore(
    folder: Path, step: int, apply: Callable[[dict[str, np.ndarray]], None], prefix: str = ""
) -> None:
    """Gives `apply` the values whose names start with `prefix`, with the prefix removed."""
    try:
        with files.plain_alias(folder) as alias:
            values = _read(alias / f"ckpt-{step}", prefix)
        apply(values)
    except _DAMAGE as error:
        reason = first_line(error)
        raise InputError(
            f"The checkpoint {folder / f'ckpt-{step}'} is damaged: {reason}"
        ) from error


def restore_newest(
    folder: Path, apply: Callable[[dict[str, np.ndarray]], None], prefix: str = ""
) -> int:
    """Falls back past damaged checkpoints, with a warning. Returns the step restored."""
    steps = list_steps(folder)
    if not steps:
        raise InputError(f"{folder.parent} has no checkpoint yet.")
    for step in reversed(steps):
        try:
            restore(folder, step, apply, prefix)
            break
        except InputError as error:
            if step == steps[0]:
                raise
            console.warn(f"{error}. Falling back to the one before it.")
    return step


def _read(path: Path, prefix: str) -> dict[str, np.ndarray]:
    reader, values = tf.train.load_checkpoint(str(path)), {}
    for key in reader.get_variable_to_shape_map():
        # TensorFlow writes "/" as ".S" and "." as "..".
        name = re.sub(
            r"\.(.)", lambda m: "/" if m[1] == "S" else ".", key.removesuffix(_VALUE_SUFFIX)
        )
        if key.endswith(_VALUE_SUFFIX) and name.startswith(prefix):
            values[name.removeprefix(prefix)] = np.asarray(reader.get_tensor(key))
    return values
