"""Starting a run from an earlier one, whose units and weights it takes over."""

import dataclasses
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import Agent
from tf_offrl.core.task import Task
from tf_offrl.core.updates.variables import assign_all, named_variables
from tf_offrl.data import limits
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import limit_statistics, reward_formula
from tf_offrl.runs.resume import Claim
from tf_offrl.runs.run import Run

_FROZEN = ("normalize_observations", "reward_tune", "reward_shift", "reward_scale")


def open_parent(root_dir: str, claim: Claim) -> Run:
    parent = Run(root_dir, trust_env_code=claim.experiment.trust_env_code)
    if parent.root_dir.samefile(claim.directory.path):
        raise InputError(f"{parent.root_dir} cannot start from itself. Use another --root_dir.")
    ours, theirs = claim.experiment.agent, parent.experiment.agent
    name = type(ours).__name__
    if type(ours) is not type(theirs):
        raise InputError(
            f"{parent.root_dir} holds {type(theirs).__name__}, so {name} cannot start from it."
        )
    for field in _FROZEN:
        if getattr(ours, field) != getattr(theirs, field):
            raise InputError(
                f"{name}.{field} cannot change: fine-tuning keeps the run's normalisation."
            )
    return parent


def task_on(dataset: Dataset, parent: Run) -> Task:
    """The parent's task, with room for the new data's rewards. Weights fit only their own units."""
    task = dataclasses.replace(
        parent.task,
        online=False,
        limits=dataset.limits,
        limit_statistics=limit_statistics(dataset),
        reward_formula=reward_formula(dataset),
    )
    scaling = task.normalization
    limits.require_possible(dataset, dataset.limits)
    if task.masked and "action_mask" not in dataset.extras:
        raise InputError(
            f"{parent.root_dir} was trained with action masks, and this data has none."
        )
    if parent.experiment.agent.needs_rewards and not dataset.has_rewards:
        raise InputError(f"{parent.root_dir} was trained with rewards, and this data has none.")
    if task.reward_statistics is None or scaling.clip_rewards:
        return task
    known = task.reward_statistics
    ends = np.array([dataset.rewards.min(), dataset.rewards.max()], float)
    low, high = ((ends - scaling.reward_shift) * scaling.reward_scale).tolist()
    wider = dataclasses.replace(known, low=(min(low, *known.low),), high=(max(high, *known.high),))
    return dataclasses.replace(task, reward_statistics=wider)


def inheritance(parent: Run, dataset: Dataset) -> dict[str, Any]:
    """What run.json keeps of all the data that the weights have seen."""
    kept: dict[str, Any] = {"earlier_sketches": parent.info.sketches + parent.info.earlier_sketches}
    if parent.observation_range:
        numbers = dataset.observations[:, ~dataset.observation_layout.pixels]
        low, high = parent.observation_range
        sides = np.minimum(low, numbers.min(axis=0)), np.maximum(high, numbers.max(axis=0))
        kept["observation_range"] = tuple(tuple(side.tolist()) for side in sides)
    return kept


def copy_weights(agent: Agent, parent: Run) -> None:
    """Optimisers start afresh, which restarts their schedules."""
    trained = named_variables(parent.load_agent()[0], optimizers=False)
    try:
        values = {name: variable.numpy() for name, variable in trained.items()}
        ours = named_variables(agent, optimizers=False)
        # The multipliers of any limits are found again, for the new data.
        assign_all({k: v for k, v in ours.items() if not k.startswith("multipliers/")}, values)
    except ValueError as error:
        raise InputError(
            f"The networks of {parent.root_dir} do not fit these settings: {error}."
        ) from error
