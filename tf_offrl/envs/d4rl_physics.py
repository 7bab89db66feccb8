"""Gymnasium's v5 robots with the physics under which D4RL was logged.

The arrays in `physics/` make three changes: a capsule's mass and inertia are those of a cylinder
of length L + r, Hopper's floor margin is 0, and Walker2d's feet have frictions 0.9 and 1.9.
"""

import json
from pathlib import Path
from typing import Any

import mujoco
from gymnasium.envs.mujoco.half_cheetah_v5 import HalfCheetahEnv
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv
from gymnasium.envs.mujoco.walker2d_v5 import Walker2dEnv


def _restore_physics(env: Any, robot: str) -> None:
    stored = json.loads((Path(__file__).parent / "physics" / f"{robot}.json").read_text())
    for name, values in stored.items():
        getattr(env.model, name)[:] = values
    mujoco.mj_setConst(env.model, env.data)


class D4RLHopper(HopperEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _restore_physics(self, "hopper")


class D4RLHalfCheetah(HalfCheetahEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _restore_physics(self, "halfcheetah")


class D4RLWalker2d(Walker2dEnv):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        _restore_physics(self, "walker2d")
