"""Pictures of many runs, in which an agent always has the same line."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.evaluation.aggregates import Profile
from tf_offrl.plots.panels import panels

Curve = Sequence[Mapping[str, Any]]  # Rows with `step` and `return_mean`.


def draw_curves(
    path: Path,
    curves: Mapping[tuple[str, str], Sequence[Curve]],
    data_returns: Mapping[str, float | None],
    agents: Sequence[str],
) -> None:
    """A panel for each dataset. `curves` holds one for each seed, under (dataset, agent)."""
    datasets = list(dict.fromkeys(dataset for dataset, _ in curves))
    title = "Mean over seeds, with a band from the lowest seed to the highest"
    with panels(path, len(datasets), columns=2, size=(6.2, 3.8), title=title) as axes:
        for (dataset, agent), seeds in curves.items():
            panel, style = axes[datasets.index(dataset)], _style(agents.index(agent))
            by_step = [{row["step"]: row["return_mean"] for row in curve} for curve in seeds]
            steps = sorted(set.intersection(*map(set, by_step)))
            returns = np.array([[curve[step] for step in steps] for curve in by_step])
            panel.plot(steps, returns.mean(axis=0), label=agent, **style)
            panel.fill_between(
                steps, returns.min(axis=0), returns.max(axis=0), color=style["color"], alpha=0.12
            )
            if steps:  # A band has no width if there is only one evaluation.
                ends = returns[:, -1].min(), returns[:, -1].max()
                panel.vlines(steps[-1], *ends, color=style["color"], alpha=0.6, linewidth=1)
        for dataset, panel in zip(datasets, axes, strict=True):
            if data_returns[dataset] is not None:
                line = {"color": "black", "linestyle": "--", "linewidth": 1}
                panel.axhline(data_returns[dataset], label="the data", **line)
            panel.set(title=dataset, xlabel="updates", ylabel="return")
            panel.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))


def draw_profiles(
    path: Path,
    thresholds: np.ndarray,
    profiles: Mapping[str, Profile],
    n_datasets: int,
    agents: Sequence[str],
) -> None:
    title = f"Performance profiles over {n_datasets} dataset{'s' if n_datasets > 1 else ''}"
    if any(profile.band is not None for profile in profiles.values()):
        title += ", with pointwise 95% bands where there are enough runs"
    with panels(path, 1, size=(8.5, 4.4), title=title) as (panel,):
        for agent, (shares, band) in profiles.items():
            style = _style(agents.index(agent)) | {"marker": ""}
            panel.step(thresholds, shares, where="post", label=agent, **style)
            if band is not None:
                shade = {"color": style["color"], "alpha": 0.1, "linewidth": 0}
                panel.fill_between(thresholds, *band, step="post", **shade)
        panel.set(xlabel="normalised score", ylabel="share of runs above it", ylim=(-0.02, 1.02))
        panel.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))


def _style(index: int) -> dict[str, str]:
    marker, line = ((".", "-"), ("s", "-."), ("^", ":"))[index // 10 % 3]
    return {"color": f"C{index % 10}", "marker": marker, "linestyle": line}
