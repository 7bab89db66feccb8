"""A scripted walker for gymnasium-robotics' U-maze."""

import numpy as np

from tf_offrl.envs.stepping import Act

# The centres of the maze's seven cells, in order along the corridor.
_CORRIDOR = np.array([(-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1)], float)


def waypoint_walker(seed: int) -> Act:
    """Steers from cell to cell towards the goal, with a little noise."""
    rng = np.random.default_rng(seed)

    def cell_of(points: np.ndarray) -> np.ndarray:
        return np.linalg.norm(points[:, None] - _CORRIDOR, axis=-1).argmin(axis=1)

    def act(parts: list[np.ndarray], step: int) -> np.ndarray:
        _, goal, state = parts
        position, velocity = state[:, :2], state[:, 2:]
        here, there = cell_of(position), cell_of(goal)
        target = np.where((here == there)[:, None], goal, _CORRIDOR[here + np.sign(there - here)])
        force = 4 * (target - position) - 1.5 * velocity
        return np.clip(rng.normal(force, 0.2), -1, 1).astype(np.float32)

    return act
