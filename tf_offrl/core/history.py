"""Policies that act on the last few observations, stacked as training stacks them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tf_offrl.core.agent import Policy, State
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task


def with_frame_history(
    policies: Mapping[str, Policy], task: Task, frames: int
) -> dict[str, Policy]:
    """Gives stateless policies the state that holds their earlier frames."""
    return {
        name: p if frames == 1 else _remembering(p, task, frames) for name, p in policies.items()
    }


def _remembering(policy: Policy, task: Task, frames: int) -> Policy:
    *outer, depth = task.observations.shape

    def initial_state(n: Any) -> State:
        return {"frames": tf.zeros([n, *outer, depth * (frames - 1)]), "started": tf.zeros([n])}

    def stacked(observation: tf.Tensor, state: State) -> tf.Tensor:
        started = tf.reshape(state["started"] > 0, [-1] + [1] * (len(outer) + 1))
        earlier = tf.where(started, state["frames"], tf.concat([observation] * (frames - 1), -1))
        return tf.concat([earlier, observation], axis=-1)

    def act(observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Any:
        stack = stacked(observation, state)
        action, _ = policy.act(stack, {}, key, **parameters)
        return action, {"frames": stack[..., depth:], "started": tf.ones_like(state["started"])}

    def explain(observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Any:
        assert policy.explain is not None
        return policy.explain(stacked(observation, state), {}, key, **parameters)

    return dataclasses.replace(
        policy, act=act, initial_state=initial_state, explain=explain if policy.explain else None
    )
