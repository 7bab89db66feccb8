"""What a program needs to know to call an export, as it goes into policy.json."""

import dataclasses
from typing import Any

from tf_offrl.export.guards import MARGIN, Guarded
from tf_offrl.export.signatures import Inputs


def describe(guarded: Guarded, inputs: Inputs) -> dict[str, Any]:
    task, table, ranges = guarded.task, guarded.task.observations.table, guarded.ranges
    encoding = table and {k: v for k, v in dataclasses.asdict(table).items() if k != "others"}
    return {
        "policy": guarded.user_policy.label,
        "stateful": guarded.user_policy.stateful,
        "inputs": {name: {"key": part.path, "shape": part.shape} for name, part in inputs.items()},
        "observation_columns": task.observations.names,
        "encoding": encoding,
        "ranges": ranges and {"low": ranges[0], "high": ranges[1], "margin": MARGIN},
        "goal_columns": task.goal_columns,
        "action": _action(guarded),
        "outputs": guarded.outputs,
        "limits": [
            {
                "limit": limit.label,
                "kind": limit.kind,
                "formula": limit.formula,
                "bound": limit.bound if limit.kind == "mean" else None,
                "per_step": limit.per_step,
                "checked": limit in guarded.checked_limits,
            }
            for limit in task.limits
        ],
    }


def _action(guarded: Guarded) -> dict[str, Any]:
    layout, max_change = guarded.task.actions, guarded.max_change
    described = {
        "shape": layout.shape,
        "columns": layout.names,
        "labels": layout.labels,
        "fallback": guarded.fallback.tolist(),
        "parts": [{"key": part.path, "shape": part.shape} for part in layout.parts],
    }
    if layout.discrete:  # A mask has a flag for each of `values`.
        return described | {"values": layout.choices.tolist(), "switches": layout.switches}
    limit = None if max_change is None else max_change.tolist()
    mixed = {"levels": layout.levels, "texts": layout.texts, "whole": layout.whole}
    return described | {"low": layout.low, "high": layout.high, "max_change": limit} | mixed
