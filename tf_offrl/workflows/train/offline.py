"""Training from a dataset."""

import os
from typing import Any

from tf_offrl.base import console
from tf_offrl.config.experiment import READING_SETTINGS, Experiment
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.summary import introduce
from tf_offrl.runs import resume
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import prepare_data, split_source
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train import multi_worker, run_setup
from tf_offrl.workflows.train.agent_setup import assemble, begin, choose_devices
from tf_offrl.workflows.train.parent import copy_weights, inheritance, open_parent, task_on


def train(
    agent: AgentSettings,
    dataset: Any,
    root_dir: str | os.PathLike[str] | None = None,
    *,
    overwrite: bool = False,
    **settings: Any,
) -> Run | Any:
    """Trains `agent`, or resumes it if `root_dir` holds a checkpoint and not `overwrite`.

    `dataset` is a `Dataset`, or anything that `load_dataset` takes.
    `settings` are the other fields of gin's Experiment, such as `seed` and `limits`.
    With several workers, all but the chief return None.
    """
    name, given = split_source(dataset)
    if settings.get("init_from"):  # The new data is read as that run read its own.
        parent = Run(settings["init_from"], trust_env_code=bool(settings.get("trust_env_code")))
        kept = {name: getattr(parent.experiment, name) for name in READING_SETTINGS}
        settings = ({"limits": kept["limits"]} if isinstance(given, Dataset) else kept) | settings
    settings |= {"agent": agent, "dataset": name, "root_dir": root_dir}
    return run_offline(Experiment(**settings), given, overwrite=overwrite)


def run_offline(
    experiment: Experiment, dataset: Any = None, *, overwrite: bool = False
) -> Run | None:
    if experiment.strategy == "multi_worker":
        return multi_worker.run(experiment, dataset, overwrite=overwrite)
    with resume.claimed(experiment, experiment.dataset or "arrays", overwrite=overwrite) as claim:
        experiment = claim.experiment
        strategy = choose_devices(experiment)
        parent, inherited = None, {}
        if experiment.init_from and not claim.resumes:
            parent = open_parent(experiment.init_from, claim)
        stored = parent.info if parent else claim.stored
        earlier = stored.task if stored and experiment.init_from else None
        reading = parent.reading_for_other_data if parent else claim.reading
        dataset, recipe = prepare_data(experiment, dataset, earlier, reading)
        if parent:
            task, inherited = task_on(dataset, parent), inheritance(parent, dataset)
        else:
            dataset, task = run_setup.settle_task(claim, dataset)
        agent, store = assemble(experiment, dataset, task, strategy)
        if parent:
            console.say(f"Starting from the weights of {parent.root_dir}, and in its units.")
            copy_weights(agent, parent)
        elif not claim.resumes:
            begin(agent, experiment.agent, task)
        learner = Learner(
            agent, store, strategy, seed=experiment.seed, jit_compile=experiment.jit_compile
        )
        introduce(dataset)
        return run_setup.drive(claim, learner, task, dataset, recipe, inherited)
