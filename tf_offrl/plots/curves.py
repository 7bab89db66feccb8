"""curves.png: a run's returns and metrics at a glance."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.plots.panels import panels

_MOST_PANELS = 16
Row = dict[str, Any]


def draw_curves(
    path: Path, metrics: Sequence[Row], evaluations: Sequence[Row], data_return: float | None
) -> None:
    seen = {
        name: None for row in metrics for name, value in row.items() if isinstance(value, float)
    }
    names = sorted(seen, key=lambda name: (not name.endswith("loss"), name == "steps_per_second"))
    names = names[: _MOST_PANELS - bool(evaluations)]
    if not names and not evaluations:
        return
    phase_starts = [
        a["step"] for a, b in zip(metrics, metrics[1:], strict=False) if a["phase"] != b["phase"]
    ]
    with panels(path, len(names) + bool(evaluations), quick=True) as axes:
        if evaluations:
            _draw_returns(axes[0], evaluations, data_return)
        for panel, name in zip(axes[bool(evaluations) :], names, strict=True):
            rows = [row for row in metrics if name in row]
            marker = "." if len(rows) < 5 else ""
            panel.plot([row["step"] for row in rows], [row[name] for row in rows], marker=marker)
            panel.set_title(name)
        for panel in axes:
            panel.set_xlabel("updates")
            panel.locator_params(axis="x", nbins=5)
            for step in phase_starts:
                panel.axvline(step, color="grey", linestyle=":", linewidth=1)


def _draw_returns(panel: Any, evaluations: Sequence[Row], data_return: float | None) -> None:
    for policy in dict.fromkeys(row["policy"] for row in evaluations):
        rows = [row for row in evaluations if row["policy"] == policy]
        steps, mean, std = np.array(
            [[r["step"], r["return_mean"], r["return_std"]] for r in rows]
        ).T
        panel.plot(steps, mean, marker=".", label=policy)
        panel.fill_between(steps, mean - std, mean + std, alpha=0.12)
    if data_return is not None:
        panel.axhline(data_return, color="black", linestyle="--", linewidth=1, label="the data")
    panel.set_title("return (mean and std over episodes)")
    panel.legend(fontsize=7)
