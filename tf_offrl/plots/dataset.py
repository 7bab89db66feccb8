"""A picture of a dataset: its distributions, a few episodes, and how much its actions vary."""

from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.data import variation
from tf_offrl.data.dataset import Dataset
from tf_offrl.plots.panels import histogram, panels

_MOST_ACTIONS, _MOST_OBSERVATIONS, _MOST_ROWS, _BINS = 5, 8, 100_000, 40
_EPISODES, _MOST_TRACES, _MOST_STEPS = 3, 3, 1_000

Named = tuple[str, np.ndarray]


def draw_dataset(path: Path, dataset: Dataset) -> None:
    stride = max(1, dataset.n_transitions // _MOST_ROWS)
    rewards = [("reward", dataset.rewards)] if dataset.has_rewards else []
    actions, observations = _actions(dataset), _observations(dataset)
    counted = [("episode return", dataset.returns)] if dataset.has_rewards else []
    counted += [("episode length", dataset.lengths)]
    counted *= dataset.n_episodes > 1
    counted += [(name, values[::stride]) for name, values in (*rewards, *actions, *observations)]
    traces = [(*named, dataset.observation_starts) for named in observations[:_MOST_TRACES]]
    traces += [(*named, dataset.starts) for named in (*actions[:_MOST_TRACES], *rewards)]
    traces *= bool(dataset.lengths.max() > 1)
    varied, is_image = variation.measure(dataset), dataset.observation_layout.is_image
    n_panels = len(counted) + len(traces) + (varied is not None) + is_image
    title = f"{dataset.n_transitions:,} transitions in {dataset.n_episodes:,} episode"
    title += "s" if dataset.n_episodes > 1 else ""
    with panels(path, n_panels, title=title) as axes:
        free = iter(axes)
        for name, values in counted:
            histogram(panel := next(free), values, _BINS)
            panel.set_title(_short(name))
        for index, (name, values, starts) in enumerate(traces):
            _over_time(next(free), name, values, starts, dataset.lengths, with_legend=not index)
        if varied is not None:
            _variation(next(free), varied)
        if is_image:
            frame = dataset.observations[0]
            axes[-1].imshow(frame if frame.shape[-1] == 3 else frame[..., -1], cmap="gray")
            axes[-1].set_title("first frame")
            axes[-1].grid(False)


def _actions(dataset: Dataset) -> list[Named]:
    layout = dataset.action_layout
    if layout.discrete:
        return [(", ".join(layout.names[:3]) or "action", dataset.actions)]
    names = layout.names or [f"action {index}" for index in range(_MOST_ACTIONS)]
    return list(zip(names[:_MOST_ACTIONS], dataset.actions.T, strict=False))


def _observations(dataset: Dataset) -> list[Named]:
    layout = dataset.observation_layout
    if layout.is_image:
        return []
    return [
        (layout.names[i] if layout.names else f"observation {i}", dataset.observations[:, i])
        for i in np.flatnonzero(~layout.pixels)[:_MOST_OBSERVATIONS]
    ]


def _over_time(
    panel: Any,
    name: str,
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    with_legend: bool,
) -> None:
    longer = np.flatnonzero(lengths >= max(2, np.median(lengths)))
    for episode in np.unique(longer[np.linspace(0, len(longer) - 1, _EPISODES).astype(int)]):
        shown = values[starts[episode] :][: min(lengths[episode], _MOST_STEPS)]
        panel.plot(shown, linewidth=1, drawstyle="steps-post", label=f"episode {episode}")
    panel.set(title=f"{_short(name)} over time", xlabel="step")
    if with_legend:
        panel.legend()


def _variation(panel: Any, varied: variation.Variation) -> None:
    if varied.discrete:
        shares = [100 * varied.near.mean(), 100 * varied.anywhere.mean()]
        panel.bar(["similar states", "any two states"], shares, color=["C0", "C1"])
        panel.set_ylabel("% of pairs with different actions")
    else:
        bins = np.linspace(0, max(varied.anywhere.max(), varied.near.max()) or 1, _BINS + 1)
        panel.hist(varied.near, bins, alpha=0.7, label="similar states")
        panel.hist(varied.anywhere, bins, alpha=0.7, label="any two states")
        panel.set_xlabel("action distance, in standard deviations")
        panel.legend()
    verdict = "\nthis log can teach little" if varied.is_little else ""
    panel.set_title(f"action variation {varied.ratio:.2f}{verdict}")


def _short(name: str) -> str:
    return name if len(name) <= 32 else name[:29] + "..."
