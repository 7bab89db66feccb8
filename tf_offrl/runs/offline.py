"""Training from a dataset."""

import os
from typing import Any

from tf_offrl.core.agent import Agent
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.errors import InputError
from tf_offrl.core.task import Task
from tf_offrl.core.variables import assign_all, named_variables
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.data.store import Store
from tf_offrl.data.summary import introduce
from tf_offrl.runs import checkpoints, launching
from tf_offrl.runs.experiment import Experiment
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import prepare_data
from tf_offrl.training.learner import Learner
from tf_offrl.training.strategies import make_strategy


def train(
    agent: AgentSettings,
    dataset: Dataset | str | os.PathLike[str],
    root_dir: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Trains `agent`, or resumes it if `root_dir` holds a checkpoint.

    `settings` are the other fields of gin's Experiment, such as `env_name` and `seed`.
    """
    given = dataset if isinstance(dataset, Dataset) else None
    settings |= {
        "agent": agent,
        "dataset": given.source if given else dataset,
        "root_dir": root_dir,
    }
    return run_offline(Experiment(**settings), given)


def run_offline(experiment: Experiment, dataset: Dataset | None = None) -> Run:
    with launching.claimed(experiment, experiment.dataset or "arrays") as (experiment, directory):
        # A strategy must exist before TensorFlow runs anything.
        strategy = make_strategy(experiment.strategy, jit_compile=experiment.jit_compile)
        dataset, recipe = prepare_data(experiment, dataset)
        task = launching.task_to_resume(
            directory, dataset, describe_task(dataset, experiment.agent)
        )
        experiment.agent.check_task(task)
        with strategy.scope():
            agent, store = experiment.agent.build(task, experiment.seed), Store.of(dataset, task)
        if not directory.has_checkpoints:
            _borrow_weights(agent, task)
        learner = Learner(
            agent, store, strategy, seed=experiment.seed, jit_compile=experiment.jit_compile
        )
        introduce(dataset)
        launching.drive(experiment, directory, learner, task, dataset, recipe)
    return Run(directory.path)


def _borrow_weights(agent: Agent, task: Task) -> None:
    for ours, (root_dir, theirs) in agent.borrowed_variables().items():
        lender = Run(root_dir)
        seen = lender.task.normalization
        same_view = (seen.observation_shift, seen.observation_scale, lender.task.actions) == (
            task.normalization.observation_shift,
            task.normalization.observation_scale,
            task.actions,
        )
        if not same_view:
            raise InputError(
                f"{root_dir} saw observations or actions in other units. Train it on the same "
                "data, with the same normalize_observations and environment."
            )
        variables = {
            name.removeprefix(f"{ours}/"): variable
            for name, variable in named_variables(agent).items()
            if name.startswith(f"{ours}/")
        }
        values: dict[str, Any] = {}
        checkpoints.restore_newest(
            lender.root_dir / "checkpoints", values.update, f"agent/{theirs}/"
        )
        try:
            assign_all(variables, values)
            if len(values) != len(variables):
                raise ValueError("it has more layers")
        except ValueError as error:
            raise InputError(
                f"The {theirs} of {root_dir} does not fit: {error}. Set {ours}_layers to its "
                f"{theirs}_layers."
            ) from error
