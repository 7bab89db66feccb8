"""A policy as a TF-Agents `TFPolicy`, and through `PolicySaver`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.tf_agents_import import import_tf_agents
from tf_offrl.core.layouts import ActionLayout, Part, nest
from tf_offrl.core.random import Key
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export.saved_model import Reloaded

_PURPOSE = "The TF-Agents bridge"
_FIRST = 0  # StepType.FIRST


def make_tf_policy(
    user_policy: UserPolicy, time_step_spec: Any = None, action_spec: Any = None
) -> Any:
    """Give an environment's own specs if its dtypes differ from float32 and int64."""
    base = import_tf_agents("policies.tf_policy", _PURPOSE).TFPolicy
    trajectories = import_tf_agents("trajectories", _PURPOSE)
    specs = import_tf_agents("specs", _PURPOSE)
    layout = user_policy.task.observations
    if time_step_spec is None:
        leaves = [(part.path, tf.TensorSpec(part.shape, _dtype(part))) for part in layout.parts]
        time_step_spec = trajectories.time_step_spec(nest(leaves, dict, tuple))
    action_spec = specs.from_spec(action_spec or _action_spec(user_policy.task.actions, specs))
    fresh = user_policy.policy.initial_state(1)
    state_spec = {
        name: tf.TensorSpec(value.shape[1:], value.dtype) for name, value in fresh.items()
    }

    class OfflinePolicy(base):  # type: ignore[misc,valid-type]
        def __init__(self) -> None:
            super().__init__(
                specs.from_spec(time_step_spec),
                action_spec,
                state_spec or (),
                automatic_state_reset=False,
            )
            self.weights = user_policy.variables  # PolicySaver finds variables through attributes.
            self.n_calls = tf.Variable(0, dtype=tf.int64, trainable=False)

        def _get_initial_state(self, batch_size: Any) -> Any:
            return user_policy.policy.initial_state(1 if batch_size is None else batch_size) or ()

        @tf.autograph.experimental.do_not_convert
        def _action(self, time_step: Any, policy_state: Any, seed: Any = None) -> Any:
            parts = [
                tf.reshape(tf.cast(part.pick(time_step.observation), tf.float32), (-1, *part.shape))
                for part in layout.parts
            ]
            begins = tf.reshape(time_step.step_type, [-1]) == _FIRST
            state = {
                name: tf.where(
                    tf.reshape(begins, [-1] + [1] * (new.shape.rank - 1)), new, policy_state[name]
                )
                for name, new in user_policy.policy.initial_state(tf.size(begins)).items()
            }
            action, state = user_policy.step(
                parts, state, Key.at(seed or 0, self.n_calls.assign_add(1) - 1)
            )
            shape = tf.concat(
                [tf.shape(time_step.step_type), tf.constant(action_spec.shape.as_list(), tf.int32)],
                0,
            )
            action = tf.ensure_shape(
                tf.reshape(action, shape), time_step.step_type.shape + action_spec.shape
            )
            return trajectories.PolicyStep(tf.cast(action, action_spec.dtype), state or (), ())

        def _distribution(self, time_step: Any, policy_state: Any) -> Any:
            raise NotImplementedError("An offline policy gives actions, not a distribution.")

    return OfflinePolicy()


def save(user_policy: UserPolicy, path: Path) -> None:
    saver = import_tf_agents("policies.policy_saver", _PURPOSE).PolicySaver(
        make_tf_policy(user_policy)
    )
    saver.save(str(path), tf.saved_model.SaveOptions(experimental_custom_gradients=False))


def reload(user_policy: UserPolicy, path: Path) -> list[Reloaded]:
    restart = import_tf_agents("trajectories", _PURPOSE).restart
    loaded, layout = tf.saved_model.load(str(path)), user_policy.task.observations

    def act(parts: Sequence[np.ndarray]) -> np.ndarray:
        leaves = [
            (part.path, tf.cast(values, _dtype(part)))
            for part, values in zip(layout.parts, parts, strict=True)
        ]
        n = len(parts[0])
        return loaded.action(
            restart(nest(leaves, dict, tuple), n), loaded.get_initial_state(n)
        ).action.numpy()

    return [act]


def _dtype(part: Part) -> tf.DType:
    return tf.uint8 if part.image else tf.int64 if part.categories else tf.float32


def _action_spec(layout: ActionLayout, specs: Any) -> Any:
    if layout.discrete:
        return specs.BoundedArraySpec((), np.int64, layout.values[0], layout.values[-1])
    low, high = (np.reshape(side, layout.shape) for side in (layout.low, layout.high))
    return specs.BoundedArraySpec(layout.shape, np.float32, low, high)
