"""OGBench's point mazes (arXiv 2410.20092), and logs made as its own were."""

import contextlib
import dataclasses
import functools
import importlib
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from tf_offrl.base import console
from tf_offrl.data.dataset import Dataset
from tf_offrl.envs import registration
from tf_offrl.envs.recipes import EnvRecipe

DATASETS = tuple(
    f"pointmaze-{maze}-{kind}"
    for maze in registration.OGBENCH_MAZES
    for kind in ("navigate", "stitch")
)
_NOISE = 0.5
_STITCH_MOVES = 4


class PointMaze(gymnasium.Env):
    """Each reset draws one of the maze's five tasks, and gives its goal in `info`.

    OGBench draws from NumPy's global generator. Here the seed of `reset` decides everything.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, maze: str, render_mode: str | None = None, **options: Any) -> None:
        importlib.import_module("ogbench")
        self.maze_env: Any = gymnasium.make(f"pointmaze-{maze}-v0", **options).unwrapped
        self.observation_space = self.maze_env.observation_space
        self.action_space, self.render_mode = self.maze_env.action_space, render_mode

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        with self.own_noise():
            return self.maze_env.reset(seed=seed, options=options)

    def step(self, action: np.ndarray) -> Any:
        with self.own_noise():
            return self.maze_env.step(action)

    def render(self) -> Any:
        return self.maze_env.render()

    def close(self) -> None:
        self.maze_env.close()

    @contextlib.contextmanager
    def own_noise(self) -> Iterator[None]:
        before = np.random.get_bit_generator()
        np.random.set_bit_generator(self.np_random.bit_generator)
        try:
            yield
        finally:
            np.random.set_bit_generator(before)


def regenerate(name: str, n_steps: int, seed: int) -> Dataset:
    """A noisy oracle walks from goal to goal (navigate), or to one goal nearby (stitch)."""
    _, maze, kind = name.split("-")
    recipe = EnvRecipe.named(registration.ogbench_id(maze))
    length = 200 if kind == "stitch" else 2000 if maze == "giant" else 1000
    rows = np.zeros((n_steps, 3, 2), np.float32)  # Observations, actions and what followed.
    with (
        PointMaze(maze, terminate_at_goal=False) as env,
        console.Progress("recording", n_steps, "steps") as progress,
    ):
        env.reset(seed=seed)
        walker = _Walker(env.maze_env, env.np_random, stitches=kind == "stitch")
        with env.own_noise():
            for start in range(0, n_steps, length):
                walker.fill(rows[start : start + length])
                progress.update(min(length, n_steps - start))
    dataset = Dataset.from_arrays(
        rows[:, 0],
        rows[:, 1],
        timeouts=np.arange(n_steps) % length == length - 1,
        next_observations=rows[:, 2],
        observation_space=env.observation_space,
        action_space=env.action_space,
    )
    return dataclasses.replace(dataset, env_spec=recipe.spec)


class _Walker:
    def __init__(self, maze: Any, rng: np.random.Generator, *, stitches: bool) -> None:
        self._maze, self._rng, self._stitches = maze, rng, stitches
        walls = maze.maze_map == 1
        self._free = np.argwhere(~walls)
        i, j = self._free.T
        up, down, left, right = walls[i - 1, j], walls[i + 1, j], walls[i, j - 1], walls[i, j + 1]
        is_corridor = (up == down) & (left == right) & (up != left)
        self._junctions = self._free[~is_corridor]
        # The oracle searches the whole maze, and its answer depends on the two cells alone.
        self._oracle = functools.cache(
            lambda *cells: maze.get_oracle_subgoal(*map(maze.ij_to_xy, cells))
        )

    def fill(self, rows: np.ndarray) -> None:
        """Plays one episode."""
        maze, start = self._maze, self._pick(self._free)
        goals = self._junctions
        if self._stitches:
            goals = np.argwhere(self._oracle(start, start)[1] == _STITCH_MOVES)
        goal = self._pick(goals) if len(goals) else start
        place, _ = maze.reset(options={"task_info": {"init_ij": start, "goal_ij": goal}})
        for row, noise in zip(rows, self._rng.normal(0, _NOISE, (len(rows), 2)), strict=True):
            heading = self._oracle(maze.xy_to_ij(place), goal)[0] - place
            row[:2] = place, (heading / (np.hypot(*heading) + 1e-6) + noise).clip(-1, 1)
            place, *_, info = maze.step(row[1])
            row[2] = place
            if info["success"] and not self._stitches:
                maze.set_goal(goal := self._pick(goals))

    def _pick(self, cells: np.ndarray) -> tuple[int, ...]:
        return tuple(self._rng.choice(cells).tolist())
