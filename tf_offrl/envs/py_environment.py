"""A TF-Agents `PyEnvironment`, seen as a gymnasium environment."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.trajectories import action_space_of


class FromPyEnvironment(gymnasium.Env):
    """It ignores seeds, which that interface lacks, and leaves closing to the owner."""

    def __init__(self, environment: Any) -> None:
        if environment.batched:
            raise InputError("Evaluation needs an unbatched PyEnvironment.")
        self._environment, self._action_spec = environment, environment.action_spec()
        self.observation_space = _space_of(environment.observation_spec())
        self.action_space = action_space_of(self._action_spec) or _space_of(self._action_spec)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        return self._environment.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        spec = self._action_spec
        moment = self._environment.step(np.reshape(action, spec.shape).astype(spec.dtype))
        terminated = bool(moment.is_last() and moment.discount == 0)
        return moment.observation, float(moment.reward), terminated, bool(moment.is_last()), {}


def _space_of(spec: Any) -> spaces.Space:
    if isinstance(spec, Mapping):
        return spaces.Dict({key: _space_of(child) for key, child in spec.items()})
    if isinstance(spec, tuple | list):
        return spaces.Tuple([_space_of(child) for child in spec])
    if spec.dtype == np.uint8:
        return spaces.Box(0, 255, spec.shape or (1,), np.uint8)
    return spaces.Box(-np.inf, np.inf, spec.shape or (1,), np.float32)
