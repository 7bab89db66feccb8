"""Learning curves over many runs: a panel for each dataset, and a line for each agent."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.plots.panels import panels

Curve = Sequence[Mapping[str, Any]]  # Rows with `step` and `return_mean`.


def draw_study(
    path: Path, curves: Mapping[tuple[str, str], Sequence[Curve]], data_returns: Mapping[str, float]
) -> None:
    """`curves` holds one for each seed, under (dataset, agent)."""
    datasets = list(dict.fromkeys(dataset for dataset, _ in curves))
    agents = sorted({agent for _, agent in curves})
    title = "Mean over seeds, with a band from the lowest seed to the highest"
    with panels(path, len(datasets), columns=2, size=(6.2, 3.8), title=title) as axes:
        for (dataset, agent), seeds in curves.items():
            panel, index = axes[datasets.index(dataset)], agents.index(agent)
            by_step = [{row["step"]: row["return_mean"] for row in curve} for curve in seeds]
            steps = sorted(set.intersection(*map(set, by_step)))
            returns = np.array([[curve[step] for step in steps] for curve in by_step])
            style = {"marker": ".s^"[index // 10 % 3], "color": f"C{index % 10}"}
            panel.plot(steps, returns.mean(axis=0), label=agent, **style)
            panel.fill_between(
                steps, returns.min(axis=0), returns.max(axis=0), color=style["color"], alpha=0.12
            )
        for dataset, panel in zip(datasets, axes, strict=True):
            if dataset in data_returns:
                line = {"color": "black", "linestyle": "--", "linewidth": 1}
                panel.axhline(data_returns[dataset], label="the data", **line)
            panel.set(title=dataset, xlabel="updates", ylabel="return")
            panel.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))
