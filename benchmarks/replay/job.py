"""What passes from the machine that has TensorFlow to the one that has the GPU."""

import dataclasses
import json
from pathlib import Path
from typing import Any, Self

import numpy as np

# StableHLO as `text`, and the names of the variables that it `reads` and `writes`.
Module = dict[str, Any]
_ARRAYS = ("stacked", "shared")


@dataclasses.dataclass
class Job:
    """`stacked` variables have a first axis with an entry for each seed. All read the `shared`."""

    config: dict[str, Any]
    info: dict[str, Any]
    phases: list[dict[str, Any]]
    policies: dict[str, Module]
    stacked: dict[str, np.ndarray]
    shared: dict[str, np.ndarray]

    def save(self, path: Path) -> None:
        fields = dict(vars(self))
        arrays = {f"{kind}:{name}": a for kind in _ARRAYS for name, a in fields.pop(kind).items()}
        np.savez(path, json=np.array(json.dumps(fields).encode()), **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            fields = json.loads(file["json"].item()) | {kind: {} for kind in _ARRAYS}
            for key in set(file) - {"json"}:
                kind, _, name = key.partition(":")
                fields[kind][name] = file[key]
        return cls(**fields)
