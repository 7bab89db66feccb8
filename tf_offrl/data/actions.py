"""Settling what a dataset's actions are: their type, bounds or choices."""

import dataclasses
import math
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import MOST_CHOICES, ActionLayout, require_few_choices
from tf_offrl.data import arrays

MOST_NUMBERS = 20_000


def read_actions(
    raw: np.ndarray, declared: ActionLayout | None, place: str, n_choices: int = 0
) -> tuple[np.ndarray, ActionLayout]:
    """Flat float32 rows or int32 choices, with the declared layout or one that fits the data.

    `n_choices` is the width of the action mask, which knows of choices that were never taken.
    """
    width = math.prod(raw.shape[1:])
    if declared is None and raw.dtype.kind in "USO" and width == 1:
        labels, indices = np.unique(raw.reshape(-1).astype(str), return_inverse=True)
        require_few_choices(len(labels), place)
        layout = ActionLayout(values=tuple(range(len(labels))), labels=tuple(labels.tolist()))
        return arrays.aligned(indices, np.int32), layout
    if raw.dtype.kind not in "biuf":
        raise InputError(f"{place}: actions must be numbers, not {raw.dtype}.")
    if declared is None and n_choices and width == 1:
        require_few_choices(n_choices, place)
        counts = (tuple(range(first, first + n_choices)) for first in (0, 1))
        declared = next((ActionLayout(values=v) for v in counts if np.isin(raw, v).all()), None)
    discrete = declared.discrete if declared else raw.dtype.kind in "biu" and width == 1
    expected = width if declared is None else math.prod(declared.shape)
    if width != expected or width == 0:
        raise InputError(
            f"{place}: an action has {width} numbers, but the action space has {max(expected, 1)}."
        )
    if discrete:
        return _read_choices(raw, declared, place)
    flat = arrays.aligned(raw.reshape(len(raw), width), np.float32)
    unbounded = ActionLayout(raw.shape[1:] or (1,), (-math.inf,) * width, (math.inf,) * width)
    return flat, bounded_by_data(declared or unbounded, flat)


def bounded_by_data(layout: ActionLayout, actions: np.ndarray) -> ActionLayout:
    """Replaces infinite bounds by the extremes of the logged actions."""
    low = np.where(np.isfinite(layout.low), layout.low, actions.min(axis=0))
    high = np.where(np.isfinite(layout.high), layout.high, actions.max(axis=0))
    return dataclasses.replace(layout, low=tuple(low.tolist()), high=tuple(high.tolist()))


def retyped(actions: Any, discrete: bool, place: str) -> tuple[Any, ActionLayout | None]:
    """The actions in a type that reads as choices or as amounts, and any switches' layout."""
    require_narrow(actions.shape, place)
    if not discrete and actions.dtype.kind == "f":
        return actions, None
    require_memory(24 * actions.size, f"{place}: its actions")
    values = np.asarray(actions[:])
    if values.dtype.kind not in "biuf" or not np.isfinite(values).all() or not values.size:
        return values, None  # Validation names the row.
    if not discrete:
        return values.astype(np.float32), None
    fits = are_whole(values) and np.abs(values.astype(float)).max() < 2**31
    if values[0].size > 1:
        if not fits:
            raise InputError(f"{place}: a discrete action in several columns needs whole numbers.")
        positions = (np.unique(column) for column in values.reshape(len(values), -1).T)
        switches = [(0, 1) if np.isin(p, (0, 1)).all() else tuple(map(int, p)) for p in positions]
        return values.astype(np.int64), ActionLayout.of_switches(values.shape[1:], switches)
    if fits:
        return values.astype(np.int64), None
    seen, indices = np.unique(values.ravel(), return_inverse=True)
    require_few_choices(len(seen), place)
    labels = list(map(str, map(int, seen))) if are_whole(seen) else [f"{v:g}" for v in seen]
    if len(set(labels)) < len(seen):
        labels = list(map(str, seen))
    return np.array(labels, object)[indices], None


def are_whole(values: np.ndarray) -> bool:
    return values.dtype.kind in "biu" or bool((values == np.round(values)).all())


def require_narrow(shape: tuple[int, ...], place: str) -> None:
    if (width := math.prod(shape[1:])) > MOST_NUMBERS:
        raise InputError(
            f"{place}: an action has {width:,} numbers, over the limit of {MOST_NUMBERS:,}."
        )


def note_on_whole_numbers(n_values: int, as_choices: bool) -> str:
    taken, other = ("choices", "continuous") if as_choices else ("amounts", "discrete")
    return (
        f"The actions are {n_values:,} different whole numbers, read as {taken}. Otherwise, set "
        f"TableColumns.action_type={other!r}."
    )


def notes_on_switches(values: np.ndarray) -> list[str]:
    """For whole numbers that were read as amounts."""
    columns = values.reshape(len(values), -1).T
    if not 1 < len(columns) < 14 or math.prod(len(np.unique(c)) for c in columns) > MOST_CHOICES:
        return []
    return [
        f"The action is {len(columns)} whole numbers, read as amounts. If they are switches, set "
        "TableColumns.action_type='discrete', and each combination is one choice."
    ]


def _read_choices(
    raw: np.ndarray, declared: ActionLayout | None, place: str
) -> tuple[np.ndarray, ActionLayout]:
    if declared is None:
        seen = np.unique(raw)
        require_few_choices(len(seen), place)
        if seen[0] < -(2**31) or seen[-1] >= 2**31:
            raise InputError(f"{place}: discrete actions must fit in 32 bits.")
        declared = ActionLayout(values=tuple(int(value) for value in seen))
    known = declared.includes(raw)
    if not known.all():
        stranger = np.squeeze(raw[known.argmin()]).tolist()
        raise InputError(f"{place}: the action {stranger} is not among the {declared.describe()}.")
    return arrays.aligned(declared.as_stored(raw), np.int32), declared
