"""Recording episodes as a dataset."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import Task
from tf_offrl.data import packed
from tf_offrl.data.dataset import MASKS, Dataset
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Act, episode_seed, play

_BOUND_MARGIN = 1e-3


@dataclasses.dataclass(frozen=True)
class Share:
    """Part of a recording: `n_steps` steps, acted by `start(seed)` afresh in each batch."""

    label: str
    n_steps: int
    start: Callable[[int], Act]


def record(
    recipe: EnvRecipe,
    shares: Sequence[Share],
    seed: int,
    n_envs: int = 16,
    task: Task | None = None,
) -> tuple[Dataset, list[np.ndarray]]:
    """The dataset, and the returns of each share's whole episodes.

    Each share begins with a reset, and the episode that its quota cuts is stored as truncated.
    `task` is that of a trained policy, which may need more than the observation.
    """
    total = sum(share.n_steps for share in shares)
    observations, actions, rewards, terminated, whole_returns = [], [], [], [], []
    masks: list[np.ndarray] = []
    with contextlib.ExitStack() as stack:
        # A policy's products are small, and beside other work BLAS's threads wait for each other.
        stack.enter_context(threadpool_limits(1, "blas"))
        envs = [stack.enter_context(recipe.make()) for _ in range(n_envs)]
        layout = ObservationLayout.from_space(envs[0].observation_space)
        action_layout = ActionLayout.from_space(envs[0].action_space)
        row_bytes = layout.row_bytes + 4 * action_layout.size
        require_memory(2 * total * row_bytes, f"{total:,} steps", "Record fewer.")
        progress = stack.enter_context(console.Progress("recording", total, "steps"))
        seeds = (episode_seed(seed, "recording", index) for index in itertools.count())
        for share in shares:
            room, returns = share.n_steps, []
            while room:
                act, starts = share.start(next(seeds)), [next(seeds) for _ in envs]
                for episode in play(envs, starts, layout, act, record=True, task=task):
                    returns.append(sum(episode.rewards))
                    length = min(room, len(episode.rewards))
                    if length:
                        parts = zip(*episode.observations[: length + 1], strict=True)
                        rows = layout.flatten([np.stack(part) for part in parts])
                        observations.append(packed.stored(rows, layout))
                        actions.append(np.stack(episode.actions[:length]))
                        rewards.append(np.array(episode.rewards[:length], np.float32))
                        terminated.append(episode.terminated and length == len(episode.rewards))
                        masks += [np.stack(episode.masks[: length + 1])] if episode.masks else []
                        room -= length
                        progress.update(length)
            whole_returns.append(np.array(returns))
    joined = action_layout.as_stored(np.concatenate(actions))
    frames = packed.stored(packed.zeros(total + len(rewards), layout), layout)
    dataset = Dataset(
        packed.readable(np.concatenate(observations, out=frames), layout),
        joined.astype(np.int32 if action_layout.discrete else np.float32),
        np.concatenate(rewards),
        np.array([len(steps) for steps in rewards]),
        np.array(terminated),
        np.array([steps.sum(dtype=np.float64) for steps in rewards]),
        layout,
        action_layout,
        declares_observations=True,
        declares_actions=True,
        env_spec=recipe.spec,
        reference_scores=recipe.reference_scores,
    )
    if masks:
        now = np.concatenate([allowed[:-1] for allowed in masks])
        following = np.concatenate([allowed[1:] for allowed in masks])
        extras = dict(zip(MASKS, (now, following), strict=True))
        dataset = dataclasses.replace(dataset, extras=extras)
    return dataset, whole_returns


def uniform(layout: ActionLayout) -> Callable[[int], Act]:
    if not np.isfinite([*layout.low, *layout.high]).all():
        raise InputError("Acting at random needs an action space with finite bounds.")

    def start(seed: int) -> Act:
        rng = np.random.default_rng([seed, 1])

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            n = len(parts[0])
            if layout.discrete:
                return layout.as_given(rng.choice(layout.values, n))
            flat = rng.uniform(layout.low, layout.high, (n, layout.size))
            for index in np.flatnonzero(layout.is_choice):
                flat[:, index] = rng.choice(layout.levels[index], n)
            return layout.nearest(flat).reshape(n, *layout.shape)

        return act

    return start


def with_random_actions(
    base: Callable[[int], Act], layout: ActionLayout, probability: float
) -> Callable[[int], Act]:
    def start(seed: int) -> Act:
        rng, chosen, random = np.random.default_rng([seed, 2]), base(seed), uniform(layout)(seed)

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            actions = np.array(chosen(parts, step))
            replaced = rng.random(len(actions)) < probability
            actions[replaced] = random(parts, step)[replaced]
            return actions

        return act

    return start


def with_gaussian_noise(
    base: Callable[[int], Act], layout: ActionLayout, std: float
) -> Callable[[int], Act]:
    """`std` is in the environment's own action units."""
    if layout.discrete:
        raise InputError("Gaussian noise needs continuous actions. Use the mix eps1 or eps3.")
    low, high = np.reshape(layout.low, layout.shape), np.reshape(layout.high, layout.shape)

    def start(seed: int) -> Act:
        rng, chosen = np.random.default_rng([seed, 3]), base(seed)

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            actions = chosen(parts, step)
            noisy = actions + rng.normal(0, std, actions.shape)
            return layout.nearest(np.clip(noisy, low + _BOUND_MARGIN, high - _BOUND_MARGIN))

        return act

    return start
