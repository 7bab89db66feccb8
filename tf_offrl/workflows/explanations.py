"""Pictures of why a policy acts as it does. Each is drawn when the policy offers its inputs."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Episode, episode_seed, play
from tf_offrl.evaluation.numpy_policy import CompiledPolicy
from tf_offrl.plots.panels import panels
from tf_offrl.runs.directory import Row

_N_TRIED, _N_SHOWN = 12, 3


def draw_sweep(path: Path, rows: Sequence[Row], user_policies: Sequence[UserPolicy]) -> bool:
    """Return against the one parameter in which the evaluated policies differ."""
    name, count = collections.Counter(
        user_policy.name for user_policy in user_policies
    ).most_common(1)[0]
    swept = [
        (a.parameters, row) for a, row in zip(user_policies, rows, strict=True) if a.name == name
    ]
    if count < 2 or len(swept[0][0]) != 1:
        return False
    (parameter,) = swept[0][0]
    points = sorted(
        (given[parameter], row["return_mean"], row["return_std"]) for given, row in swept
    )
    values, means, spreads = np.array(points).T
    with panels(path, 1, size=(5.5, 3.6)) as (panel,):
        panel.errorbar(values, means, spreads, marker="o", capsize=3)
        if user_policies[0].name == name:
            default = user_policies[0].parameters[parameter], rows[0]["return_mean"]
            panel.scatter(
                *default, s=160, facecolor="none", edgecolor="C1", label="the default policy"
            )
            panel.legend()
        panel.set(xlabel=parameter, ylabel="return (mean and std over episodes)")
        panel.set_title(f"{name} at step {rows[0]['step']:,}")
    return True


def draw_explanation(path: Path, user_policy: UserPolicy, recipe: EnvRecipe, seed: int) -> bool:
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

    episodes = play(envs, seeds, layout, act, record=True)
    maze = getattr(envs[0].unwrapped, "maze", None)
    for env in envs:
        env.close()
    if "quantiles" in found:
        _draw_distributions(path, user_policy, {name: value[0] for name, value in found.items()})
    elif "plan" in found and user_policy.name == "waypoint":
        _draw_plans(path, user_policy, found["plan"], episodes, maze)
    else:
        return False
    return True


def _draw_distributions(path: Path, user_policy: UserPolicy, found: dict[str, np.ndarray]) -> None:
    layout, edges = user_policy.task.actions, np.append(0, np.cumsum(found["masses"]))
    with panels(path, 1, size=(6, 3.8)) as (panel,):
        for name, values, q in zip(
            layout.labels or layout.values, found["quantiles"], found["q"], strict=True
        ):
            panel.stairs(
                values, edges, baseline=None, linewidth=1.5, label=f"action {name}, mean {q:.3g}"
            )
        panel.set(xlabel="quantile fraction", ylabel="discounted return")
        panel.set_title("The learned return distribution at an episode's first step")
        panel.legend()


def _draw_plans(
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
    with panels(path, _N_SHOWN, size=(3.1, 3.5), title=title) as axes:
        for panel, index in zip(axes, farthest, strict=False):
            if maze is not None:
                half_width, half_height = maze.x_map_center, maze.y_map_center
                walls = [[cell == 1 for cell in row] for row in maze.maze_map]
                panel.imshow(
                    walls,
                    cmap="Greys",
                    vmax=3,
                    extent=(-half_width, half_width, -half_height, half_height),
                )
            panel.scatter(
                *plans[index, :, :2].T, s=9, color="C0", alpha=0.5, linewidth=0, label="plan"
            )
            panel.plot(*paths[index][:, :2].T, color="C1", label="path taken")
            panel.scatter(*paths[index][0, :2], color="black", zorder=3, label="start")
            panel.scatter(*goals[index][:2], marker="*", s=160, color="C2", zorder=3, label="goal")
            panel.set(aspect="equal", xticks=[], yticks=[])
        axes[0].figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4
        )
