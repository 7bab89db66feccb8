"""Building an offline run's agent, and placing its data."""

from typing import Any

import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent import Agent
from tf_offrl.core.task import Task
from tf_offrl.core.variables import assign_all, named_variables
from tf_offrl.data import cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs import checkpoints
from tf_offrl.runs.run import Run
from tf_offrl.sampling.store import Store


def assemble(
    experiment: Experiment, dataset: Dataset, task: Task, strategy: tf.distribute.Strategy
) -> tuple[Agent, Store]:
    with strategy.scope():
        agent = experiment.agent.build(task, experiment.seed)
    if dataset.on_disk:
        console.say(f"The data is memory-mapped from {cache.folder()}.")
    # Prioritised rows depend on the update before, so they cannot be fetched ahead.
    can_stream = not any(getattr(phase.request, "priorities", None) for phase in agent.phases())
    # A variable mirrored across workers would be sent from the chief, though each has the data.
    has_workers = experiment.strategy == "multi_worker"
    if has_workers and not can_stream:
        raise InputError("Prioritised replay needs one worker. Set prioritized_replay=False.")
    if not (can_stream and (experiment.streaming or dataset.on_disk or has_workers)):
        try:
            with strategy.scope():
                return agent, Store.of(dataset, task)
        except tf.errors.ResourceExhaustedError as error:
            if experiment.streaming is False or not can_stream:
                raise InputError(
                    "The data does not fit on the device. Use less with --n_train, or stream it, "
                    "which needs prioritized_replay off and Experiment.streaming not False."
                ) from error
            console.say("The data does not fit on the device, so it is streamed.")
    return agent, Store.of(dataset, task, streamed=True)


def borrow_weights(agent: Agent, task: Task) -> None:
    """Starts networks from those of earlier runs, where the agent asks for that."""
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
