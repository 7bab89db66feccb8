"""What a person should know about a dataset before training on it."""

import dataclasses
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import listed
from tf_offrl.data import variation
from tf_offrl.data.dataset import Dataset

_LEAST_FILL = 0.6
_JUMP_SAMPLE = 50_000


def summarize(dataset: Dataset) -> dict[str, Any]:
    observations, actions = dataset.observation_layout, dataset.action_layout
    whole = len(observations.parts) == 1 and not observations.parts[0].categories
    varied = variation.measure(dataset)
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
        "choices": actions.size if actions.discrete else None,
        "has_rewards": dataset.has_rewards,
        "extras": [name for name in ("action_mask", "propensity") if name in dataset.extras],
        "action_variation": varied and varied.ratio,
        "notes": list(dataset.notes),
        "warnings": find_warnings(dataset),
        "fingerprint": dataset.fingerprint,
    }


def describe_returns(dataset: Dataset) -> str:
    return console.plus_minus(dataset.returns.mean(), dataset.returns.std())


def introduce(dataset: Dataset) -> None:
    paid = f"return {describe_returns(dataset)}" if dataset.has_rewards else "no reward"
    episodes = console.counted(dataset.n_episodes, "episode")
    console.say(f"Data: {episodes}, {dataset.n_transitions:,} transitions, {paid}")
    for note in dataset.notes:
        console.say(f"  {note}")
    for warning in find_warnings(dataset):
        console.warn(warning)


def find_warnings(dataset: Dataset) -> list[str]:
    warnings = [*dataset.reader_warnings, *_action_warnings(dataset)]
    # Many customers buy at once, but they do not each begin where the last one ended.
    singles = dataset.observation_starts[1:][dataset.lengths[1:] == 1][:_JUMP_SAMPLE]
    if (n_single := len(singles)) > max(1, 0.05 * dataset.n_episodes) and _go_on(dataset, singles):
        warnings.append(
            f"{n_single:,} episodes have one step. If the end flag stays set while a goal is held, "
            "as in AntMaze, they are not real episodes."
        )
    if len(jumps := _find_jumps(dataset)):
        episode = np.searchsorted(dataset.observation_starts, jumps[0], side="right") - 1
        warnings.append(
            f"Observations jump in {len(jumps):,} steps inside episodes, which suggests resets "
            f"that no end flag marks. The first: episode {episode}, step "
            f"{jumps[0] - dataset.observation_starts[episode]}."
        )
    if dataset.has_rewards and np.ptp(dataset.rewards) == 0 and not dataset.terminated.any():
        warnings.append("Every reward is the same and no episode terminates: no action is better.")
    if not dataset.has_rewards:
        warnings.append(
            "The data has no reward, so only agents that need none, such as BC, can use it. For a "
            "table, set TableColumns.reward or TableColumns.reward_formula."
        )
    if (varied := variation.measure(dataset)) and varied.is_little:
        warnings.append(
            f"Actions hardly vary between similar states (variation {varied.ratio:.2f}, where "
            "random actions give 1), so this log can teach little beyond copying them. Logging "
            "some exploration would help."
        )
    return warnings


def _action_warnings(dataset: Dataset) -> list[str]:
    layout, actions = dataset.action_layout, dataset.actions
    if layout.discrete:
        unseen = np.setdiff1d(layout.values, actions)
        names = [layout.name_of(index) for index in np.searchsorted(layout.values, unseen)]
        return [f"These actions were never logged: {listed(names, 20)}."] if names else []
    low, high = actions.min(axis=0), actions.max(axis=0)
    own = dataclasses.replace(layout, low=tuple(low.tolist()), high=tuple(high.tolist()))
    logged = f"Logged actions span {own.describe().partition(' in ')[2]}"
    bounds = layout.describe().partition(" in ")[2]
    slack = 1e-4 * layout.half_width
    if (low < layout.low - slack).any() or (high > layout.high + slack).any():
        return [f"{logged}, beyond the bounds {bounds}. They are clipped for training."]
    if 0 < ((high - low) / (2 * layout.half_width) * ~layout.is_choice).max() < _LEAST_FILL:
        return [f"{logged}, under 60% of the bounds {bounds}. Were they logged in other units?"]
    return []


def _go_on(dataset: Dataset, firsts: np.ndarray) -> bool:
    """Whether these episodes' first observations lie beside the ones before them."""
    if dataset.lengths.max() == 1 or dataset.observation_layout.has_images:
        return False
    begun = dataset.observations[firsts]
    others = dataset.observations[np.random.default_rng(0).choice(firsts[-1], len(firsts))]
    near, far = (abs(begun - rows).sum(1) for rows in (dataset.observations[firsts - 1], others))
    return bool(np.median(near) <= 0.2 * np.median(far) and np.median(far) > 0)


def _find_jumps(dataset: Dataset) -> np.ndarray:
    """Rare steps, early in the data, that are far longer than nearly all the others."""
    if dataset.observation_layout.has_images:
        return np.zeros(0, int)
    n_rows = min(_JUMP_SAMPLE, 2**22 // dataset.observation_layout.size + 2)
    observations = dataset.observations[:n_rows].astype(np.float64)
    inside = np.ones(len(observations), bool)
    # The last step is left out too, since its next observation may be a filler.
    for back in (0, 1):
        edges = dataset.observation_starts + dataset.lengths - back
        inside[edges[edges < len(inside)]] = False
    moves = np.diff(observations, axis=0)[inside[:-1]]
    if len(moves) < 100:
        return np.zeros(0, int)
    spread = observations.std(axis=0)
    usual = np.quantile(np.abs(moves), 0.99, axis=0)
    # A switch or a category always moves by a jump.
    low, high = observations.min(axis=0), observations.max(axis=0)
    is_graded = ((observations > low) & (observations < high)).any(axis=0)
    smooth = (usual < 0.25 * spread) & is_graded
    far = np.abs(moves[:, smooth]) > np.maximum(spread, 10 * usual)[smooth]
    # A contact jolts a few coordinates, but a reset moves a good part of them.
    return np.flatnonzero(inside[:-1])[far.sum(axis=1) > smooth.sum() // 3]
