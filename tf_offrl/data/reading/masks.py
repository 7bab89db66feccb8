"""Which actions were allowed at each step."""

import bisect
import re

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.features import category
from tf_offrl.core.layouts import ActionLayout, require_few_choices
from tf_offrl.data.dataset import MASKS
from tf_offrl.data.reading.actions import Actions
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series, distinct

_REMEDY = "Fix it, or set TableColumns.action_mask='' to train without masks."


def read(log: Log, actions: Actions) -> dict[str, np.ndarray]:
    """Both masks for every row. They know of choices that were never taken, so they set those."""
    if not (masks := {role: log.parts[role] for role in MASKS if role in log.parts}):
        return {}
    if actions.layout and not actions.layout.discrete:
        raise InputError(
            f"{log.title} has an action mask, but its actions are amounts. Set "
            "TableColumns.action_type='discrete', or TableColumns.action_mask='' to ignore it."
        )
    read_cells = _from_texts if masks["action_mask"][0].is_text else _from_flags
    allowed, *stored = read_cells(log, actions, masks)
    if stored and stored[0].shape != allowed.shape:
        raise InputError(f"{log.title}: action_mask and next_action_mask differ in width.")
    if log.request.to_act_on:  # A row whose mask allows nothing is not valid, as in an export.
        allowed[np.any([s.absent for s in masks["action_mask"]], axis=0) & ~log.final] = False
    following = np.roll(allowed, -1, axis=0)
    following[log.last] = stored[0][log.last] if stored else True
    return dict(zip(MASKS, (allowed, following), strict=True))


def check(
    log: Log,
    masks: dict[str, np.ndarray],
    taken: np.ndarray,
    layout: ActionLayout,
    steps: np.ndarray,
) -> None:
    """`masks` and `taken` have an entry for each of the `steps`."""
    allowed, following = (masks[name] for name in MASKS)
    if allowed.shape[1] != layout.size:
        raise InputError(
            f"{log.place(0)}: the action mask has {allowed.shape[1]} entries, but needs one for "
            f"each choice, and the actions are {layout.describe()}. {_REMEDY}"
        )
    if log.request.to_act_on:
        return
    taken = np.searchsorted(layout.values, taken)
    if len(forbidden := np.flatnonzero(~allowed[np.arange(len(taken)), taken])):
        raise InputError(
            f"{log.place(steps[forbidden[0]])}: the action {layout.name_of(taken[forbidden[0]])} "
            f"was taken, but its own action mask forbids it (rows like this: {len(forbidden):,}). "
            f"{_REMEDY}"
        )
    ends_task = log.terminal | np.roll(log.terminal & log.final, -1)
    if len(stuck := steps[~following.any(axis=1) & ~ends_task[steps]]):
        raise InputError(
            f"{log.place(stuck[0])}: the action mask that follows allows nothing, although the "
            f"episode has not terminated. {_REMEDY}"
        )


def _is_moot(log: Log, role: str) -> np.ndarray:
    """Where no action was taken, a blank mask says nothing."""
    return (log.final if role == "action_mask" else log.last) | log.request.to_act_on


def _from_flags(log: Log, actions: Actions, masks: dict[str, list[Series]]) -> list[np.ndarray]:
    found, columns = [], masks["action_mask"]
    for role, group in masks.items():
        rows = np.hstack([series.rows for series in group])
        is_moot = np.isnan(rows) & _is_moot(log, role)[:, None]
        if len(strange := np.flatnonzero(~(np.isin(rows, (0, 1)) | is_moot).all(axis=1))):
            raise InputError(f"{log.place(strange[0])}: an action mask may hold only 0 and 1.")
        found.append(rows != 0)
    if len(columns) > 1 and actions.layout is None:  # As in action_mask_heat, or action_mask_1.
        prefix = re.compile(r"(?i).*?(mask|actions?)[\W_]*(?!.*mask)")
        choices = [prefix.sub("", series.name, count=1).rstrip("]") for series in columns]
        if _declare(actions, choices, log.title, may_grow=False):
            order = np.argsort([_position(actions.layout, choice) for choice in choices])
            return [rows[:, order] for rows in found]
    _count_choices(log, actions, found[0].shape[1])
    return found


def _count_choices(log: Log, actions: Actions, n_choices: int) -> None:
    """Choices that have a flag each are numbered from 0 or from 1."""
    require_few_choices(n_choices, log.title)
    for values in (range(n_choices), range(1, n_choices + 1)):
        is_open = actions.layout is None and actions.values.dtype != object
        if is_open and np.isin(actions.values[~log.final], values).all():
            actions.layout = ActionLayout(values=tuple(values))


def _from_texts(log: Log, actions: Actions, masks: dict[str, list[Series]]) -> list[np.ndarray]:
    """Cells such as "[0, 2]" or "heat|off" list what is allowed, and "101" has a flag for each."""
    cells = {role: distinct(group[0].values) for role, group in masks.items()}
    labels = distinct(actions.values)[0] if actions.values.dtype == object else ()
    spaced = not any(" " in label for label in labels)
    listed = {text: _entries(text, spaced) for texts, _ in cells.values() for text in texts}
    if flags := _as_flags(listed, "mask" in masks["action_mask"][0].name.lower()):
        _count_choices(log, actions, width := max(map(len, flags.values())))
    else:
        _declare(actions, [choice for entries in listed.values() for choice in entries], log.title)
        width = actions.layout.size if actions.layout else 0
    require_memory(16 * len(log) * width, f"{log.title}: its action masks")
    found = []
    for role, (texts, indices) in cells.items():
        table = np.zeros((len(texts), width), bool)
        for row, text in zip(table, texts, strict=True):
            places = flags[text] if flags else [_position(actions.layout, c) for c in listed[text]]
            row[places] = True
        found.append(table[indices] | (masks[role][0].absent & _is_moot(log, role))[:, None])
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
