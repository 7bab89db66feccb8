"""A policy as a TF-Agents `TFPolicy`, and through `PolicySaver`."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.agent import State
from tf_offrl.core.layouts import ActionLayout, Part, nest
from tf_offrl.core.random import Key
from tf_offrl.core.task import PREVIOUS_REWARD, Task
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export.checking import Reloaded
from tf_offrl.export.guards import Guarded, by_row
from tf_offrl.export.signatures import Inputs, name_inputs
from tf_offrl.ops import densities

_PURPOSE = "The TF-Agents bridge"
_FIRST = 0  # StepType.FIRST


def make_tf_policy(
    user_policy: UserPolicy,
    time_step_spec: Any = None,
    action_spec: Any = None,
    *,
    guarded: Guarded | None = None,
) -> Any:
    """Give an environment's own specs if its dtypes differ from float32 and int64.

    `guarded` makes it a policy to save. That has the guards' flags as its info, and no
    distribution, with which it would load only beside TensorFlow Probability.
    """
    base = import_tf_agents("policies.tf_policy", _PURPOSE).TFPolicy
    trajectories = import_tf_agents("trajectories", _PURPOSE)
    specs = import_tf_agents("specs", _PURPOSE)
    task, inputs = user_policy.task, _inputs(user_policy.task)
    if time_step_spec is None:
        leaves = [(part.path, tf.TensorSpec(part.shape, _dtype(part))) for part in inputs if part]
        time_step_spec = trajectories.time_step_spec(nest(leaves, dict, tuple))
    action_spec = specs.from_spec(action_spec or _action_spec(task.actions, specs))
    initial_state = guarded.initial_state if guarded else user_policy.policy.initial_state
    fresh = initial_state(1)
    state_spec = {
        name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in fresh.items()
    }

    def parts_and_state(time_step: Any, policy_state: Any) -> tuple[list[tf.Tensor], State]:
        parts = [
            tf.reshape(tf.cast(part.pick(time_step.observation), tf.float32), (-1, *part.shape))
            if part
            else tf.reshape(time_step.reward, [-1])
            for part in inputs
        ]
        begins = tf.reshape(time_step.step_type, [-1]) == _FIRST
        return parts, {
            name: by_row(begins, new, policy_state[name])
            for name, new in initial_state(tf.size(begins)).items()
        }

    class OfflinePolicy(base):  # type: ignore[misc,valid-type]
        def __init__(self) -> None:
            super().__init__(
                specs.from_spec(time_step_spec),
                action_spec,
                state_spec or (),
                {name: tf.TensorSpec((), tf.bool) for name in guarded.outputs[1:]}
                if guarded
                else (),
                automatic_state_reset=False,
            )
            self.weights = user_policy.variables  # PolicySaver finds variables through attributes.
            self.n_calls = tf.Variable(0, dtype=tf.int64, trainable=False)

        def _get_initial_state(self, batch_size: Any) -> Any:
            return initial_state(1 if batch_size is None else batch_size) or ()

        @tf.autograph.experimental.do_not_convert
        def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> Any:
            key = Key.at(seed or 0, self.n_calls.assign_add(1) - 1)
            given = (*parts_and_state(time_step, policy_state), key)
            info: dict[str, tf.Tensor] = {}
            if guarded is None:
                action, state = user_policy.step(*given)
            else:
                info, state = guarded.step(*given)
                action = info.pop("action")
            shape = tf.concat(
                [tf.shape(time_step.step_type), tf.constant(action_spec.shape.as_list(), tf.int32)],
                0,
            )
            action = tf.ensure_shape(
                tf.reshape(action, shape), time_step.step_type.shape + action_spec.shape
            )
            return trajectories.PolicyStep(
                tf.cast(action, action_spec.dtype), state or (), info or ()
            )

        @tf.autograph.experimental.do_not_convert
        def _distribution(self, time_step: Any, policy_state: Any) -> Any:
            if guarded or task.actions.levels or user_policy.policy.distribution is None:
                raise NotImplementedError(f"The policy {user_policy.label} has no density.")
            given = (*parts_and_state(time_step, policy_state), Key.at(0, 0))
            found = user_policy.distribution(*given)
            found = found[0] if time_step.step_type.shape.rank == 0 else found
            state = user_policy.step(*given)[1] if state_spec else ()
            return trajectories.PolicyStep(densities.to_user(task.actions, found), state, ())

    return OfflinePolicy()


def save(guarded: Guarded, path: Path) -> Inputs:
    policy = make_tf_policy(guarded.user_policy, guarded=guarded)
    saver = import_tf_agents("policies.policy_saver", _PURPOSE).PolicySaver(policy)
    saver.save(str(path), tf.saved_model.SaveOptions(experimental_custom_gradients=False))
    return name_inputs(guarded.inputs)


def reload(guarded: Guarded, path: Path, inputs: Inputs) -> Reloaded:
    trajectories = import_tf_agents("trajectories", _PURPOSE)
    loaded, places = tf.saved_model.load(str(path)), _inputs(guarded.task)
    taken: list[Any] = []

    def act(parts: Sequence[np.ndarray], noise: np.ndarray) -> Any:
        pairs, n = list(zip(places, parts, strict=True)), len(noise)
        seen = nest([(p.path, tf.cast(values, _dtype(p))) for p, values in pairs if p], dict, tuple)
        moment = trajectories.restart(seen, n)
        if taken:
            reward = next((values for place, values in pairs if not place), moment.reward)
            moment = trajectories.transition(seen, tf.constant(reward), tf.ones(n))
        taken.append(
            loaded.action(moment, taken[-1].state if taken else loaded.get_initial_state(n))
        )
        return {"action": taken[-1].action, **taken[-1].info}

    # A time step holds images and categories as integers, which cannot be NaN.
    return Reloaded([act], takes_nan=_dtype(guarded.inputs[0]) == tf.float32)


def _inputs(task: Task) -> list[Part | None]:
    """Where each input lies in a time step's observation. None stands for its reward.

    With a mask or a goal, that is a dict of `observation` and `action_mask` or `goal`.
    """
    extras = [None if part.name == PREVIOUS_REWARD else part for part in task.extra_inputs]
    inner = ("observation",) if any(extras) else ()
    parts = [dataclasses.replace(p, path=(*inner, *p.path)) for p in task.observations.parts]
    return [*parts, *extras]


def _dtype(part: Part) -> tf.DType:
    return tf.uint8 if part.image else tf.int64 if part.categories else tf.float32


def _action_spec(layout: ActionLayout, specs: Any) -> Any:
    if layout.switches:
        return specs.BoundedArraySpec(layout.shape, np.int64, *layout.choices[[0, -1]])
    if layout.discrete:
        return specs.BoundedArraySpec((), np.int64, layout.values[0], layout.values[-1])
    low, high = (np.reshape(side, layout.shape) for side in (layout.low, layout.high))
    return specs.BoundedArraySpec(layout.shape, np.float32, low, high)
