"""The fallback action and the largest change a step, from what the user typed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.core.task import Task


def read_max_change(layout: ActionLayout, given: Sequence[Any]) -> np.ndarray | None:
    """A choice may always change, so its entry is its whole range."""
    if not len(given):
        return None
    if layout.discrete or layout.is_choice.all():
        raise InputError("--max_change needs actions that are amounts, and these are choices.")
    is_amount, cells = ~layout.is_choice, np.ones(layout.size, object)
    if len(given) == layout.size:
        given = [cell for cell, counts in zip(given, is_amount, strict=True) if counts]
    if len(given) in (1, is_amount.sum()):
        cells[is_amount] = given
        cells[~is_amount] = np.maximum(np.subtract(layout.high, layout.low), 1)[~is_amount]
    else:
        raise InputError(
            f"--max_change needs one finite number, or one for each of the action's "
            f"{is_amount.sum()} amounts, not {','.join(map(str, given))}."
        )
    amounts = _amounts(layout, cells.tolist(), "--max_change")
    if (np.array(layout.whole or False) & (amounts.ravel() < 1)).any():
        raise InputError("--max_change must be 1 or more for an amount that is kept whole.")
    if not (amounts > 0).all():
        raise InputError("--max_change must be above 0.")
    return amounts


def read_fallback(layout: ActionLayout, given: Sequence[Any]) -> Any:
    """Amounts, or the index of a choice."""
    if not len(given):
        return None
    if layout.discrete:
        names = [layout.name_of(index) for index in range(layout.size)]
        text = ",".join(map(str, given))
        name = f"[{', '.join(map(str.strip, text.split(',')))}]" if layout.switches else text
        if name not in names:
            raise InputError(f"--fallback={text} is not a choice. {suggestion(name, names[:50])}")
        return names.index(name)
    # It may lie outside the logged actions: the safe setting is often one that was never used.
    if layout.texts and len(given) == layout.size:
        given = list(map(_label_index, given, layout.texts))
    elif layout.texts:
        raise InputError(f"--fallback needs a value for each of {list(layout.names)}.")
    amounts = _amounts(layout, given, "--fallback")
    if (layout.nearest(amounts[None]) != amounts).any():
        raise InputError(
            f"--fallback={','.join(map(str, given))} cannot be taken: a choice must be a logged "
            f"value, and a whole amount whole. The actions are {layout.describe()}."
        )
    return amounts


def _label_index(cell: Any, labels: tuple[str, ...]) -> Any:
    if not labels:
        return cell
    if (text := str(cell).strip()) not in labels:
        raise InputError(
            f"--fallback has {text!r}, which is not a choice. {suggestion(text, labels)}"
        )
    return labels.index(text)


def _amounts(layout: ActionLayout, given: Sequence[Any], flag: str) -> np.ndarray:
    try:
        amounts = np.broadcast_to(np.array(given, np.float32), layout.size)
        if np.isfinite(amounts).all():
            return amounts.reshape(layout.shape).copy()
    except ValueError:
        pass
    raise InputError(
        f"{flag} needs one finite number, or one for each of the action's {layout.size}, "
        f"not {','.join(map(str, given))}."
    )


def usual_action(task: Task) -> np.ndarray:
    """The mean of each amount, and the most common value of each choice."""
    layout = task.actions
    mean = np.array(task.action_statistics.mean if task.action_statistics else 0.0)
    action = np.clip(layout.centre + layout.half_width * mean, layout.low, layout.high)
    ends = np.cumsum([0, *map(len, layout.levels)])
    for index in np.flatnonzero(layout.is_choice) if task.action_counts else ():
        counts = task.action_counts[ends[index] : ends[index + 1]]
        action[index] = layout.levels[index][np.argmax(counts)]
    return layout.nearest(action[None]).reshape(layout.shape)
