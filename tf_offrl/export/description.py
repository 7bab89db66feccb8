"""What a program needs to know to call an export, as it goes into policy.json.

- `inputs`: each input's shape, and its `key` in a Dict or Tuple.
- `outputs`: the names of the action and the flags.
- `observation_columns`: a name for each number of a table's observation, such as mode=night.
- `encoding`: the table's `features`, each with its `name`, `shape` and `categories`, and its
  `missing` values.
- `ranges`: the `low` and `high` of each number in training, except pixels, and the `margin` that
  the flag in_range adds.
- `action`: its `columns`, `shape`, `fallback`, `labels`, and the `parts` of a Tuple or Dict.
  Amounts have `low`, `high` and `max_change`, and if the action is mixed, each column's `levels`,
  their `texts`, and whether it is `whole`. Choices have their `values`, in a mask's order, and any
  `switches`.
- `limits`: for each, its `limit` in words, `kind`, `formula`, `bound`, whether that is `per_step`,
  and whether the model has it `checked`.
- `stateful`: whether the policy carries state.
- `goal_columns`: which numbers of an observation form the goal.

The export workflow adds these:

- `agent`, `step`, `format`: with `policy`, where the export came from.
- `verdict`: what improve or a trial said of this policy, or null if it was never judged.
- `diverged`: whether its Q values had left the range that the rewards allow.
- `largest_difference`: from the checkpoint's actions, in the user's units.
- `files`: the hash of each file.
- `serving`: for ONNX, what else serve.py needs, such as the "never" limits as conditions, and any
  `trim` from a trial.
"""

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
