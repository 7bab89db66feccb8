"""Gathering what a picture of a policy needs. Each is drawn when the policy offers its inputs."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Episode, episode_seed, play
from tf_offrl.evaluation.numpy_policy import CompiledPolicy
from tf_offrl.plots import explanations as plots
from tf_offrl.runs.directory import Row

_N_TRIED, _N_SHOWN = 12, 3


def explain_sweep(path: Path, rows: Sequence[Row], user_policies: Sequence[UserPolicy]) -> bool:
    """Return against the one parameter in which the evaluated policies differ."""
    name, count = collections.Counter(
        user_policy.graph for user_policy in user_policies
    ).most_common(1)[0]
    swept = [
        (a.parameters, row) for a, row in zip(user_policies, rows, strict=True) if a.graph == name
    ]
    if count < 2 or len(swept[0][0]) != 1:
        return False
    (parameter,) = swept[0][0]
    points = [(given[parameter], row["return_mean"], row["return_std"]) for given, row in swept]
    default = points[0][:2] if user_policies[0].graph == name else None
    plots.draw_sweep(path, points, default, parameter, f"{name} at step {rows[0]['step']:,}")
    return True


def explain_policy(path: Path, user_policy: UserPolicy, recipe: EnvRecipe, seed: int) -> bool:
    """A goal-directed plan against the path really taken, or the return's distribution."""
    layout = user_policy.task.observations
    has_goal = layout.columns("desired_goal") is not None
    if user_policy.policy.explain is None or not (has_goal or user_policy.task.actions.discrete):
        return False
    policy, found = CompiledPolicy(user_policy, jit_compile=False), {}
    seeds = [
        episode_seed(seed, "evaluation", index) for index in range(_N_TRIED if has_goal else 1)
    ]
    envs, acting = [recipe.make() for _ in seeds], policy.start(seeds[0])

    def act(parts: list[np.ndarray], step: int) -> np.ndarray:
        if step == 0:
            found.update(policy.explain(parts, policy.initial_state(len(envs)), (seeds[0], 0)))
        return acting(parts, step)

    episodes = play(envs, seeds, layout, act, record=True, task=user_policy.task)
    maze = getattr(envs[0].unwrapped, "maze", None)
    for env in envs:
        env.close()
    if "quantiles" in found:
        actions = user_policy.task.actions
        first = (found[name][0] for name in ("quantiles", "masses", "q"))
        plots.draw_distributions(path, actions.labels or actions.values, *first)
    elif "plan" in found and "plan_actions" not in found:  # A plan of places, to steer along.
        _explain_plans(path, user_policy, found["plan"], episodes, maze)
    else:
        return False
    return True


def _explain_plans(
    path: Path, user_policy: UserPolicy, plans: np.ndarray, episodes: list[Episode], maze: Any
) -> None:
    layout = user_policy.task.observations
    flat = [
        layout.flatten([np.stack(p) for p in zip(*e.observations, strict=True)]) for e in episodes
    ]
    paths = [rows[:, layout.columns("observation")] for rows in flat]
    goals = [rows[0, layout.columns("desired_goal")] for rows in flat]
    # Chosen by distance alone, whether or not they succeeded.
    farthest = np.argsort(
        [
            -np.linalg.norm(goal - path[0, : len(goal)])
            for goal, path in zip(goals, paths, strict=True)
        ]
    )
    title = f"The {_N_SHOWN} most distant goals of the first {len(episodes)} episodes"
    journeys = [
        plots.Journey(plans[index, :, :2], paths[index][:, :2], goals[index][:2])
        for index in farthest[:_N_SHOWN]
    ]
    walls = None
    if maze is not None:
        cells = [[cell == 1 for cell in row] for row in maze.maze_map]
        walls = plots.Walls(cells, maze.x_map_center, maze.y_map_center)
    plots.draw_journeys(path, journeys, walls, title)
