"""One offline run on several workers. Only the chief reads or writes the run's directory."""

import contextlib
import dataclasses
import json
from pathlib import Path

import msgspec
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, Interrupted, TrainingError
from tf_offrl.config import stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.task import Task
from tf_offrl.data.columns import Reading
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.summary import introduce
from tf_offrl.runs import resume
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import load_data, prepare_data
from tf_offrl.training.chief import Chief, follow
from tf_offrl.training.cluster import Cluster
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train import run_setup
from tf_offrl.workflows.train.agent_setup import assemble, begin, choose_devices
from tf_offrl.workflows.train.interrupts import Interrupts

_LOST_WORKER = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.DeadlineExceededError)


def run(experiment: Experiment, dataset: Dataset | None, *, overwrite: bool = False) -> Run | None:
    experiment.require_agent()
    try:
        strategy = choose_devices(experiment)
        cluster = Cluster(strategy)
        if cluster.rank == 0:
            return _lead(experiment, dataset, strategy, cluster, overwrite)
        _follow(experiment, dataset, strategy, cluster)
        return None
    except _LOST_WORKER as error:
        raise TrainingError(
            f"Lost contact with another worker: {error.message.splitlines()[0]}\n"
            "Start them all again to resume from the last checkpoint."
        ) from error


def _lead(
    experiment: Experiment,
    dataset: Dataset | None,
    strategy: tf.distribute.Strategy,
    cluster: Cluster,
    overwrite: bool,
) -> Run:
    with contextlib.ExitStack() as stack:
        with cluster.together():
            subject = experiment.dataset or "arrays"
            claim = stack.enter_context(resume.claimed(experiment, subject, overwrite=overwrite))
            experiment = claim.experiment
            dataset, recipe = prepare_data(experiment, dataset, None, claim.reading)
            dataset, task = run_setup.settle_task(claim, dataset)
        plan = [stored_config.to_json(experiment), task, dataset.reading, dataset.fingerprint]
        cluster.exchange(json.dumps(plan, default=dataclasses.asdict).encode())
        with cluster.together():
            introduce(dataset)
        with cluster.together():
            agent, store = assemble(experiment, dataset, task, strategy)
            chief = Chief(
                cluster,
                agent,
                store,
                strategy,
                seed=experiment.seed,
                jit_compile=experiment.jit_compile,
            )
            if not claim.resumes:
                begin(agent, experiment.agent, task)
        try:
            finished = run_setup.drive(claim, chief, task, dataset, recipe)
        except tf.errors.OpError:  # The others may be in the middle of an update.
            raise
        except (Exception, Interrupted) as error:
            chief.dismiss(str(error) or repr(error))
            raise
        chief.dismiss()
    return finished


def _follow(
    experiment: Experiment,
    dataset: Dataset | None,
    strategy: tf.distribute.Strategy,
    cluster: Cluster,
) -> None:
    with cluster.together():
        pass  # The chief reads the data first, and may refuse it.
    plan = json.loads(cluster.exchange()[0])
    settings, task, reading, fingerprint = msgspec.convert(
        plan, tuple[dict, Task, Reading | None, str]
    )
    with cluster.together():
        dataset = load_data(experiment, dataset, reading)
        if dataset.fingerprint != fingerprint:
            raise InputError(
                f"Its dataset ({dataset.source or 'arrays'}) has other contents than the chief's. "
                "Give every worker the same data and flags."
            )
        experiment = stored_config.from_json(settings, Path("the chief's run"))
    with cluster.together():
        agent, store = assemble(experiment, dataset, task, strategy)
        learner = Learner(
            agent, store, strategy, seed=experiment.seed, jit_compile=experiment.jit_compile
        )
    console.say("Training. The chief shows progress and writes the results.")
    with Interrupts() as interrupts:
        follow(cluster, learner, lambda: interrupts.received is not None)
