"""What a person should know about a dataset before training on it."""

from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.data.dataset import Dataset

_LEAST_FILL = 0.6
_JUMP_SAMPLE = 50_000


def summarize(dataset: Dataset) -> dict[str, Any]:
    observations, actions = dataset.observation_layout, dataset.action_layout
    whole = len(observations.parts) == 1 and not observations.parts[0].categories
    return {
        "episodes": dataset.n_episodes,
        "transitions": dataset.n_transitions,
        "terminated": int(dataset.terminated.sum()),
        "truncated": int((~dataset.terminated).sum()),
        "return_mean": float(dataset.returns.mean()),
        "return_std": float(dataset.returns.std()),
        "observation_shape": list(observations.parts[0].shape if whole else observations.shape),
        "action_shape": list(actions.shape),
        "discrete": actions.discrete,
        "notes": list(dataset.notes),
        "warnings": find_warnings(dataset),
        "fingerprint": dataset.fingerprint,
    }


def introduce(dataset: Dataset) -> None:
    console.say(
        f"Data: {dataset.n_episodes:,} episodes, {dataset.n_transitions:,} transitions, "
        f"return {dataset.returns.mean():.1f} ± {dataset.returns.std():.1f}"
    )
    for note in dataset.notes:
        console.say(f"  {note}")
    for warning in find_warnings(dataset):
        console.warn(warning)


def find_warnings(dataset: Dataset) -> list[str]:
    warnings = [*dataset.reader_warnings, *_action_warnings(dataset)]
    n_single = int((dataset.lengths == 1).sum())
    if n_single > max(1, 0.05 * dataset.n_episodes) and dataset.lengths.max() > 1:
        warnings.append(
            f"{n_single:,} episodes have one step. If the end flag stays set while a goal is held, "
            "as in AntMaze, they are not real episodes."
        )
    if n_jumps := _count_jumps(dataset):
        warnings.append(
            f"Observations jump in {n_jumps:,} steps inside episodes, which suggests resets that "
            "no end flag marks."
        )
    if dataset.has_rewards and np.ptp(dataset.rewards) == 0 and not dataset.terminated.any():
        warnings.append("Every reward is the same and no episode terminates: no action is better.")
    return warnings


def _action_warnings(dataset: Dataset) -> list[str]:
    layout, actions = dataset.action_layout, dataset.actions
    if layout.discrete:
        unseen = np.setdiff1d(layout.values, actions)
        return [f"These actions were never logged: {unseen.tolist()}."] if len(unseen) else []
    low, high = actions.min(axis=0), actions.max(axis=0)
    logged = f"Logged actions span [{low.min():.3g}, {high.max():.3g}]"
    bounds = f"[{min(layout.low):g}, {max(layout.high):g}]"
    slack = 1e-4 * layout.half_width
    if (low < layout.low - slack).any() or (high > layout.high + slack).any():
        return [f"{logged}, beyond the bounds {bounds}. They are clipped for training."]
    if 0 < ((high - low) / (2 * layout.half_width)).max() < _LEAST_FILL:
        return [f"{logged}, under 60% of the bounds {bounds}. Were they logged in other units?"]
    return []


def _count_jumps(dataset: Dataset) -> int:
    """Rare steps, early in the data, that are far longer than nearly all the others."""
    if dataset.observation_layout.has_images:
        return 0
    observations = dataset.observations[:_JUMP_SAMPLE].astype(np.float64)
    inside = np.ones(len(observations), bool)
    # The last step is left out too, since its next observation may be a filler.
    for back in (0, 1):
        edges = dataset.observation_starts + dataset.lengths - back
        inside[edges[edges < len(inside)]] = False
    moves = np.diff(observations, axis=0)[inside[:-1]]
    if len(moves) < 100:
        return 0
    spread = observations.std(axis=0)
    usual = np.quantile(np.abs(moves), 0.99, axis=0)
    smooth = usual < 0.25 * spread
    far = np.abs(moves[:, smooth]) > np.maximum(spread, 10 * usual)[smooth]
    # A contact jolts a few coordinates, but a reset moves a good part of them.
    return int((far.sum(axis=1) > smooth.sum() // 3).sum())
