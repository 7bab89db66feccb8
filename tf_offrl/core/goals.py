"""Goals as users give them: which columns form one, and its values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.task import Task


def choose_columns(
    layout: ObservationLayout, wanted: Sequence[str | int], setting: str
) -> tuple[int, ...]:
    """From positions, a table's names or a Dict's keys. None means `achieved_goal`, or all."""
    every = range(layout.size)
    known: dict[Any, Sequence[int]] = {name: [index] for index, name in enumerate(layout.names)}
    known |= {p.name: every[at] for p in layout.parts if (at := layout.columns(p.name))}
    desired = every[layout.columns("desired_goal") or slice(0)]
    columns = [] if wanted else list(known.get("achieved_goal", every))
    for entry in wanted:
        if type(entry) is int and entry in every:
            columns.append(entry)
        elif isinstance(entry, str) and entry in known:
            columns += known[entry]
        else:
            hint = f" {suggestion(str(entry), known)}" if known else ""
            raise InputError(
                f"{setting} holds {entry!r}, which is neither a name in the observation nor a "
                f"position from 0 to {layout.size - 1}.{hint}"
            )
    if desired and (len(columns) != len(desired) or set(columns) & set(desired)):
        raise InputError(
            f"The observation has a desired_goal of {len(desired)} numbers, so {setting} must "
            "name as many other columns, which hold what has been reached."
        )
    return tuple(columns)


def goal_rows(task: Task, goal: Any, n: int) -> np.ndarray:
    """One goal or n, as [n, size]. Each is the goal's columns, or a whole observation."""
    layout, columns = task.observations, list(task.goal_columns)
    names = [layout.names[index] for index in columns if layout.names]
    try:
        if names and hasattr(goal, "keys"):
            goal = np.stack([goal[name] for name in names], axis=-1)
        if isinstance(goal, Mapping) or (np.shape(goal) or (1,))[-1] != len(columns):
            parts = [np.reshape(part.pick(goal), (-1, *part.shape)) for part in layout.parts]
            goal = layout.flatten(parts)[:, columns]
        rows = np.broadcast_to(np.asarray(goal, np.float32), (n, len(columns)))
        if np.isfinite(rows).all():
            return rows.copy()
    except (KeyError, IndexError, TypeError, ValueError):
        pass
    raise InputError(
        f"The policy needs a goal: {len(columns)} finite numbers, for the columns "
        f"{names or columns}, or a whole observation."
    )
