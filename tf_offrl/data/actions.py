"""Settling what a dataset's actions are: their type, bounds or choices."""

import dataclasses
import math

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.data import arrays

_MOST_CHOICES = 10_000


def read_actions(
    raw: np.ndarray, declared: ActionLayout | None, place: str, n_choices: int = 0
) -> tuple[np.ndarray, ActionLayout]:
    """Flat float32 rows or int32 choices, with the declared layout or one that fits the data.

    `n_choices` is the width of the action mask, which knows of choices that were never taken.
    """
    width = math.prod(raw.shape[1:])
    if declared is None and n_choices and width == 1 and raw.dtype.kind in "biuf":
        _require_few(n_choices, place)
        for first in (0, 1):
            if np.isin(raw, values := range(first, first + n_choices)).all():
                return _read_choices(raw.reshape(-1), ActionLayout(values=tuple(values)), place)
    if declared is None and raw.dtype.kind in "USO" and width == 1:
        labels, indices = np.unique(raw.reshape(-1).astype(str), return_inverse=True)
        _require_few(len(labels), place)
        layout = ActionLayout(values=tuple(range(len(labels))), labels=tuple(labels.tolist()))
        return arrays.aligned(indices, np.int32), layout
    if raw.dtype.kind not in "biuf":
        raise InputError(f"{place}: actions must be numbers, not {raw.dtype}.")
    discrete = declared.discrete if declared else raw.dtype.kind in "biu" and width == 1
    expected = width if declared is None else 1 if discrete else declared.size
    if width != expected or width == 0:
        raise InputError(
            f"{place}: an action has {width} numbers, but the action space has {max(expected, 1)}."
        )
    if discrete:
        return _read_choices(raw.reshape(-1), declared, place)
    flat = arrays.aligned(raw.reshape(len(raw), width), np.float32)
    unbounded = ActionLayout(raw.shape[1:] or (1,), (-math.inf,) * width, (math.inf,) * width)
    return flat, bounded_by_data(declared or unbounded, flat)


def bounded_by_data(layout: ActionLayout, actions: np.ndarray) -> ActionLayout:
    """Replaces infinite bounds by the extremes of the logged actions."""
    low = np.where(np.isfinite(layout.low), layout.low, actions.min(axis=0))
    high = np.where(np.isfinite(layout.high), layout.high, actions.max(axis=0))
    return dataclasses.replace(layout, low=tuple(low.tolist()), high=tuple(high.tolist()))


def _read_choices(
    raw: np.ndarray, declared: ActionLayout | None, place: str
) -> tuple[np.ndarray, ActionLayout]:
    seen = np.unique(raw)
    if declared is None:
        _require_few(len(seen), place)
        if seen[0] < -(2**31) or seen[-1] >= 2**31:
            raise InputError(f"{place}: discrete actions must fit in 32 bits.")
        declared = ActionLayout(values=tuple(int(value) for value in seen))
    strangers = seen[~np.isin(seen, declared.values)]
    if len(strangers):
        raise InputError(
            f"{place}: the action {strangers[0]} is not among the {declared.describe()}."
        )
    return arrays.aligned(raw, np.int32), declared


def _require_few(n_choices: int, place: str) -> None:
    if n_choices > _MOST_CHOICES:
        raise InputError(
            f"{place}: the actions take {n_choices:,} different values, too many to be choices. "
            "Store them as reals, or for a table set TableColumns.action_type='continuous'."
        )
