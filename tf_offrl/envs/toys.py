"""Two small tasks: one whose log has two modes, and one that needs memory."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from tf_offrl.envs.stepping import Act


class Slalom(gymnasium.Env):
    """A road with an obstacle at every step, which can be passed on either side.

    The observation is the obstacle's centre. The action is a place across the road and a speed,
    which is the reward. Hitting the obstacle, or straying far from it, ends the episode.
    """

    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Box(np.array([-1, 0], "f4"), np.ones(2, "f4"))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        return self._next_obstacle(), {}

    def step(self, action: np.ndarray) -> Any:
        crashed = not 0.2 < abs(action[0] - self._centre[0]) < 0.8
        return self._next_obstacle(), 0.0 if crashed else float(action[1]), crashed, False, {}

    def _next_obstacle(self) -> np.ndarray:
        self._centre = self.np_random.uniform(-0.15, 0.15, 1).astype(np.float32)
        return self._centre


def undecided_driver(seed: int) -> Act:
    """Passes left or right by the toss of a coin, at any speed, and never crashes."""
    rng = np.random.default_rng(seed)

    def act(parts: list[np.ndarray], step: int) -> np.ndarray:
        n = len(parts[0])
        place = parts[0][:, 0] + rng.choice([-1, 1], n) * rng.uniform(0.4, 0.6, n)
        return np.column_stack([place, rng.random(n)]).astype(np.float32)

    return act


class Recall(gymnasium.Env):
    """A sign shows left or right at the first step only. Turning that way at the tenth pays 1.

    The observation is the sign, as -1, 1 or 0, and whether it is time to turn.
    """

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)
    n_steps = 10

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self._side, self._step = int(self.np_random.integers(2)), 0
        return np.array([2 * self._side - 1, 0], np.float32), {}

    def step(self, action: Any) -> Any:
        self._step += 1
        ended = self._step == self.n_steps
        right = ended and bool(action == self._side)
        observation = np.array([0, self._step == self.n_steps - 1], np.float32)
        return observation, float(right), ended, False, {"success": right}


def guesser(seed: int) -> Act:
    rng = np.random.default_rng(seed)
    return lambda parts, step: rng.integers(2, size=len(parts[0]))
