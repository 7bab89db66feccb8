"""From arrays with one row a step to episodes."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.data import arrays, cache, extras
from tf_offrl.data.actions import read_actions
from tf_offrl.data.dataset import Dataset

_WORKING_BYTES_A_ROW = 20  # Rewards and end flags pass through memory whole.
_MOST_ROWS = 2**30  # With a last observation for each episode, positions still fit in 32 bits.


@dataclasses.dataclass
class Rows:
    """Arrays, or anything sliced like one: HDF5 datasets are read a block at a time.

    `final_rows` marks rows that hold only an episode's last observation, and its end flags.
    `locate` names a row as a person would find it.
    """

    observations: Any
    actions: Any
    rewards: Any
    terminals: Any = None
    timeouts: Any = None
    next_observations: Any = None
    final_rows: np.ndarray | None = None
    action_mask: Any = None
    next_action_mask: Any = None
    propensity: Any = None
    locate: Callable[[int], str] | None = None


def to_dataset(
    rows: Rows,
    place: str,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    ignore_done: bool = False,
    step_limit: int | None = None,
    streaming: bool | None = None,
) -> Dataset:
    """Cuts `rows` into episodes. `step_limit` serves when nothing else marks truncations."""
    observed = _Observations(rows.observations, observation_space, f"{place}: observations")
    n_rows, layout = observed.n_rows, observed.layout
    following = None
    if rows.next_observations is not None:
        name = f"{place}: next_observations"
        following = _Observations(rows.next_observations, layout.to_space(), name)
        _require_length(following.n_rows, n_rows, "next_observations", place)
    action_rows = _array_like(rows.actions, f"{place}: actions")
    _require_length(len(action_rows), n_rows, "actions", place)
    on_disk = keep_on_disk(n_rows, layout, math.prod(action_rows.shape[1:]), place, streaming)

    rewards = np.zeros(n_rows, np.float32)
    if rows.rewards is not None:
        rewards = _column(rows.rewards, n_rows, "rewards", place)
    require_finite(arrays.aligned(rewards, np.float32), f"{place}: rewards")
    terminals = _flags(rows.terminals, n_rows, "terminals", place)
    ends = terminals | _flags(rows.timeouts, n_rows, "timeouts", place)
    final = _flags(rows.final_rows, n_rows, "final_rows", place)
    ends |= final
    ends[-1] = True

    warnings = []
    if following is not None:
        if n_cuts := _cut_at_jumps(ends, observed, following):
            warnings.append(
                f"In {n_cuts:,} rows with no end flag, the next observation differs from the "
                "following row's observation. Each was read as a truncation."
            )
    elif rows.timeouts is None and step_limit and (n_cuts := _cut_at_limit(ends, step_limit)):
        warnings.append(
            f"Time limits are not marked, so {n_cuts:,} episodes were cut at the environment's "
            f"limit of {step_limit:,} steps."
        )

    last_rows = np.flatnonzero(ends)
    row_counts = np.diff(last_rows, prepend=-1)
    terminated = terminals[last_rows] & (not ignore_done)
    returns = np.add.reduceat(rewards, last_rows - row_counts + 1, dtype=np.float64)
    # Without next observations, a truncated episode's last row is only a final observation.
    lengths = row_counts - (final[last_rows] | (~terminated & (following is None)))
    kept = lengths > 0
    if not kept.any():
        raise InputError(
            f"{place}: no transition is usable, because every episode is one truncated row with "
            "no next observation."
        )
    if not kept.all():
        warnings.append(
            f"{(~kept).sum():,} episodes were dropped: each was one truncated row with no next "
            "observation."
        )
    notes = []
    is_step = np.ones(n_rows, bool)
    is_step[last_rows[lengths < row_counts]] = False
    if n_unused := (~is_step & ~final).sum():
        notes.append(
            f"The last row of each truncated episode ({n_unused:,} in all) has no next "
            "observation. It counts in the return but is not trained on."
        )
    declared = None if action_space is None else ActionLayout.from_space(action_space)
    if action_rows.dtype.kind == "f":
        raw_actions = _reals(action_rows, is_step, f"{place}: actions", on_disk)
    else:
        raw_actions = np.asarray(action_rows[:])[is_step]
    locate = rows.locate or (lambda row: f"{place}, row {row}")
    columns = _extras(rows, ends, is_step, place, locate)
    n_choices = columns["action_mask"].shape[1] if "action_mask" in columns else 0
    actions, action_layout = read_actions(raw_actions, declared, place, n_choices)
    extras.check(
        columns,
        actions,
        action_layout,
        (np.cumsum(lengths) - 1)[kept & terminated],
        lambda step: locate(int(np.flatnonzero(is_step)[step])),
    )
    return Dataset(
        observations=_gather(observed, following, last_rows, lengths, terminated, on_disk),
        actions=actions,
        rewards=_reals(rewards, is_step, f"{place}: rewards", on_disk),
        lengths=lengths[kept],
        terminated=terminated[kept],
        returns=returns[kept],
        observation_layout=layout,
        action_layout=action_layout,
        declares_observations=observation_space is not None,
        declares_actions=action_space is not None,
        notes=tuple(notes),
        reader_warnings=tuple(warnings),
        on_disk=on_disk,
        extras=columns,
        has_rewards=rows.rewards is not None,
    )


def _extras(
    rows: Rows, ends: np.ndarray, is_step: np.ndarray, place: str, locate: Callable[[int], str]
) -> dict[str, np.ndarray]:
    def mask(name: str) -> np.ndarray:
        values = _array_like(getattr(rows, name), f"{place}: {name}")
        _require_length(len(values), len(ends), name, place)
        require_memory(12 * math.prod(values.shape), f"{place}: {name}")
        return extras.as_mask(np.asarray(values[:]), locate)

    columns = {}
    if rows.action_mask is not None:
        allowed = mask("action_mask")
        following = np.roll(allowed, -1, axis=0)
        stored = None if rows.next_action_mask is None else mask("next_action_mask")
        if stored is not None and stored.shape != allowed.shape:
            raise InputError(f"{place}: action_mask and next_action_mask differ in width.")
        following[ends] = True if stored is None else stored[ends]
        columns = {"action_mask": allowed[is_step], "next_action_mask": following[is_step]}
    if rows.propensity is not None:
        propensity = _column(rows.propensity, len(ends), "propensity", place)
        columns["propensity"] = arrays.aligned(propensity[is_step], np.float32)
    return columns


def keep_on_disk(
    n_rows: int, layout: ObservationLayout, action_width: int, place: str, streaming: bool | None
) -> bool:
    """Refuses, before anything is read, data that fits neither in memory nor in the cache."""
    what = f"{place}: {n_rows:,} rows"
    require_memory(n_rows * _WORKING_BYTES_A_ROW, what)
    if n_rows > _MOST_ROWS:
        raise InputError(f"{what} are more than the limit of {_MOST_ROWS:,}.")
    row_bytes = layout.size * np.dtype(layout.dtype).itemsize + 4 * action_width + 10
    return cache.needs_disk(n_rows * row_bytes, what, streaming)


def require_finite(array: np.ndarray, place: str, row_of: Callable[[int], int] = int) -> None:
    row = arrays.first_non_finite_row(array)
    if row is not None:
        raise InputError(
            f"{place}, row {row_of(row)}: a value is NaN, infinite or too large for float32. "
            "Fix it or remove its episode."
        )


class _Observations:
    """Nested observation arrays, flattened a block at a time."""

    def __init__(self, nested: Any, space: spaces.Space | None, place: str) -> None:
        self.place = place
        self.layout = ObservationLayout.from_space(space or _space_of(nested, place))
        self._parts = []
        for part in self.layout.parts:
            name = "/".join([place, *map(str, part.path)])
            try:
                array = _array_like(part.pick(nested), name)
            except (KeyError, IndexError, TypeError):
                raise InputError(
                    f"{name} is in the observation space but not in the data."
                ) from None
            if array.dtype.kind not in "biuf":
                raise InputError(f"{name} must be numbers, not {array.dtype}.")
            if math.prod(array.shape[1:]) != math.prod(part.shape):
                raise InputError(f"{name} has rows of shape {array.shape[1:]}, not {part.shape}.")
            self._parts.append(array)
            _require_length(len(array), len(self._parts[0]), part.name, place)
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
    array = _array_like(nested, place)
    shape = array.shape[1:] or (1,)
    require_memory(math.prod(shape) * 32, f"{place}: one row of shape {shape}")
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _array_like(values: Any, place: str) -> Any:
    if not (isinstance(getattr(values, "dtype", None), np.dtype) and hasattr(values, "attrs")):
        try:  # Everything but an HDF5 dataset, which stays on disk.
            values = np.asarray(values)
        except ValueError:
            raise InputError(f"{place} has rows of different sizes.") from None
    if not values.shape:
        raise InputError(f"{place} must be an array with one row a step.")
    return values


def _require_length(found: int, expected: int, name: str, place: str) -> None:
    if found != expected:
        raise InputError(
            f"{place}: {name} has {found:,} rows, but observations has {expected:,}. "
            "Every array needs one row a step."
        )


def _column(values: Any, n_rows: int, name: str, place: str) -> np.ndarray:
    column = _array_like(values, f"{place}: {name}")
    _require_length(len(column), n_rows, name, place)
    if math.prod(column.shape[1:]) != 1 or column.dtype.kind not in "biuf":
        raise InputError(
            f"{place}: {name} must be one number a row, not {column.dtype} of shape {column.shape}."
        )
    return np.asarray(column[:]).reshape(-1)


def _flags(values: Any, n_rows: int, name: str, place: str) -> np.ndarray:
    if values is None:
        return np.zeros(n_rows, bool)
    column = _column(values, n_rows, name, place)
    strange = np.flatnonzero((column != 0) & (column != 1))
    if len(strange):
        raise InputError(f"{place}: {name}, row {strange[0]}: {column[strange[0]]} is not 0 or 1.")
    return column == 1


def _reals(rows: Any, kept: np.ndarray, place: str, on_disk: bool) -> np.ndarray:
    """The kept rows as float32."""
    table, filled = cache.zeros((int(kept.sum()), *rows.shape[1:]), np.float32, on_disk), 0
    for block in arrays.blocks(len(kept), math.prod(rows.shape[1:])):
        values = arrays.aligned(np.asarray(rows[block]), np.float32)
        require_finite(values, place, block.start.__add__)
        values = values[kept[block]]
        table[filled : filled + len(values)] = values
        filled += len(values)
    return table


def _cut_at_jumps(ends: np.ndarray, observed: _Observations, following: _Observations) -> int:
    before = ends.sum()
    for block in arrays.blocks(observed.n_rows - 1, observed.layout.size):
        successors = observed[block.start + 1 : block.stop + 1]
        same = np.isclose(following[block], successors, rtol=1e-6, atol=1e-7)
        ends[block] |= ~same.reshape(len(same), -1).all(axis=1)
    return int(ends.sum() - before)


def _cut_at_limit(ends: np.ndarray, limit: int) -> int:
    before, start = ends.sum(), 0
    for last in np.flatnonzero(ends):
        ends[start + limit - 1 : last : limit] = True
        start = int(last) + 1
    return int(ends.sum() - before)


def _gather(
    observed: _Observations,
    following: _Observations | None,
    last_rows: np.ndarray,
    lengths: np.ndarray,
    terminated: np.ndarray,
    on_disk: bool,
) -> np.ndarray:
    """Each kept episode's T + 1 observations."""
    layout = observed.layout
    sizes = np.where(lengths > 0, lengths + 1, 0)
    offsets = np.cumsum(sizes) - sizes
    first_rows = np.concatenate([[0], last_rows[:-1] + 1])
    table = cache.zeros((int(sizes.sum()), *layout.shape), layout.dtype, on_disk)
    for block in arrays.blocks(observed.n_rows, layout.size):
        rows = np.arange(block.start, block.stop)
        episodes = np.searchsorted(last_rows, rows)
        slots = offsets[episodes] + rows - first_rows[episodes]
        values = observed[block]
        require_finite(values, observed.place, rows.item)
        kept = lengths[episodes] > 0
        table[slots[kept]] = values[kept]
        # A last row that is itself a step leaves one more slot to fill.
        is_last = (rows == last_rows[episodes]) & (rows - first_rows[episodes] < lengths[episodes])
        ended = is_last & terminated[episodes]
        table[slots[ended] + 1] = values[ended]  # Any finite filler serves after a termination.
        if following is not None and is_last.any():
            finals = following[block]
            finite = np.isfinite(finals).reshape(len(finals), -1).all(axis=1)
            stored = is_last & (finite | ~ended)
            require_finite(finals[stored], following.place, rows[stored].item)
            table[slots[stored] + 1] = finals[stored]
    return table
