"""The datasets that BRAC's original code saves, as `tf.train.Checkpoint` files."""

import math
from pathlib import Path

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.files import plain_alias
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.arrays import of_roles
from tf_offrl.data.table import Table


def prefix_of(path: Path) -> Path | None:
    """Accepts the prefix, its .index file, or a folder that holds one."""
    if path.is_dir():
        indices = list(path.glob("*.index"))
        return indices[0].with_suffix("") if len(indices) == 1 else None
    prefix = path.with_suffix("") if path.suffix == ".index" else path
    return prefix if Path(f"{prefix}.index").is_file() else None


def read(prefix: Path) -> Table:
    import tensorflow as tf  # The other formats are read without waiting for it.

    names = ("_s1", "_a1", "_reward", "_discount", "_s2", "_current_size")
    keys = [f"data/{name}/.ATTRIBUTES/VARIABLE_VALUE" for name in names]
    try:
        with plain_alias(prefix.parent) as folder:
            reader = tf.train.load_checkpoint(str(folder / prefix.name))
            shapes = reader.get_variable_to_shape_map()
            if missing := [key.split("/")[1] for key in keys if key not in shapes]:
                raise InputError(f"{prefix} is not a BRAC dataset: it has no data/{missing[0]}.")
            require_memory(8 * sum(math.prod(shapes[key]) for key in keys), f"{prefix}: its arrays")
            *stored, size = (np.asarray(reader.get_tensor(key)) for key in keys)
    except (tf.errors.OpError, IndexError, RuntimeError) as error:
        raise InputError(f"{prefix} is damaged: {getattr(error, 'message', error)}") from error
    roles = ("observation", "action", "reward", "terminal", "next_observation")
    arrays = {role: array[: int(size)] for role, array in zip(roles, stored, strict=True)}
    return of_roles(str(prefix), arrays | {"terminal": arrays["terminal"] == 0})
