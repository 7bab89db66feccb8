"""From arrays with one row a step to episodes."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.data import arrays, cache, extras
from tf_offrl.data.actions import read_actions, require_narrow
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.endings import Endings
from tf_offrl.data.rows import Observations, Rows, array_like, column_of, require_length

_WORKING_BYTES_A_ROW = 20  # Rewards and end flags pass through memory whole.
_MOST_ROWS = 2**30  # With a last observation for each episode, positions still fit in 32 bits.


def to_dataset(
    rows: Rows,
    place: str,
    *,
    observation_space: spaces.Space | None = None,
    action_space: spaces.Space | None = None,
    action_layout: ActionLayout | None = None,
    ignore_done: bool = False,
    step_limit: int | None = None,
    streaming: bool | None = None,
    drop_resets: bool = False,
    every_row: bool = False,
) -> Dataset:
    """Cuts `rows` into episodes. `step_limit` serves when nothing else marks truncations.

    `action_layout` is one that a reader worked out, so an environment may still replace it.
    With `drop_resets`, a next observation that is plainly the next episode's first is not used.
    `every_row` keeps last rows that lead nowhere, by making every end a termination.
    """
    observed = Observations(rows.observations, observation_space, f"{place}: observations")
    n_rows, layout = observed.n_rows, observed.layout
    following = None
    if rows.next_observations is not None:
        name = f"{place}: next_observations"
        following = Observations(rows.next_observations, layout.to_space(), name)
        require_length(following.n_rows, n_rows, "next_observations", place)
    action_rows = array_like(rows.actions, f"{place}: actions")
    require_length(len(action_rows), n_rows, "actions", place)
    on_disk = keep_on_disk(n_rows, layout, math.prod(action_rows.shape[1:]), place, streaming)

    rewards = np.zeros(n_rows, np.float32)
    if rows.rewards is not None:
        rewards = column_of(rows.rewards, n_rows, "rewards", place)
    require_finite(arrays.aligned(rewards, np.float32), f"{place}: rewards")
    locate = rows.locate or (lambda row: f"{place}, row {row}")
    found = Endings(rows, n_rows, place, locate)
    if following is not None:
        found.cut_at_jumps(observed, following, drop_resets)
    elif rows.timeouts is None and step_limit:
        found.cut_at_limit(step_limit)
    last_rows, lengths, terminated = found.episodes(ignore_done, every_row)
    row_counts, kept = np.diff(last_rows, prepend=-1), lengths > 0
    returns = np.add.reduceat(rewards, last_rows - row_counts + 1, dtype=np.float64)
    is_step = np.ones(n_rows, bool)
    is_step[last_rows[lengths < row_counts]] = False
    declared = action_layout if action_space is None else ActionLayout.from_space(action_space)
    if action_rows.dtype.kind == "f":
        raw_actions = _reals(action_rows, is_step, f"{place}: actions", on_disk)
    else:
        require_memory(24 * math.prod(action_rows.shape), f"{place}: its actions")
        raw_actions = np.asarray(action_rows[:])[is_step]
    columns = _extras(rows, found.last, is_step, place, locate)
    n_choices = columns["action_mask"].shape[1] if "action_mask" in columns else 0
    actions, action_layout = read_actions(raw_actions, declared, place, n_choices)
    extras.check(
        columns,
        actions,
        action_layout,
        (np.cumsum(lengths) - 1)[kept & found.terminal[last_rows]],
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
        notes=tuple(found.notes),
        reader_warnings=tuple(found.warnings),
        on_disk=on_disk,
        extras=columns,
        has_rewards=rows.rewards is not None,
        times=None if rows.times is None else rows.times[is_step],
    )


def _extras(
    rows: Rows, ends: np.ndarray, is_step: np.ndarray, place: str, locate: Callable[[int], str]
) -> dict[str, np.ndarray]:
    def mask(name: str) -> np.ndarray:
        values = array_like(getattr(rows, name), f"{place}: {name}")
        require_length(len(values), len(ends), name, place)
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
        propensity = column_of(rows.propensity, len(ends), "propensity", place)
        columns["propensity"] = arrays.aligned(propensity[is_step], np.float32)
    return columns


def keep_on_disk(
    n_rows: int, layout: ObservationLayout, action_width: int, place: str, streaming: bool | None
) -> bool:
    """Refuses, before anything is read, data that fits neither in memory nor in the cache."""
    what = f"{place}: {n_rows:,} rows"
    require_within_limits(n_rows, action_width, place)
    row_bytes = layout.size * np.dtype(layout.dtype).itemsize + 4 * action_width + 10
    return cache.needs_disk(n_rows * row_bytes, what, streaming)


def require_within_limits(n_rows: int, action_width: int, place: str) -> None:
    require_narrow((n_rows, action_width), place)
    if n_rows > _MOST_ROWS:
        raise InputError(f"{place}: {n_rows:,} rows are more than the limit of {_MOST_ROWS:,}.")
    require_memory(n_rows * _WORKING_BYTES_A_ROW, f"{place}: {n_rows:,} rows")


def require_finite(array: np.ndarray, place: str, row_of: Callable[[int], int] = int) -> None:
    row = arrays.first_non_finite_row(array)
    if row is not None:
        raise InputError(
            f"{place}, row {row_of(row)}: a value is NaN, infinite or too large for float32. "
            "Fix it or remove its episode."
        )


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


def _gather(
    observed: Observations,
    following: Observations | None,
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
