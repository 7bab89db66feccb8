"""Building an offline run's agent, and placing its data."""

from typing import Any

import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core import agent_checks
from tf_offrl.core.agent import Agent
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.building import make_agent
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.task import Task
from tf_offrl.core.updates.variables import assign_all, named_variables
from tf_offrl.data import cache
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs import checkpoints
from tf_offrl.runs.run import Run
from tf_offrl.sampling.placement import place
from tf_offrl.sampling.store import Store
from tf_offrl.training import budgets
from tf_offrl.training.strategies import describe_devices, make_strategy


def choose_devices(experiment: Experiment) -> tf.distribute.Strategy:
    """The first thing that a run does with TensorFlow, and the first that it says."""
    strategy = make_strategy(
        "single" if experiment.online else experiment.strategy,
        jit_compile=experiment.jit_compile,
        batch_sizes=experiment.agent.batch_sizes(),
    )
    if experiment.deterministic:
        tf.config.experimental.enable_op_determinism()
    console.say(describe_devices(strategy))
    return strategy


def assemble(
    experiment: Experiment, dataset: Dataset, task: Task, strategy: tf.distribute.Strategy
) -> tuple[Agent, Store]:
    with strategy.scope():
        agent = make_agent(experiment.agent, task, experiment.seed)
        dataset = _under_limits(agent, experiment, dataset, task)
    if dataset.on_disk:
        console.say(f"The data is memory-mapped from {cache.folder()}.")
    # A variable mirrored across workers would be sent from the chief, though each has the data.
    has_workers = experiment.strategy == "multi_worker"
    if has_workers and any(getattr(phase.request, "priorities", None) for phase in agent.phases()):
        raise InputError("Prioritised replay needs one worker. Set prioritized_replay=False.")
    return agent, place(
        dataset, task, agent.phases(), strategy, has_workers or experiment.streaming
    )


def _under_limits(agent: Agent, experiment: Experiment, dataset: Dataset, task: Task) -> Dataset:
    """Also says which of the limits this agent cannot learn to keep."""
    settings, name = experiment.agent, type(experiment.agent).__name__
    if not task.limits or settings.handles_limits:
        return dataset
    if not (isinstance(agent, CriticAgent) and settings.needs_rewards):
        console.warn(
            f"{name} has no critic of the rewards, so it trains as if there were no Limits."
        )
        return dataset
    for limit in (limit for limit in task.limits if limit.kind == "never" and limit.logged <= 0):
        console.warn(
            f'The log never breaks "{limit.label}", so {name} cannot learn where that limit lies, '
            "and may cross it. SVG can, and improve sets aside a policy that would."
        )
    return budgets.with_limits(agent, dataset, experiment.seed)


def begin(agent: Agent, settings: AgentSettings, task: Task) -> None:
    """What only a run's first start does."""
    for name, template in settings.templates().items():
        if template.lacks_weights:
            raise InputError(
                f"{type(settings).__name__}.{name} had pretrained weights, which a run's or a "
                "sweep's stored settings do not hold. Give the model itself, or an unbuilt one."
            )
        if template.weights is not None:
            console.say(f"  {name}: each copy starts from the given model's weights.")
    agent_checks.introduce(agent, settings)
    _borrow_weights(agent, task)


def _borrow_weights(agent: Agent, task: Task) -> None:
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
                f"{theirs}_layers, and any other of that network's sizes likewise."
            ) from error
