"""What serve.py needs to know of an ONNX export, beyond the rest of its description."""

import ast
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import formulas
from tf_offrl.core.features import loose
from tf_offrl.core.limits import Outcome
from tf_offrl.export.guards import Guarded
from tf_offrl.export.portable import Packing
from tf_offrl.export.signatures import Inputs

# Each operator by its name in NumPy.
_OPERATORS: dict[Any, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.USub: "negative",
    ast.UAdd: "positive",
    **dict.fromkeys((ast.And, ast.BitAnd), "logical_and"),
    **dict.fromkeys((ast.Or, ast.BitOr), "logical_or"),
    **dict.fromkeys((ast.Not, ast.Invert), "logical_not"),
}
_FUNCTIONS = {name: name for name in f"{formulas.UNARY} clip where minimum maximum".split()}
_FUNCTIONS |= {"min": "minimum", "max": "maximum"}


def describe(
    guarded: Guarded,
    inputs: Inputs,
    mask_columns: Sequence[str],
    trim: Sequence[float],
    *,
    has_fallback: bool,
) -> dict[str, Any]:
    task, table = guarded.task, guarded.task.observations.table
    parts = task.observations.parts
    observed = [f.name for f in table.features] if table else [_first_key(p.path) for p in parts]
    acted = task.actions.names or ("action",)
    never = [limit for limit in task.limits if limit.kind == "never"]
    known = {loose(name): name for name in (*observed, *acted)}
    known = {"obs": "observation", "observations": "observation", "actions": "action"} | known
    named = [known.get(loose(name), name) for limit in never for name, _ in limit.references()]
    extras = [part.name for part in guarded.inputs[len(parts) :]]
    reads = [*observed, *extras, *mask_columns, *(name for name in named if name not in acted)]
    return {
        "reads": list(dict.fromkeys(reads)),
        "roles": {
            name: "observation" if index < len(parts) else part.name
            for index, (name, part) in enumerate(inputs.items())
        },
        "mask_columns": _in_order_of_choices(guarded, mask_columns),
        "never": [_condition(limit, known) for limit in never],
        "action_in_state": _action_in_state(guarded),
        "has_fallback": has_fallback,
        "trim": list(trim),
    }


def _first_key(path: Sequence[Any]) -> str:
    return str(path[0]) if path else "observation"


def _in_order_of_choices(guarded: Guarded, columns: Sequence[str]) -> list[str]:
    """A column such as action_mask_heat is that choice's flag, wherever it stands."""
    layout = guarded.task.actions
    if len(columns) < 2:
        return list(columns)
    choices = [loose(layout.name_of(index)) for index in range(layout.size)]
    found = [[name for name in columns if loose(name).endswith(choice)] for choice in choices]
    ordered = [min(names, key=len) for names in found if names]
    return ordered if sorted(ordered) == sorted(columns) else list(columns)


def _condition(limit: Outcome, known: dict[str, str]) -> dict[str, Any]:
    """As nested lists, so that serve.py can check any action and needs no parser."""

    def node(name: str, *arguments: Any) -> list[Any]:
        return [name, *arguments]

    arithmetic = formulas.Arithmetic(
        {kind: functools.partial(node, name) for kind, name in _OPERATORS.items()},
        {key: functools.partial(node, name) for key, name in _FUNCTIONS.items()},
        functools.partial(node, "entry"),
    )

    def column(name: str, offset: int) -> list[Any]:
        return node(
            "column", name if name in known.values() else known.get(loose(name), name), offset
        )

    return {
        "limit": limit.label,
        "condition": formulas.compute(
            limit.formula, column, arithmetic, limit.setting, as_margin=False
        ),
        "looks_ahead": any(offset > 0 for _, offset in limit.references()),
    }


def _action_in_state(guarded: Guarded) -> dict[str, Any] | None:
    """Where the state holds the last action, as `scale` times its numbers plus `shift`."""
    packing, layout = Packing(guarded), guarded.task.actions
    if not packing.size:
        return None
    if layout.discrete:
        probes, ends = np.array(layout.values, np.int32)[[0, -1]], np.zeros((2, layout.size))
        ends[[0, 1], [0, -1]] = 1
    else:
        probes = ends = np.array([layout.low, layout.high], np.float32)
    told = packing.pack(guarded.after_action(guarded.initial_state(2), tf.constant(probes))).numpy()
    moved = np.flatnonzero(told[0] != told[1])
    varying = np.flatnonzero(ends[0] != ends[1])
    if len(moved) != len(varying) or len(set(moved - varying)) != 1:
        return None
    slots = moved[0] - varying[0] + np.arange(layout.size)
    scale = np.ones(layout.size) if layout.discrete else 1 / layout.half_width
    shift = told[0, slots] - scale * ends[0]
    return {"slots": slots.tolist(), "scale": scale.tolist(), "shift": shift.tolist()}
