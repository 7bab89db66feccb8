"""The bridge to TF-Agents. It needs the tf-agents extra."""

import os
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.columns import Request
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import trajectories
from tf_offrl.data.reading import settle
from tf_offrl.envs.matching import require_same_spaces
from tf_offrl.envs.py_environment import FromPyEnvironment
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.export.tf_policy import make_tf_policy
from tf_offrl.runs.run import Run

__all__ = ["dataset_from_replay_buffer", "evaluate", "load_tf_policy"]

_PURPOSE = "tf_offrl.tf_agents"
# Importing it here also spares the caller from setting TF_USE_LEGACY_KERAS.
import_tf_agents("policies", _PURPOSE)


def load_tf_policy(
    root_dir: str | os.PathLike[str],
    checkpoint: int | str = "latest",
    policy: str | None = None,
    *,
    time_step_spec: Any = None,
    action_spec: Any = None,
) -> Any:
    """A run's policy as a `TFPolicy`. Give your environment's specs to take on its dtypes."""
    run = Run(root_dir)
    return make_tf_policy(
        UserPolicy(run.load_agent(checkpoint)[0], run.task, policy), time_step_spec, action_spec
    )


def dataset_from_replay_buffer(buffer: Any, *, ignore_done: bool = False) -> Dataset:
    """The trajectories in a `TFUniformReplayBuffer` or a `PyUniformReplayBuffer`."""
    whole = tf.nest.map_structure(np.asarray, buffer.gather_all())
    if hasattr(buffer, "_np_state") and buffer.size == buffer.capacity:
        # Unlike its TensorFlow sibling, this buffer gives its ring as it lies, not oldest first.
        whole = tf.nest.map_structure(
            lambda rows: np.roll(rows, -int(buffer._np_state.cur_id), 1), whole
        )
    elif hasattr(buffer, "_np_state"):
        whole = tf.nest.map_structure(lambda rows: rows[:, : int(buffer.size)], whole)
    streams = trajectories.split_environments(whole, batch_axis=0)
    table = trajectories.from_streams(streams, buffer.data_spec.action, "The replay buffer")
    return settle.read(table.title, [lambda: [table]], Request(ignore_done=ignore_done))


def evaluate(
    root_dir: str | os.PathLike[str],
    environment: Any,
    n_episodes: int = 10,
    checkpoint: int | str = "latest",
    policy: str | None = None,
) -> dict[str, Any]:
    """Plays episodes in an unbatched `PyEnvironment`, and returns a row like eval.jsonl's."""
    run, env = Run(root_dir), FromPyEnvironment(environment)
    require_same_spaces(run.task.observations, run.task.actions, env, "the environment", "the run")
    agent, step = run.load_agent(checkpoint)
    with Evaluator(
        agent, run.task, lambda: env, n_episodes=n_episodes, seed=0, most_at_once=1
    ) as evaluator:
        return evaluator.evaluate(UserPolicy(agent, run.task, policy).label, step)
