"""Summarising a dataset into the task that an agent is built for."""

from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.task import ACTION_MASK, Episodes, Normalization, Statistics, Task
from tf_offrl.data import arrays, holdout, limits
from tf_offrl.data.dataset import Dataset


def describe_task(dataset: Dataset, settings: AgentSettings) -> Task:
    agent, has_masks = type(settings).__name__, ACTION_MASK in dataset.extras
    if settings.needs_rewards and not dataset.has_rewards:
        raise InputError(
            f"{agent} needs rewards, and the data has none. Set TableColumns.reward or "
            "TableColumns.reward_formula, or use an agent that only imitates."
        )
    if has_masks and not settings.takes_action_masks:
        console.warn(
            f"{agent} ignores the data's action masks, so it may choose a forbidden action."
        )
    limits.require_possible(dataset, dataset.limits)
    observations = actions = None
    if not dataset.observation_layout.pixels.all():
        observations = observation_statistics(dataset)
    if not dataset.action_layout.discrete:
        layout = dataset.action_layout
        actions = _rescaled(_measure(dataset.actions), layout.centre, 1 / layout.half_width)
    clipped = settings.reward_tune == "clip"
    rewards = _measure((np.clip(dataset.rewards, -1, 1) if clipped else dataset.rewards)[:, None])
    shift, scale = _reward_tuning(dataset, settings, rewards)
    mean: tuple[float, ...] = ()
    spread: tuple[float, ...] = ()
    if settings.normalize_observations and observations is not None:
        mean, spread = observations.mean, _scales(observations)
    return Task(
        dataset.observation_layout,
        dataset.action_layout,
        Normalization(mean, spread, shift, scale, clipped),
        observation_statistics=observations,
        action_statistics=actions,
        reward_statistics=_rescaled(rewards, np.array(shift), np.array(scale)),
        masked=has_masks and settings.takes_action_masks,
        goal_columns=settings.choose_goal(dataset.observation_layout),
        reads_rewards=settings.reads_rewards,
        episodes=_describe_episodes(dataset) if settings.needs_episodes else None,
        action_counts=_count_choices(dataset),
        limits=dataset.limits,
        limit_statistics=limit_statistics(dataset),
        reward_formula=reward_formula(dataset),
    )


def early_endings(dataset: Dataset) -> np.ndarray:
    """The episodes that terminate before the longest does. Time itself may have ended the rest."""
    return dataset.terminated & (dataset.lengths < dataset.lengths.max())


def reward_formula(dataset: Dataset) -> str | None:
    """The user's, if it needs only observations and actions, and still gives the rewards."""
    text = dataset.reading.settings.reward_formula if dataset.reading else None
    layouts = dataset.observation_layout, dataset.action_layout
    if not text:
        return None
    import tensorflow as tf  # Reading data does without it.

    from tf_offrl.core import formula_tensors

    if not formula_tensors.is_readable(text, *layouts, ((-1, 0, 1), (-1, 0))):
        return None
    steps = np.linspace(0, dataset.n_transitions - 1, 500).astype(int)
    episodes = np.searchsorted(dataset.starts, steps, side="right") - 1
    before = np.maximum(steps - 1, dataset.starts[episodes])
    rows = {-1: before, 0: steps, 1: steps + 1}
    frames = {at: tf.constant(dataset.observations[row + episodes]) for at, row in rows.items()}
    taken = {at: dataset.actions[rows[at]] for at in (-1, 0)}
    if layouts[1].discrete:
        taken = {at: chosen[:, None] == layouts[1].values for at, chosen in taken.items()}
    taken = {at: tf.constant(chosen.astype("f4")) for at, chosen in taken.items()}
    found = formula_tensors.on_tensors(text, *layouts, frames, taken)
    is_close = np.isclose(found, dataset.rewards[steps], 1e-3, 1e-2 * dataset.rewards[steps].std())
    return text if is_close.mean() > 0.8 else None


def limit_statistics(dataset: Dataset) -> Statistics | None:
    columns = [dataset.extras[limit.column] for limit in dataset.limits]
    return _measure(np.column_stack(columns)) if columns else None


def _count_choices(dataset: Dataset) -> tuple[int, ...]:
    layout = dataset.action_layout
    if not (values := layout.values):
        columns = zip(dataset.actions.T, layout.levels, strict=False)
        return tuple(int((taken == np.float32(v)).sum()) for taken, each in columns for v in each)
    counts = np.bincount(np.searchsorted(values, dataset.actions), minlength=len(values))
    return tuple(counts.tolist())


def _describe_episodes(dataset: Dataset) -> Episodes:
    to_go = np.append(np.cumsum(dataset.rewards[::-1], dtype=np.float64)[::-1], 0)
    starts, later = dataset.starts, to_go[dataset.starts + dataset.lengths]
    extremes = [pick.reduceat(to_go[:-1], starts) - later for pick in (np.minimum, np.maximum)]
    truncated = dataset.lengths[~dataset.terminated]
    return Episodes(
        dataset.n_episodes,
        int(dataset.lengths.max()),
        float(dataset.returns.max()),
        float(np.abs(extremes).max()),
        float((truncated < truncated.max(initial=0) - 1).sum() / dataset.n_episodes),
        float(np.max(extremes)),
        dataset.n_transitions,
        bool(early_endings(dataset).any()),
        holdout.never_stops(dataset),
    )


def observation_statistics(dataset: Dataset) -> Statistics:
    """Of the observations that were acted on, which leaves out each episode's last."""
    acted_on = np.ones(len(dataset.observations), bool)
    acted_on[dataset.observation_starts + dataset.lengths] = False
    return _measure(dataset.observations, acted_on, ~dataset.observation_layout.pixels)


def _scales(statistics: Statistics) -> tuple[float, ...]:
    """A rare flag, or a column that hardly ever moved, must not be blown up when it does."""
    std, low, high = map(np.array, (statistics.std, statistics.low, statistics.high))
    size = np.maximum(np.abs(statistics.mean), 1)
    is_constant = high - low <= 1e-6 * np.abs(statistics.mean)
    return tuple(np.where(is_constant, size, np.maximum(std, (high - low) / 20)).tolist())


def _reward_tuning(
    dataset: Dataset, settings: AgentSettings, rewards: Statistics
) -> tuple[float, float]:
    shift, divisor = 0.0, 1.0
    if settings.reward_tune == "return_range":
        divisor = float(np.ptp(dataset.returns)) / 1000
    elif settings.reward_tune == "mean_abs":
        divisor = float(np.abs(dataset.rewards).mean(dtype=np.float64))
    elif settings.reward_tune == "standardize":
        shift, divisor = rewards.mean[0], rewards.std[0]
    elif settings.reward_tune == "minus_one":
        shift = 1.0
    if divisor < 1e-12 and settings.accepts_constant_returns:
        divisor = 1.0
    if divisor < 1e-12:
        raise InputError(
            f"{type(settings).__name__}.reward_tune={settings.reward_tune!r} would divide by zero, "
            "because the data's rewards or returns do not vary. Set it to 'none'."
        )
    return shift + settings.reward_shift * divisor, settings.reward_scale / divisor


def _measure(
    table: np.ndarray, counted: np.ndarray | None = None, columns: Any = slice(None)
) -> Statistics:
    origin = table[0, columns].astype(np.float64)  # Centring first keeps the variance accurate.
    total, squares, low, high, n_rows = 0.0, 0.0, origin, origin, 0
    for block in arrays.blocks(len(table), 4 * table.shape[1]):
        rows = table[block] if counted is None else table[block][counted[block]]
        if len(rows := np.ascontiguousarray(rows[:, columns])):
            centred = rows - origin
            total, squares = total + centred.sum(axis=0), squares + (centred**2).sum(axis=0)
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
            n_rows += len(rows)
    offset = total / n_rows
    std = np.sqrt(np.maximum(squares / n_rows - offset**2, 0))
    return Statistics(*(tuple(part.tolist()) for part in (origin + offset, std, low, high)))


def _rescaled(statistics: Statistics, shift: np.ndarray, scale: np.ndarray) -> Statistics:
    def moved(values: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(((np.array(values) - shift) * scale).tolist())

    std = tuple((np.array(statistics.std) * scale).tolist())
    return Statistics(moved(statistics.mean), std, moved(statistics.low), moved(statistics.high))
