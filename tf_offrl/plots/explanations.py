"""Pictures of why a policy acts as it does."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.plots.panels import panels


@dataclasses.dataclass(frozen=True)
class Journey:
    """Positions in the plane: rows for the plan and for the path, and one for the goal."""

    plan: np.ndarray
    path: np.ndarray
    goal: np.ndarray


@dataclasses.dataclass(frozen=True)
class Walls:
    cells: Sequence[Sequence[bool]]
    half_width: float
    half_height: float


def draw_sweep(
    path: Path,
    points: Sequence[tuple[float, float, float]],
    default: tuple[float, float] | None,
    parameter: str,
    title: str,
) -> None:
    """Each point is a value of `parameter`, with the return's mean and standard deviation."""
    values, means, spreads = np.array(sorted(points)).T
    with panels(path, 1, size=(5.5, 3.6)) as (panel,):
        panel.errorbar(values, means, spreads, marker="o", capsize=3)
        if default:
            panel.scatter(
                *default, s=160, facecolor="none", edgecolor="C1", label="the default policy"
            )
            panel.legend()
        panel.set(xlabel=parameter, ylabel="return (mean and std over episodes)", title=title)


def draw_distributions(
    path: Path, actions: Sequence[Any], quantiles: np.ndarray, masses: np.ndarray, means: np.ndarray
) -> None:
    edges = np.append(0, np.cumsum(masses))
    with panels(path, 1, size=(6, 3.8)) as (panel,):
        for name, values, mean in zip(actions, quantiles, means, strict=True):
            label = f"action {name}, mean {mean:.3g}"
            panel.stairs(values, edges, baseline=None, linewidth=1.5, label=label)
        panel.set(xlabel="quantile fraction", ylabel="discounted return")
        panel.set_title("The learned return distribution at an episode's first step")
        panel.legend()


def draw_journeys(path: Path, journeys: Sequence[Journey], walls: Walls | None, title: str) -> None:
    with panels(path, len(journeys), size=(3.1, 3.5), title=title) as axes:
        for panel, journey in zip(axes, journeys, strict=True):
            if walls is not None:
                x, y = walls.half_width, walls.half_height
                panel.imshow(walls.cells, cmap="Greys", vmax=3, extent=(-x, x, -y, y))
            panel.scatter(*journey.plan.T, s=9, color="C0", alpha=0.5, linewidth=0, label="plan")
            panel.plot(*journey.path.T, color="C1", label="path taken")
            panel.scatter(*journey.path[0], color="black", zorder=3, label="start")
            panel.scatter(*journey.goal, marker="*", s=160, color="C2", zorder=3, label="goal")
            panel.set(aspect="equal", xticks=[], yticks=[])
        axes[0].figure.legend(
            *axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4
        )
