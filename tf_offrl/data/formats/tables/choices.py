"""A table's actions: amounts, choices or switches, and what its masks and propensities say."""

import bisect
import dataclasses
import re
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.features import category
from tf_offrl.core.layouts import ActionLayout, require_few_choices
from tf_offrl.data import actions as action_types
from tf_offrl.data.formats.tables.cells import Series, distinct
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.encoding import warn_of_spellings
from tf_offrl.data.formats.tables.shards import Log
from tf_offrl.data.formats.tables.steps import Ends

_MOST_GUESSED_CHOICES = 32
_MASKS = ("action_mask", "next_action_mask")


@dataclasses.dataclass
class Actions:
    """`layout` is None where the values themselves will show it."""

    values: np.ndarray
    names: tuple[str, ...]
    layout: ActionLayout | None = None
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)


def read_actions(log: Log, ends: Ends, settings: TableColumns, place: str) -> Actions:
    columns = log.parts["action"]
    if ends.final.any():  # Such a row's action is never used, but must be of the right kind.
        for series in columns:
            sources = np.where(ends.final, ends.final.argmin(), np.arange(len(log)))
            series.values = series.values[sources]
    names = tuple(
        series.name if series.rows.shape[1] == 1 else f"{series.name}[{index}]"
        for series in columns
        for index in range(series.rows.shape[1])
    )
    actions = Actions(
        _labels(log, columns) if any(s.is_text for s in columns) else _numbers(columns), names
    )
    if actions.values.dtype != object:
        _settle_type(log, actions, settings, place)
    if "action_mask" in log.parts:
        _read_masks(log, ends, actions, place)
    if "propensity" in log.parts:
        _read_propensities(log, actions)
    return actions


def _labels(log: Log, columns: list[Series]) -> np.ndarray:
    for series in columns:
        if series.is_text:
            warn_of_spellings(log, series, distinct(series.values)[0])
    if len(columns) == 1:
        return columns[0].values
    for series in columns:
        if not series.is_text and not action_types.are_whole(series.values):
            raise InputError(
                f'The action mixes labels with the amounts in "{series.name}". It must be all '
                "choices or all amounts: choose its columns with TableColumns.action."
            )
    log.notes.append("The action columns hold labels, so each logged combination is one choice.")
    cells = zip(*(series.rows.tolist() for series in columns), strict=True)
    return np.array(
        [" + ".join(category(v) for cell in row for v in cell) for row in cells], object
    )


def _numbers(columns: list[Series]) -> np.ndarray:
    if len(columns) == 1 and columns[0].values.ndim > 1:
        return columns[0].values
    return np.concatenate([series.rows for series in columns], axis=1)


def _settle_type(log: Log, actions: Actions, settings: TableColumns, place: str) -> None:
    """Decided by value and not by spelling, since spreadsheets save 1.0 as 1."""
    values = actions.values.astype(np.float32) if settings.as_in_1_0 else actions.values
    wanted, whole = settings.action_type, action_types.are_whole(values)
    if wanted is None and whole and values[0].size == 1:
        n_values = len(np.unique(values))
        is_id = not settings.as_in_1_0 and re.search(r"(\b|_)id$|[a-z]Id$|ID$", actions.names[0])
        chosen = (
            n_values <= _MOST_GUESSED_CHOICES or is_id or {*_MASKS, "propensity"} & set(log.parts)
        )
        wanted = "discrete" if chosen else "continuous"
        log.notes.append(action_types.note_on_whole_numbers(n_values, bool(chosen)))
    elif wanted is None and whole:
        if "action_mask" in log.parts:
            wanted = "discrete"
        else:
            log.notes += action_types.notes_on_switches(values)
    actions.values, actions.layout = action_types.retyped(values, wanted == "discrete", place)


def _read_masks(log: Log, ends: Ends, actions: Actions, place: str) -> None:
    masks = {role: log.parts[role] for role in _MASKS if role in log.parts}
    if actions.values.dtype.kind == "f":
        raise InputError(
            f"{place} has an action mask, but its actions are amounts. Set "
            "TableColumns.action_type='discrete', or TableColumns.action_mask='' to ignore it."
        )
    columns = masks["action_mask"]
    if columns[0].is_text:
        actions.extras = _from_texts(log, ends, actions, masks, place)
        return
    # Where no action was taken, a blank mask says nothing.
    for role, group in masks.items():
        rows = np.hstack([series.rows for series in group]).astype(np.float32)
        unknown = np.isnan(rows) & (ends.final if role == "action_mask" else ends.last)[:, None]
        actions.extras[role] = np.where(unknown, 1, rows)
    if len(columns) > 1 and actions.layout is None:  # As in action_mask_heat, or action_mask_1.
        prefix = re.compile(r"(?i).*?(mask|actions?)[\W_]*(?!.*mask)")
        choices = [prefix.sub("", series.name, count=1).rstrip("]") for series in columns]
        if _declare(actions, choices, place, may_grow=False):
            order = np.argsort([_position(actions.layout, choice) for choice in choices])
            actions.extras = {role: rows[:, order] for role, rows in actions.extras.items()}


def _from_texts(
    log: Log, ends: Ends, actions: Actions, masks: dict[str, list[Series]], place: str
) -> dict[str, np.ndarray]:
    """Cells such as "[0, 2]" or "heat|off" list what is allowed, and "101" has a flag for each."""
    cells = {role: distinct(group[0].values) for role, group in masks.items()}
    spaced = actions.values.dtype != object or not any(
        " " in v for v in distinct(actions.values)[0]
    )
    listed = {text: _entries(text, spaced) for texts, _ in cells.values() for text in texts}
    flags = _as_flags(listed, "mask" in masks["action_mask"][0].name.lower())
    if flags is None:
        _declare(actions, [choice for entries in listed.values() for choice in entries], place)
    width = len(max(flags.values(), key=len)) if flags else actions.layout.size  # type: ignore[union-attr]
    require_memory(16 * len(log) * width, f"{place}: its action masks")
    found = {}
    for role, (texts, indices) in cells.items():
        table = np.zeros((len(texts), width), bool)
        for row, text in zip(table, texts, strict=True):
            row[flags[text] if flags else [_position(actions.layout, c) for c in listed[text]]] = (
                True
            )
        unknown = masks[role][0].absent() & (ends.final if role == "action_mask" else ends.last)
        found[role] = table[indices] | unknown[:, None]
    return found


def _entries(text: str, spaced: bool) -> list[str]:
    pieces = re.split(r"[,;|\s]" if spaced else "[,;|]", text.strip("[](){} "))
    return [entry for piece in pieces if (entry := piece.strip("'\" "))]


def _as_flags(listed: dict[str, list[str]], is_mask: bool) -> dict[str, list[bool]] | None:
    flags = {}
    for text, entries in listed.items():
        entries = list(entries[0]) if is_mask and re.fullmatch("[01]{2,}", text) else entries
        flags[text] = [category(entry) for entry in entries]
    filled = [row for row in flags.values() if row]
    if not {entry for row in filled for entry in row} <= {"0", "1", "true", "false"}:
        return None
    if len(set(map(len, filled))) != 1 or len(filled[0]) < 2:
        return None
    if not is_mask and all(len(set(row)) == len(row) for row in filled):
        return None
    return {text: [entry in ("1", "true") for entry in row] for text, row in flags.items()}


def _declare(actions: Actions, choices: list[str], place: str, may_grow: bool = True) -> bool:
    """Makes `choices` the layout, with the logged actions if it `may_grow`. Says if it did."""
    if actions.values.dtype == object:
        logged, indices = distinct(actions.values)
        if not (may_grow or set(logged) <= set(choices)):
            return False
        labels = sorted({*logged, *choices})
        require_few_choices(len(labels), place)
        actions.layout = ActionLayout(values=tuple(range(len(labels))), labels=tuple(labels))
        actions.values = np.searchsorted(labels, logged)[indices]
        return True
    numbers = [category(choice) for choice in set(choices)]
    if strangers := sorted(text for text in numbers if not re.fullmatch(r"-?[0-9]{1,9}", text)):
        if may_grow:
            raise InputError(
                f"{place}: the allowed actions include {strangers[0]!r}, but the actions are "
                "whole numbers. Fix it, or set TableColumns.action_mask='' to ignore them."
            )
        return False
    named, taken = set(map(int, numbers)), set(np.unique(actions.values).tolist())
    if actions.layout is None and (may_grow or taken <= named):
        require_few_choices(len(named | taken), place)
        actions.layout = ActionLayout(values=tuple(sorted(named | taken)))
    return actions.layout is not None


def _position(layout: ActionLayout | None, choice: str) -> int:
    assert layout is not None
    if layout.labels:
        return bisect.bisect_left(layout.labels, choice)
    return min(bisect.bisect_left(layout.values, int(category(choice))), layout.size - 1)


def _read_propensities(log: Log, actions: Actions) -> None:
    """A list has the probability of each choice, counted from 0."""
    (series,) = log.parts["propensity"]
    taken, width = actions.values.reshape(len(log), -1), series.rows.shape[1]
    if width == 1:
        actions.extras["propensity"] = series.rows[:, 0]
    elif taken.dtype.kind == "i" and taken.shape[1] == 1 and np.isin(taken, range(width)).all():
        actions.extras["propensity"] = np.take_along_axis(series.rows, taken, axis=1)[:, 0]
    else:
        log.notes.append(f'The lists in "{series.name}" do not fit the actions, and were ignored.')
