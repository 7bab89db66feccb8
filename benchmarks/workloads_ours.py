"""Our side of speed.py. Updates include sampling, and actions the NumPy wrapper."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf
from worker import Workload, serve

import tf_offrl
from tf_offrl.core.acting import Actor
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.data.statistics import describe_task
from tf_offrl.data.store import Store
from tf_offrl.evaluation.loaded_policy import LoadedPolicy
from tf_offrl.training.learner import Learner


def random_dataset(settings: AgentSettings) -> tf_offrl.Dataset:
    rng, discrete = np.random.default_rng(0), not settings.takes_continuous_actions
    n = 1_001_000 if discrete else 10_000
    actions = rng.integers(0, 4, n) if discrete else rng.uniform(-1, 1, (n, 6))
    observations, ends = rng.normal(size=(n, 8 if discrete else 17)), np.arange(n) % 1001 == 1000
    return tf_offrl.Dataset.from_arrays(observations, actions, rng.normal(size=n), timeouts=ends)


def updates(settings: AgentSettings, n_a_call: int) -> Workload:
    dataset = random_dataset(settings)
    task = describe_task(dataset, settings)
    learner = Learner(
        settings.build(task, 0), Store.of(dataset, task), tf.distribute.get_strategy(), seed=0
    )

    def work() -> int:
        learner.advance(learner.step + n_a_call)
        return n_a_call

    return work


def actions(settings: AgentSettings) -> Workload:
    task = describe_task(random_dataset(settings), settings)
    policy, observation = LoadedPolicy(Actor(settings.build(task, 0), task)), np.zeros(17, "f4")
    return lambda: len(policy(observation)[None])


if __name__ == "__main__":
    serve(
        {
            "qgpo_action": lambda: actions(tf_offrl.QGPO()),
            "diffuser_update": lambda: updates(tf_offrl.Diffuser(), 3),
            "diffuser_action": lambda: actions(tf_offrl.Diffuser()),
            "fqf_update": lambda: updates(tf_offrl.FQF(), 100),
            "fqf_prioritized_update": lambda: updates(tf_offrl.FQF(prioritized_replay=True), 100),
        }
    )
