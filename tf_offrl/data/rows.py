"""Arrays with one row a step, as readers hand them over, and the checks on their shapes."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ObservationLayout


@dataclasses.dataclass
class Rows:
    """Arrays, or anything sliced like one: HDF5 datasets are read a block at a time.

    `final_rows` marks rows that hold only an episode's last observation, and its end flags.
    `cuts` marks further ends, such as a file's, which do not show that time limits are marked.
    With `timeouts_win`, a row that has both flags is a truncation.
    `locate` names a row as a person would find it.
    """

    observations: Any
    actions: Any
    rewards: Any
    terminals: Any = None
    timeouts: Any = None
    next_observations: Any = None
    cuts: np.ndarray | None = None
    final_rows: np.ndarray | None = None
    timeouts_win: bool = False
    action_mask: Any = None
    next_action_mask: Any = None
    propensity: Any = None
    times: np.ndarray | None = None
    locate: Callable[[int], str] | None = None


class Observations:
    """Nested observation arrays, flattened a block at a time."""

    def __init__(self, nested: Any, space: spaces.Space | None, place: str) -> None:
        self.place = place
        self.layout = ObservationLayout.from_space(space or _space_of(nested, place))
        self._parts = []
        for part in self.layout.parts:
            name = "/".join([place, *map(str, part.path)])
            try:
                array = array_like(part.pick(nested), name)
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"{name} is in the observation space but not in the data."
                ) from None
            if array.dtype.kind not in "biuf":
                raise InputError(f"{name} must be numbers, not {array.dtype}.")
            if math.prod(array.shape[1:]) != math.prod(part.shape):
                raise InputError(f"{name} has rows of shape {array.shape[1:]}, not {part.shape}.")
            self._parts.append(array)
            require_length(len(array), len(self._parts[0]), part.name, place)
        self.n_rows = len(self._parts[0])
        if self.n_rows == 0 or self.layout.size == 0:
            raise InputError(f"{place} is empty.")

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.layout.flatten([array[rows] for array in self._parts])


def _space_of(nested: Any, place: str) -> spaces.Space:
    if isinstance(nested, Mapping):
        return spaces.Dict({key: _space_of(nested[key], f"{place}/{key}") for key in nested})
    if isinstance(nested, tuple):
        return spaces.Tuple([_space_of(child, place) for child in nested])
    array = array_like(nested, place)
    shape = array.shape[1:] or (1,)
    require_memory(math.prod(shape) * 32, f"{place}: one row of shape {shape}")
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def array_like(values: Any, place: str) -> Any:
    if not (isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "attrs")):
        try:  # Everything but an HDF5 dataset, which stays on disk.
            values = np.asarray(values)
        except ValueError:
            raise InputError(f"{place} has rows of different sizes.") from None
    if not values.shape:
        raise InputError(f"{place} must be an array with one row a step.")
    return values


def require_length(found: int, expected: int, name: str, place: str) -> None:
    if found != expected:
        raise InputError(
            f"{place}: {name} has {found:,} rows, but observations has {expected:,}. "
            "Every array needs one row a step."
        )


def column_of(values: Any, n_rows: int, name: str, place: str) -> np.ndarray:
    column = array_like(values, f"{place}: {name}")
    require_length(len(column), n_rows, name, place)
    if math.prod(column.shape[1:]) != 1 or column.dtype.kind not in "biuf":
        raise InputError(
            f"{place}: {name} must be one number a row, not {column.dtype} of shape {column.shape}."
        )
    return np.asarray(column[:]).reshape(-1)


def flags_of(values: Any, n_rows: int, name: str, place: str) -> np.ndarray:
    if values is None:
        return np.zeros(n_rows, bool)
    column = column_of(values, n_rows, name, place)
    strange = np.flatnonzero((column != 0) & (column != 1))
    if len(strange):
        raise InputError(f"{place}: {name}, row {strange[0]}: {column[strange[0]]} is not 0 or 1.")
    return column == 1
