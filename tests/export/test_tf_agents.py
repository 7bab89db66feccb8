import importlib.util
import subprocess
import sys

import gymnasium
import numpy as np
import pytest
import tensorflow as tf

import tf_offrl as rl
from tests.export.support import check_export
from tests.support import close, needs_tf_agents, set_up
from tests.tiny_agents import case
from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import tf_policy

ENVIRONMENT = """
import gymnasium, numpy as np
from tf_agents.environments import py_environment
from tf_agents.specs import ArraySpec, BoundedArraySpec
from tf_agents.trajectories import time_step

class Pendulum(py_environment.PyEnvironment):
    def __init__(self):
        super().__init__(handle_auto_reset=True)
        self.env = gymnasium.make("Pendulum-v1", max_episode_steps=20)
    def observation_spec(self):
        return ArraySpec((3,), np.float32)
    def action_spec(self):
        return BoundedArraySpec((1,), np.float32, -2, 2)
    def _reset(self):
        return time_step.restart(self.env.reset(seed=0)[0])
    def _step(self, action):
        observation, reward, _, truncated, _ = self.env.step(action)
        return (time_step.truncation if truncated else time_step.transition)(observation, reward)
"""
DRIVE = """
from tf_agents.drivers import py_driver
from tf_agents.policies import py_tf_eager_policy
env, rewards = Pendulum(), []
policy = py_tf_eager_policy.SavedModelPyTFEagerPolicy("policy", load_specs_from_pbtxt=True)
observers = [lambda step: rewards.append(step.reward)]
py_driver.PyDriver(env, policy, observers, max_episodes=1).run(env.reset())
print(sum(rewards))
"""


def module(name):
    return import_tf_agents(name, "This test")


def pendulum():
    module("environments")
    defined = {}
    exec(ENVIRONMENT, defined)
    return defined["Pendulum"]()


def own_return(run):
    env, policy, total = gymnasium.make("Pendulum-v1"), run.policy(), 0
    observation = env.reset(seed=0)[0]
    for _ in range(20):
        observation, reward, *_ = env.step(policy(observation))
        total += reward
    return total


@needs_tf_agents
def test_a_driver_runs_a_saved_policy_in_a_new_process(cli, bc_run, monkeypatch):
    cli("export_policy", f"--root_dir={bc_run.root_dir}", "--format=tf_agents", "--output=policy")
    expected = own_return(bc_run)
    monkeypatch.setenv("TF_USE_LEGACY_KERAS", "1")
    printed = subprocess.run(
        [sys.executable, "-c", ENVIRONMENT + DRIVE], capture_output=True, text=True
    )
    assert printed.returncode == 0, printed.stderr
    close(float(printed.stdout.split()[-1]), expected, 1e-4)


@needs_tf_agents
@pytest.mark.parametrize("name", ["diffuser_goal", "bc_discrete"])
def test_stateful_policies_pass_through_policy_saver(name, tmp_path):
    setup = set_up(*case(name)[:2])
    check_export(tf_policy, UserPolicy(setup.agent, setup.task), tmp_path / "policy")


@needs_tf_agents
def test_replay_buffers_and_records_become_datasets(bc_run, tmp_path, monkeypatch):
    from tf_offrl import tf_agents

    close(
        tf_agents.evaluate(bc_run.root_dir, pendulum(), n_episodes=2)["returns"],
        own_return(bc_run),
        1e-4,
    )
    env, policy = (
        module("environments").TFPyEnvironment(pendulum()),
        tf_agents.load_tf_policy(bc_run.root_dir),
    )
    buffer = module("replay_buffers.tf_uniform_replay_buffer").TFUniformReplayBuffer(
        policy.trajectory_spec, 1
    )

    # TF-Agents' own encoder cannot write on NumPy 2.
    def feature(shape, dtype, *options):
        def encode(value):
            flat = np.ravel(value)
            if flat.dtype == np.float32:
                return tf.train.Feature(float_list=tf.train.FloatList(value=flat.tolist()))
            return tf.train.Feature(bytes_list=tf.train.BytesList(value=[flat.tobytes()]))

        return encode

    monkeypatch.setattr(module("utils.example_encoding"), "_get_feature_encoder", feature)
    records = module("utils.example_encoding_dataset").TFRecordObserver(
        str(tmp_path / "log.tfrecord"), policy.trajectory_spec
    )
    module("drivers.tf_driver").TFDriver(
        env, policy, [buffer.add_batch, records], max_steps=46, disable_tf_function=True
    ).run(env.reset())
    records.close()
    dataset = tf_agents.dataset_from_replay_buffer(buffer)
    assert dataset.lengths.tolist() == [20, 20, 5] and not dataset.terminated.any()
    close(dataset.returns[:2], own_return(bc_run), 1e-4)
    assert rl.load_dataset(tmp_path / "log.tfrecord").fingerprint == dataset.fingerprint


def test_without_the_extra_the_bridge_says_how_to_install_it(cli, bc_run, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "tf_agents" else find_spec(name, *rest),
    )
    assert (
        ".[tf-agents]"
        in cli(
            "export_policy",
            f"--root_dir={bc_run.root_dir}",
            "--format=tf_agents",
            "--output=p",
            status=2,
        ).err
    )
