"""A policy beside a log: its actions over time, where they differ, and which inputs drifted."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.core.layouts import ActionLayout
from tf_offrl.evaluation.differences import Differences
from tf_offrl.evaluation.drift import Drift
from tf_offrl.plots.differences import draw_dependence
from tf_offrl.plots.panels import histogram, panels

_MOST_ACTIONS, _MOST_INPUTS, _MOST_BARS, _MOST_STEPS, _STRETCHES = 2, 3, 12, 500, 50


def draw_shadow(
    path: Path,
    layout: ActionLayout,
    actions: tuple[np.ndarray, np.ndarray],
    changed: np.ndarray,
    found: Differences | None,
    drifts: Sequence[Drift],
    numbers: np.ndarray,
    ranges: tuple[Sequence[float], Sequence[float]] | None,
) -> None:
    """`actions` holds the logged and the chosen ones, in the agent's units."""
    if found is None:
        with panels(path, 1, size=(6, 2.8), title="No row could be compared with the log") as axes:
            _shifts(axes[0], drifts[:_MOST_BARS])
        return
    n_traces = 1 if layout.discrete else min(_MOST_ACTIONS, layout.size)
    inputs, shown = found.inputs[:_MOST_INPUTS], drifts[: _MOST_INPUTS - 1]
    n_panels = n_traces + 1 + len(inputs) + bool(drifts) + len(shown)
    title = f"The policy differs from the log in {changed.mean():.0%} of {len(changed):,} rows"
    with panels(path, n_panels, columns=3, size=(4.2, 2.8), title=title) as axes:
        free = iter(axes)
        if layout.discrete:
            _shares(next(free), found)
        else:
            for index in np.argsort(-abs(np.subtract(*actions)).mean(axis=0))[:n_traces]:
                _trace(next(free), layout, actions, index)
        axes[0].legend()
        _changes(next(free), changed)
        for each in inputs:
            draw_dependence(panel := next(free), found, each, 0)
            panel.set_title(f"accounts for {each.explained:.0%} of the differences")
        if drifts and ranges:
            _shifts(next(free), drifts[:_MOST_BARS])
            for one in shown:
                low, high = (side[one.position] for side in ranges)
                _against_training(next(free), one, numbers[:, one.position], low, high)


def _trace(panel: Any, layout: ActionLayout, actions: Sequence[np.ndarray], index: int) -> None:
    for rows, label, colour in zip(actions, ("logged", "the policy"), ("grey", "C0"), strict=True):
        values = layout.centre[index] + layout.half_width[index] * rows[:_MOST_STEPS, index]
        panel.plot(values, color=colour, label=label, linewidth=1, drawstyle="steps-post")
    name = layout.names[index] if layout.names else f"action[{index}]"
    panel.set(title=f"{name[:40]}, in the first rows", xlabel="row")


def _shares(panel: Any, found: Differences) -> None:
    places = np.arange(len(found.actions))
    panel.barh(places - 0.2, 100 * found.logged, 0.4, color="grey", label="logged")
    panel.barh(places + 0.2, 100 * found.chosen, 0.4, color="C0", label="the policy")
    panel.set_yticks(places, [name[:24] for name in found.actions])
    panel.set(title="the choices that moved most", xlabel="% of rows")
    panel.invert_yaxis()


def _changes(panel: Any, changed: np.ndarray) -> None:
    edges = np.unique(np.linspace(0, len(changed), _STRETCHES + 1).astype(int))
    counts = np.add.reduceat(changed, edges[:-1], dtype=int)
    panel.stairs(100 * counts / np.diff(edges), edges, fill=True)
    panel.set(title="rows that differ, through the log", xlabel="row", ylabel="%", ylim=(0, 100))


def _shifts(panel: Any, drifts: Sequence[Drift]) -> None:
    colours = ["C3" if each.drifted else "grey" for each in drifts]
    panel.barh(range(len(drifts)), [each.shift for each in drifts], color=colours)
    panel.set_yticks(range(len(drifts)), [each.name[:24] for each in drifts])
    reach = 1.1 * max([1, *(abs(each.shift) for each in drifts)])
    panel.set(title="inputs, red if drifted", xlabel="move of the mean, in standard deviations")
    panel.set_xlim(-reach, reach)
    panel.locator_params(axis="x", nbins=5)
    panel.invert_yaxis()


def _against_training(panel: Any, one: Drift, values: np.ndarray, low: float, high: float) -> None:
    panel.axvspan(low, high, color="C2", alpha=0.15, label="training's range")
    panel.axvline(one.trained_mean, color="C2", label="training's mean")
    histogram(panel, values)
    panel.set_title(f"{one.name[:30]}: {one.outside:.0%} out of range")
    panel.legend()
