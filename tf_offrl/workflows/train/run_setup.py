"""What offline and online training do alike: claim a directory, resume, record, drive."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.config import stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent import Agent
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.envs.matching import with_pixels_as_in
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.runs import checkpoints, resume
from tf_offrl.runs.directory import FORMAT_VERSION, RunDirectory
from tf_offrl.runs.logs import Logs
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train.driver import Driver
from tf_offrl.workflows.train.scorer import Scorer

_RECORDED_PACKAGES = (
    "tf_offrl",
    "tensorflow",
    "keras",
    "tensorflow-probability",
    "gymnasium",
    "numpy",
)


@contextlib.contextmanager
def claimed(experiment: Experiment, subject: str) -> Iterator[tuple[Experiment, RunDirectory]]:
    """Locks the run's directory, and yields the experiment with its lengths settled."""
    experiment.require_agent()
    directory = RunDirectory(experiment.root_dir or default_root_dir(experiment, subject))
    directory.require_ours()
    is_new = not directory.path.exists()
    try:
        with directory.locked():
            if directory.has_checkpoints:
                yield resume.resolve_resumed(experiment, directory), directory
            else:
                yield resume.resolve_new(experiment), directory
    finally:
        if is_new and not (directory.path / "run.json").exists():  # Refused: leave nothing behind.
            with contextlib.suppress(OSError):
                (directory.path / ".lock").unlink(missing_ok=True)
                directory.path.rmdir()


def default_root_dir(experiment: Experiment, subject: str) -> Path:
    path = Path(subject).expanduser()
    name = (path.stem if path.is_file() else path.resolve().name) if path.exists() else subject
    agent = re.sub(
        r"(?<=[A-Za-z])(?=[A-Z][a-z])|(?<=\d)(?=[A-Z])", "_", type(experiment.agent).__name__
    )
    return Path("runs", re.sub(r"[^\w.-]+", "_", name), agent.lower(), f"seed{experiment.seed}")


def settle_task(
    experiment: Experiment, directory: RunDirectory, dataset: Dataset
) -> tuple[Dataset, Task]:
    if directory.has_checkpoints:
        stored = Task.from_json(directory.read_info()["task"])
        dataset = with_pixels_as_in(dataset, stored.observations)
    task = task_to_resume(directory, dataset, describe_task(dataset, experiment.agent))
    experiment.agent.check_task(task)
    return dataset, task


def task_to_resume(directory: RunDirectory, dataset: Dataset, task: Task) -> Task:
    """The stored task, whose statistics another machine might have rounded differently."""
    if not directory.has_checkpoints:
        return task
    info = directory.read_info()
    if info["dataset"] and info["dataset"]["fingerprint"] != dataset.fingerprint:
        was = info["dataset"]["source"] or "arrays"
        raise resume.refusal(directory, f"its dataset ({was}) had other contents")
    stored = Task.from_json(info["task"])
    if (stored.actions.low, stored.actions.high) != (task.actions.low, task.actions.high):
        raise resume.refusal(directory, f"its dataset's actions were {stored.actions.describe()}")
    return stored


def drive(
    experiment: Experiment,
    directory: RunDirectory,
    learner: Learner,
    task: Task,
    dataset: Dataset | None,
    recipe: EnvRecipe | None,
) -> None:
    info = _describe(experiment, task, dataset, recipe)
    if directory.has_checkpoints:
        step = checkpoints.restore_newest(directory.checkpoints, learner.restore)
        console.say(f"Resuming {directory.path} from step {step:,} of {learner.total_steps:,}.")
        stored = directory.read_info()
        info["first_train_steps"] = stored["first_train_steps"]
        info |= {key: stored[key] for key in ("env_spec", "reference_scores") if not info[key]}
    else:
        name = type(experiment.agent).__name__
        console.say(f"Training {name} for {learner.total_steps:,} updates in {directory.path}")
    if dataset is not None:
        experiment = dataclasses.replace(experiment, dataset=dataset.source)
    files.write_json(directory.path / "run.json", info)
    files.write_json(directory.path / "config.json", stored_config.to_json(experiment))
    files.write_text(directory.path / "config.gin", stored_config.to_gin(experiment))

    with contextlib.ExitStack() as stack:
        logs, scorer = stack.enter_context(Logs(directory, learner.step)), None
        if recipe is not None and experiment.n_eval_episodes:
            evaluator = Evaluator(
                _agent_to_evaluate(experiment, learner, task),
                task,
                recipe.make,
                n_episodes=experiment.n_eval_episodes,
                seed=experiment.seed,
                references=info["reference_scores"],
                jit_compile=experiment.jit_compile,
            )
            stack.enter_context(evaluator)
            scorer = stack.enter_context(Scorer(evaluator, learner.agent, logs))
        data_return = float(dataset.returns.mean()) if dataset else None
        Driver(experiment, directory, learner, scorer, logs, data_return).run()


def _agent_to_evaluate(experiment: Experiment, learner: Learner, task: Task) -> Agent:
    """A copy, if evaluations are to run beside the updates."""
    has_several = learner.total_steps - learner.step > 2 * experiment.eval_freq
    # Online runs act on their scores, and renderers are bound to the thread that made them.
    if experiment.online or task.observations.has_images or not has_several:
        return learner.agent
    return experiment.agent.build(task, experiment.seed)


def _describe(
    experiment: Experiment, task: Task, dataset: Dataset | None, recipe: EnvRecipe | None
) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _RECORDED_PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    described = None
    if dataset is not None:
        described = {
            "source": dataset.source,
            "fingerprint": dataset.fingerprint,
            "episodes": dataset.n_episodes,
            "transitions": dataset.n_transitions,
            "return_mean": float(dataset.returns.mean()),
        }
    scored = dataset or recipe
    return {
        "format_version": FORMAT_VERSION,
        "first_train_steps": experiment.agent.train_steps,
        "dataset": described,
        "env_spec": recipe.spec if recipe else dataset.env_spec if dataset else None,
        "reference_scores": scored.reference_scores if scored else None,
        "versions": versions,
        "devices": [device.name for device in tf.config.list_logical_devices()],
        "task": task.to_json(),
    }
