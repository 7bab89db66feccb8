"""What offline and online training do alike: settle the task, record the run, and drive it."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import uuid
from typing import Any

import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.config import stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent import Agent
from tf_offrl.core.building import make_agent
from tf_offrl.core.task import Task
from tf_offrl.data import overlap
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.envs.matching import with_pixels_as_in
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.runs import checkpoints
from tf_offrl.runs.directory import read_rows
from tf_offrl.runs.logs import Logs
from tf_offrl.runs.record import DataRecord, Record
from tf_offrl.runs.resume import TO_START_AGAIN, Claim
from tf_offrl.runs.run import Run
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train import lengthening
from tf_offrl.workflows.train.driver import Driver
from tf_offrl.workflows.train.listeners import Listeners
from tf_offrl.workflows.train.scorer import Scorer

_RECORDED_PACKAGES = (
    "tf_offrl",
    "tensorflow",
    "keras",
    "tensorflow-probability",
    "gymnasium",
    "numpy",
)


def settle_task(claim: Claim, dataset: Dataset) -> tuple[Dataset, Task]:
    if claim.stored:
        dataset = with_pixels_as_in(dataset, claim.stored.task.observations)
    task = claim.task_for(dataset, describe_task(dataset, claim.experiment.agent))
    claim.experiment.agent.check_task(task)
    return dataset, task


def drive(
    claim: Claim,
    learner: Learner,
    task: Task,
    dataset: Dataset | None,
    recipe: EnvRecipe | None,
    inherited: dict[str, Any] | None = None,
) -> Run:
    """`inherited` holds entries for run.json, from the run that this one starts from."""
    experiment, directory = claim.experiment, claim.directory
    info = dataclasses.replace(describe(experiment, task, dataset, recipe), **inherited or {})
    _begin(claim, learner, task, dataset, info)
    listeners = Listeners(experiment.callbacks)
    try:
        listeners.start(Run(directory.path))
        with contextlib.ExitStack() as stack:
            logs, scorer = stack.enter_context(Logs(directory, learner.step)), None
            if recipe is not None and experiment.n_eval_episodes:
                evaluator = Evaluator(
                    _agent_to_evaluate(experiment, learner, task),
                    task,
                    recipe.make,
                    n_episodes=experiment.n_eval_episodes,
                    seed=experiment.seed,
                    references=directory.read_info().reference_scores,
                    jit_compile=experiment.jit_compile,
                )
                stack.enter_context(evaluator)
                scorer = stack.enter_context(Scorer(evaluator, learner.agent, logs, listeners))
            data_return = float(dataset.returns.mean()) if dataset else None
            Driver(experiment, directory, learner, scorer, logs, listeners, data_return).run()
    except BaseException as error:
        listeners.fail(error)
        raise
    run = Run(directory.path)
    listeners.end(run)
    return run


def _begin(
    claim: Claim, learner: Learner, task: Task, dataset: Dataset | None, info: Record
) -> None:
    """Restores or clears what the directory holds, records the run, and says which it was."""
    experiment, directory = claim.experiment, claim.directory
    if claim.resumes:
        checkpoints.restore_newest(directory.checkpoints, learner.restore)
        earlier = directory.read_experiment()
        if experiment.agent.train_steps > earlier.agent.train_steps:
            lengthening.announce(earlier, experiment.agent.train_steps, learner.agent, task)
    info = claim.begin(info, learner.step)
    if dataset is not None:
        experiment = dataclasses.replace(experiment, dataset=dataset.source)
    directory.write_info(info)  # First, since it shows whose the rest is.
    files.write_json(directory.path / "config.json", stored_config.to_json(experiment))
    files.write_text(directory.path / "config.gin", stored_config.to_gin(experiment))
    step, total, name = learner.step, learner.total_steps, type(experiment.agent).__name__
    if not claim.resumes:
        console.say(f"Training {name} for {total:,} updates in {directory.path}")
        for own in stored_config.unreachable_classes(experiment):
            console.warn(
                f"{own} is defined in a script, a notebook or a function, so another process, "
                "such as export_policy, cannot reopen this run. Move it to the top of a module."
            )
    elif directory.has_finished() and all(r["step"] <= step for r in read_rows(directory.metrics)):
        console.say(
            f"{directory.path} has already finished, at step {step:,}, so nothing is trained. "
            f"Changes to code are not noticed: {TO_START_AGAIN}."
        )
    else:
        console.say(f"Resuming {directory.path} from step {step:,} of {total:,}.")


def _agent_to_evaluate(experiment: Experiment, learner: Learner, task: Task) -> Agent:
    """A copy, if evaluations are to run beside the updates."""
    has_several = learner.total_steps - learner.step > 2 * experiment.eval_freq
    acts_on_scores = experiment.online or experiment.callbacks
    # Renderers are bound to the thread that made them.
    if acts_on_scores or task.observations.has_images or not has_several:
        return learner.agent
    return make_agent(experiment.agent, task, experiment.seed)


def describe(
    experiment: Experiment, task: Task, dataset: Dataset | None, recipe: EnvRecipe | None
) -> Record:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    scored = dataset or recipe
    return Record(
        task,
        _describe_data(dataset) if dataset else None,
        env_spec=recipe.spec if recipe else dataset.env_spec if dataset else None,
        reference_scores=scored.reference_scores if scored else None,
        reading=dataset.reading if dataset else None,
        sketches=tuple(overlap.sketches(dataset)) if dataset else (),
        first_train_steps=experiment.agent.train_steps,
        run_id=uuid.uuid4().hex,
        versions=versions,
        devices=tuple(device.name for device in tf.config.list_logical_devices()),
    )


def _describe_data(dataset: Dataset) -> DataRecord:
    return DataRecord(
        dataset.source,
        dataset.fingerprint,
        dataset.n_episodes,
        dataset.n_transitions,
        float(dataset.returns.mean()),
        dataset.whole_fingerprint or dataset.fingerprint,
    )
