"""Playing episodes side by side, so that a policy acts on all of them at once."""

import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.goals import goal_rows
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.task import ACTION_MASK, GOAL, PREVIOUS_REWARD, Task

# From a batch for each part of the observation, and the step, to a batch of actions.
Act = Callable[[list[np.ndarray], int], np.ndarray]

LONGEST_EPISODE = 30_000  # Ends episodes in environments that have no time limit.


@dataclasses.dataclass
class Episode:
    """Only `record` fills `observations` (a list of parts a moment), `masks` and `actions`."""

    rewards: list[float] = dataclasses.field(default_factory=list)
    observations: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    masks: list[np.ndarray] = dataclasses.field(default_factory=list)
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)
    terminated: bool = False
    success: bool | None = None


def episode_seed(seed: int, purpose: str, index: int) -> int:
    """Evaluation, collection and online training never share a start."""
    entropy = [seed, zlib.crc32(purpose.encode()), index]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


def observation_parts(layout: ObservationLayout, observation: Any) -> list[np.ndarray]:
    return [np.array(p.pick(observation), layout.dtype).reshape(p.shape) for p in layout.parts]


def env_action(env: gymnasium.Env, action: np.ndarray) -> Any:
    return _in_space(env.action_space, iter(np.ravel(action)))


def _in_space(space: Any, numbers: Iterator[Any]) -> Any:
    """A Dict's keys are taken in sorted order, as `ActionLayout` has them."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _in_space(space[key], numbers) for key in sorted(space.spaces)}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_in_space(child, numbers) for child in space.spaces)
    if isinstance(space, gymnasium.spaces.Discrete):
        return int(next(numbers))
    action = np.array([*itertools.islice(numbers, math.prod(space.shape))]).reshape(space.shape)
    return action if space.dtype.kind == "f" else np.rint(action).astype(space.dtype)


def _mask_in(info: dict[str, Any], n_choices: int) -> np.ndarray:
    mask = info.get("action_mask", info.get("allowed_actions"))
    if mask is None or np.shape(mask) != (n_choices,) or not np.any(mask):
        raise InputError(
            f"The policy was trained with action masks, so the environment's info needs an "
            f"'action_mask' of {n_choices} flags, not all False. It has: {mask}."
        )
    return np.asarray(mask) != 0


def _goal_in(info: dict[str, Any], task: Task) -> np.ndarray:
    if GOAL not in info:
        raise InputError(
            "The policy reaches goals, so the environment must give one: as 'goal' in the info of "
            "reset, or as 'desired_goal' in the observation. To train with no rollouts, set "
            "Experiment.n_eval_episodes=0."
        )
    return goal_rows(task, info[GOAL], 1)[0]


def play(
    envs: Sequence[gymnasium.Env],
    seeds: Sequence[int],
    layout: ObservationLayout,
    act: Act,
    *,
    record: bool = False,
    task: Task | None = None,
    after_step: Callable[[list[int]], None] | None = None,
) -> list[Episode]:
    """One episode in each environment. Finished ones keep their row, so shapes never change.

    With a `task`, `act` is also given its extra inputs. Masks and goals come from `info`.
    """
    episodes = [Episode() for _ in envs]
    batch = [np.zeros((len(envs), *part.shape), np.float32) for part in layout.parts]
    wanted = task.extra_inputs if task else ()
    extras = {part.name: np.zeros((len(envs), *part.shape), np.float32) for part in wanted}

    def observe(index: int, observation: Any, info: dict[str, Any], *, acts: bool = True) -> None:
        rewards = episodes[index].rewards
        if task and task.masked and acts:
            extras[ACTION_MASK][index] = _mask_in(info, task.actions.size)
        if task and GOAL in extras and (GOAL in info or not rewards):
            extras[GOAL][index] = _goal_in(info, task)
        if PREVIOUS_REWARD in extras and rewards:
            extras[PREVIOUS_REWARD][index] = rewards[-1]
        parts = observation_parts(layout, observation)
        for rows, part in zip(batch, parts, strict=True):
            rows[index] = part
        if record:
            episodes[index].observations.append(parts)
            if ACTION_MASK in extras:
                episodes[index].masks.append(extras[ACTION_MASK][index] != 0)

    for index, (env, seed) in enumerate(zip(envs, seeds, strict=True)):
        observe(index, *env.reset(seed=seed))
    running = list(range(len(envs)))
    for step in range(LONGEST_EPISODE):
        actions = act([*batch, *extras.values()], step)
        stepped, running = running, []
        for index in stepped:
            env, episode = envs[index], episodes[index]
            observation, reward, terminated, truncated, info = env.step(
                env_action(env, actions[index])
            )
            episode.rewards.append(float(reward))
            observe(index, observation, info, acts=not (terminated or truncated))
            episode.terminated = bool(terminated)
            if record:
                episode.actions.append(actions[index].copy())
            if (success := info.get("success", info.get("is_success"))) is not None:
                episode.success = bool(success) or bool(episode.success)
            if not (terminated or truncated):
                running.append(index)
        if after_step:
            after_step(stepped)
        if not running:
            break
    return episodes
