"""Small datasets and stand-ins that many tests share."""

import contextlib
import dataclasses
import importlib.util
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces

import tf_offrl
from tf_offrl import Dataset
from tf_offrl.core.batches import Transitions
from tf_offrl.core.building import make_agent
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.data.statistics import describe_task
from tf_offrl.sampling.store import Store
from tf_offrl.training import budgets
from tf_offrl.training.learner import Learner

PROJECT = Path(__file__).parent.parent
KEY = Key.at(0, 0)
needs_tf_agents = pytest.mark.skipif(
    not importlib.util.find_spec("tf_agents"), reason="needs the tf-agents extra"
)


def real_file(name):
    """Public datasets that the project does not ship. See docs/development.md."""
    folder = os.environ.get("TF_OFFRL_TEST_DATA")
    if not (folder and Path(folder, name).exists()):
        pytest.skip(f"TF_OFFRL_TEST_DATA names no folder that holds {name}")
    return Path(folder, name)


def contents(folder):
    """The bytes of every file under a folder, to show that nothing there has changed."""
    found = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in found}


@contextlib.contextmanager
def file_size_limit(n_bytes):
    """Larger writes fail in the operating system, as they do on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def run_isolated(scenario, *arguments):
    """Runs a function in a new process whose network holds nothing but its own loopback."""
    prefixes = [["unshare", "-n"], ["unshare", "-rn"]] if shutil.which("unshare") else []
    usable = [
        p for p in prefixes if not subprocess.run([*p, "true"], capture_output=True).returncode
    ]
    if not usable:
        pytest.skip("needs unshare -n")
    command = [sys.executable, "-m", "tests.isolated", scenario.__module__, scenario.__name__]
    environment = {**os.environ, "PYTHONPATH": str(PROJECT)}
    done = subprocess.run(
        [*usable[0], *command, *map(str, arguments)],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


def script(name):
    return [sys.executable, str(PROJECT / "run" / f"{name}.py")]


def close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, atol=tolerance, rtol=tolerance)


def f32(values):
    return tf.constant(values, tf.float32)


def plain_task(n_observations=1, n_actions=1, *, discrete=False):
    actions = spaces.Discrete(n_actions) if discrete else spaces.Box(-1, 1, (n_actions,))
    observations = ObservationLayout.from_space(spaces.Box(-9, 9, (n_observations,)))
    return Task(observations, ActionLayout.from_space(actions))


def make_batch(action, *, reward=1.0, bootstrap=0.99, **more):
    action = tf.constant(action)
    n = action.shape[0]
    return Transitions(
        tf.zeros((n, 1)),
        action,
        tf.fill([n], reward),
        tf.fill([n], bootstrap),
        tf.ones((n, 1)),
        **more,
    )


class FixedNoise:
    """A key whose normal draws are given."""

    def __init__(self, noise=0.0):
        self.noise = f32(noise)

    def split(self, n):
        return [self] * n

    def normal(self, shape):
        return tf.broadcast_to(self.noise, shape)

    def uniform(self, shape, low=0.0, high=1.0):
        return tf.fill(shape, (low + high) / 2)


class StubCritics:
    """Critics whose values are `function(action)`, stacked over the ensemble."""

    def __init__(self, function):
        self.function = function

    def __call__(self, observation, action):
        return tf.convert_to_tensor(self.function(action), tf.float32)

    def first(self, observation, action):
        return self(observation, action)[0]

    def lowest(self, observation, action):
        return tf.reduce_min(self(observation, action), axis=0)


def set_all(network, value):
    for variable in network.variables:
        variable.assign(np.full(variable.shape, value, np.float32))


def n_parameters(network):
    return sum(int(np.prod(variable.shape)) for variable in network.trainable_variables)


def toy_dataset(
    *, discrete=False, goals=False, masks=False, camera=False, lengths=(9, 14, 6, 11), seed=0
):
    """Random rows in odd units. Every other episode terminates."""
    rng, n = np.random.default_rng(seed), sum(lengths)
    ends = np.isin(np.arange(n), np.cumsum(lengths) - 1)
    terminals = np.isin(np.arange(n), (np.cumsum(lengths) - 1)[::2])
    observations = rng.normal(3, 2, (n, 3))
    if goals:
        observations = {
            "observation": rng.normal(size=(n, 4)),
            "desired_goal": rng.normal(size=(n, 2)),
        }
    if camera:
        observations = {"camera": rng.integers(0, 256, (n, 2, 8, 8), "u1"), "joints": observations}
    space = (
        spaces.Discrete(3, start=5)
        if discrete
        else spaces.Box(np.float32([0, -3]), np.float32([10, -1]))
    )
    actions = rng.integers(5, 8, n) if discrete else rng.uniform(space.low, space.high, (n, 2))
    dataset = Dataset.from_arrays(
        observations, actions, rng.normal(size=n), terminals, ends, action_space=space
    )
    if not masks:
        return dataset
    allowed = (rng.random((dataset.n_transitions, 3)) < 0.5) | (
        dataset.actions[:, None] == [5, 6, 7]
    )
    following = np.roll(allowed, -1, axis=0)
    following[(dataset.starts + dataset.lengths - 1)[dataset.terminated]] = False
    return dataclasses.replace(
        dataset, extras={"action_mask": allowed, "next_action_mask": following}
    )


def bandit(actions, rewards, **options):
    """One-step episodes from a single state."""
    n = len(rewards)
    return Dataset.from_arrays(np.zeros((n, 1)), actions, rewards, np.ones(n), **options)


@dataclasses.dataclass
class Setup:
    agent: object
    task: Task
    learner: Learner

    def train(self, stop=None):
        stop = stop or self.learner.total_steps
        while self.learner.step < stop:
            self.learner.advance(min(stop, self.learner.phase_end))
        return self


def set_up(settings, dataset, *, strategy=None, jit_compile=True, seed=0, streamed=False):
    strategy, task = strategy or tf.distribute.get_strategy(), describe_task(dataset, settings)
    settings.check_task(task)
    with strategy.scope():
        agent = make_agent(settings, task, seed)
        dataset = budgets.with_limits(agent, dataset, seed) if task.limits else dataset
    with contextlib.nullcontext() if streamed else strategy.scope():
        store = Store.of(dataset, task, streamed=streamed)
    return Setup(agent, task, Learner(agent, store, strategy, seed=seed, jit_compile=jit_compile))


def train_briefly(root_dir="run", agent=None, **options):
    """Six uncompiled updates on toy data."""
    agent = agent or tf_offrl.BC(train_steps=6, batch_size=8, actor_layers=(4,))
    return tf_offrl.train(agent, toy_dataset(), root_dir, jit_compile=False, **options)
