"""Recording a policy, with or without noise, or a run's replay buffer, as a Minari dataset."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.envs import d4rl_policy, matching, ogbench_mazes, recording
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.envs.stepping import Act
from tf_offrl.workflows.load_dataset import load_dataset

if TYPE_CHECKING:
    from tf_offrl.runs.run import Run

_NOISES = {
    "eps1": (recording.with_random_actions, 0.1),
    "eps3": (recording.with_random_actions, 0.3),
    "gaussian1": (recording.with_gaussian_noise, 0.1),
    "gaussian3": (recording.with_gaussian_noise, 0.3),
}
MIXES = ("pure", *_NOISES)

# Where a policy acts, how it starts from a seed, and its task if it was trained here.
Behavior = tuple[EnvRecipe, Callable[[int], Act], Task | None]
Described = tuple[Dataset, str]


def policy_of_run(run: "Run", checkpoint: str, label: str | None, env_name: str | None) -> Behavior:
    """Unless told otherwise it samples, as the policy did while it explored."""
    from tf_offrl.core.agent import RECORDING_POLICIES  # A D4RL policy needs no TensorFlow.
    from tf_offrl.core.user_policy import UserPolicy
    from tf_offrl.evaluation.numpy_policy import CompiledPolicy

    recipe = run.environment(env_name)
    agent, _ = run.load_agent(checkpoint)
    sampling = next((name for name in RECORDING_POLICIES if name in agent.policies()), None)
    return recipe, CompiledPolicy(UserPolicy(agent, run.task, label or sampling)).start, run.task


def policy_of_d4rl_file(path: Path, env_name: str | None) -> Behavior:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if not env_name:
        raise InputError("A D4RL policy needs --env_name, such as tf_offrl/D4RLHopper-v0.")
    recipe = EnvRecipe.named(env_name)
    return recipe, d4rl_policy.read_policy(path, *recipe.layouts()), None


def mix_shares(
    mix: str, base: Callable[[int], Act], layout: ActionLayout, n_steps: int
) -> list[recording.Share]:
    if mix == "pure":
        return [recording.Share("the policy", n_steps, base)]
    add_noise, amount = _NOISES[mix]
    n_uniform, n_base = n_steps // 5, 2 * n_steps // 5
    return [
        recording.Share("uniform actions", n_uniform, recording.uniform(layout)),
        recording.Share("the policy", n_base, base),
        recording.Share(
            "the policy with noise", n_steps - n_uniform - n_base, add_noise(base, layout, amount)
        ),
    ]


def collect(
    behavior: Behavior, mix: str, n_steps: int, seed: int, *, noise: float, include: str | None
) -> Described:
    """`noise` is added to the policy's actions. The episodes of the dataset `include` go first."""
    recipe, base, task = behavior
    observations, actions = recipe.layouts()
    if task and task.masked and (mix != "pure" or include):
        raise InputError(
            "The policy has action masks, which random actions would break and an included log "
            "lacks. Use --mix=pure and no --include."
        )
    if noise:
        base = recording.with_gaussian_noise(base, actions, noise)
    shares = mix_shares(mix, base, actions, n_steps)
    included = _read_to_include(include, recipe, Task(observations, actions)) if include else None
    dataset, returns = recording.record(recipe, shares, seed, task=task)
    for share, whole in zip(shares, returns, strict=True):
        if len(whole):
            console.say(
                f"{share.label}: {share.n_steps:,} steps, return "
                f"{console.plus_minus(whole.mean(), whole.std())} over {len(whole):,} episodes"
            )
    description = f"{n_steps:,} steps of {recipe.id}, recorded with the {mix} mix and seed {seed}."
    if noise:
        description += f" The policy's actions have Gaussian noise of {noise:g}."
    if included:
        dataset = _joined(included, dataset)
        description += f" They follow the {included.n_transitions:,} steps of {include}."
    return dataset, description


def _read_to_include(source: str, recipe: EnvRecipe, task: Task) -> Dataset:
    dataset = load_dataset(source)
    logged_in = EnvRecipe(dataset.env_spec).id if dataset.env_spec else recipe.id
    if logged_in != recipe.id:
        raise InputError(f"{source} was logged in {logged_in}, so it cannot join {recipe.id}.")
    if not dataset.has_rewards or "action_mask" in dataset.extras:
        raise InputError(f"To join a recording, {source} must have rewards and no action masks.")
    return matching.fit_to_task(dataset, task)


def _joined(first: Dataset, recorded: Dataset) -> Dataset:
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(first, name), getattr(recorded, name)])
        for name in ("observations", "actions", "rewards", "lengths", "terminated", "returns")
    }
    return dataclasses.replace(recorded, **columns)


def collect_replay_buffer(run: "Run", checkpoint: str) -> Described:
    """The steps that an online run's buffer held at a checkpoint."""
    from tf_offrl.sampling.replay import saved_episodes

    if not run.task.online:
        raise InputError(f"{run.root_dir} was trained offline, so it has no replay buffer.")
    recipe = run.environment()
    buffer: dict[str, np.ndarray] = {}
    step = run.read_checkpoint(checkpoint, buffer.update, "replay/")
    dataset = dataclasses.replace(
        saved_episodes(buffer, run.task),
        env_spec=recipe.spec,
        reference_scores=run.reference_scores(recipe),
    )
    description = (
        f"The replay buffer of {type(run.settings).__name__} in {recipe.id}, after {step:,} "
        f"updates with seed {run.experiment.seed}."
    )
    return dataset, description


def collect_ogbench(name: str, n_steps: int, seed: int) -> Described:
    dataset = ogbench_mazes.regenerate(name, n_steps, seed)
    return dataset, f"{n_steps:,} steps made as OGBench's {name} was, with seed {seed}."
