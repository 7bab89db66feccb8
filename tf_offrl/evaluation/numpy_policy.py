"""Calling a policy with NumPy arrays."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.ops.op_selector import get_backward_walk_ops

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import State
from tf_offrl.core.devices import cached
from tf_offrl.core.goals import goal_rows
from tf_offrl.core.random import FedKey, Key
from tf_offrl.core.task import GOAL, PREVIOUS_REWARD
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.envs.stepping import Act
from tf_offrl.ops import densities


class CompiledPolicy:
    """Compiles once for each batch size. Parameters are inputs, so a sweep does not retrace."""

    def __init__(self, user_policy: UserPolicy, *, jit_compile: bool = True) -> None:
        self.user_policy = user_policy
        self._jit_compile = jit_compile
        self._step: Any = None
        self._fed: dict[int, tuple[Any, int]] = {}
        self._unread_numbers: Any = None  # Kept for good if the policy turns out to read none.

    def initial_state(self, n: int) -> list[tf.Tensor]:
        return tf.nest.flatten(self.user_policy.policy.initial_state(n))

    def step(
        self,
        parts: Sequence[np.ndarray],
        state: Sequence[tf.Tensor],
        seed: tuple[int, int],
        parameters: Mapping[str, float] | None = None,
    ) -> tuple[np.ndarray, list[tf.Tensor]]:
        """`seed` is a pair that should differ at each step."""
        chosen = self.user_policy.parameters if parameters is None else parameters
        # One small input in place of several: each new tensor costs as much as a small network.
        numbers = self._unread_numbers
        if numbers is None:
            numbers = np.array([*seed, *(chosen[k] for k in self.user_policy.parameters)], float)
        self._step = self._step or self._compile(len(parts))
        action, *state = self._step(numbers, *parts, *state)
        return action.numpy(), state

    def step_with_noise(
        self, parts: Sequence[np.ndarray], state: Sequence[tf.Tensor], noise: Any
    ) -> tuple[np.ndarray, list[tf.Tensor]]:
        """`noise` is that of an export, with a row for each observation."""
        n, inputs = len(parts[0]), [*map(tf.constant, parts), *state]
        if n not in self._fed:
            columns: dict[str, slice] = {}

            def step(noise: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
                key, state = FedKey(noise, columns=columns), self._nested(tensors[len(parts) :])
                return tf.nest.flatten(self.user_policy.step(tensors[: len(parts)], state, key))

            specs = [tf.TensorSpec((n, None)), *map(tf.TensorSpec.from_tensor, inputs)]
            function = tf.function(step, autograph=False).get_concrete_function(*specs)
            self._fed[n] = function, FedKey(noise, columns=columns).size
        function, size = self._fed[n]
        if np.size(noise) != n * size or not np.isfinite(noise).all():
            raise InputError(f"The noise must be {size:,} finite numbers for each observation.")
        action, *after = function(tf.constant(np.reshape(noise, (n, size)), tf.float32), *inputs)
        return action.numpy(), after

    def start(self, seed: int, parameters: Mapping[str, float] | None = None) -> Act:
        """Acts through one batch of episodes."""
        state: list[tf.Tensor] = []

        def act(parts: list[np.ndarray], step: int) -> np.ndarray:
            if step == 0:
                state[:] = self.initial_state(len(parts[0]))
            action, state[:] = self.step(parts, state, (seed, step), parameters)
            return action

        return act

    def explain(
        self, parts: Sequence[np.ndarray], state: Sequence[tf.Tensor], seed: tuple[int, int]
    ) -> dict[str, np.ndarray]:
        explain = tf.function(
            lambda: self.user_policy.explain(parts, self._nested(state), Key.at(*np.array(seed))),
            autograph=False,
        )
        return {name: value.numpy() for name, value in explain().items()}

    def distribution(self, parts: Sequence[np.ndarray], state: Sequence[tf.Tensor]) -> Any:
        """In the agent's units."""
        return self.user_policy.distribution(parts, self._nested(state), Key.at(0, 0))

    def _nested(self, state: Sequence[tf.Tensor]) -> State:
        return tf.nest.pack_sequence_as(self.user_policy.policy.initial_state(1), list(state))

    def _compile(self, n_parts: int) -> Any:
        def step(numbers: tf.Tensor, *tensors: tf.Tensor) -> list[tf.Tensor]:
            parameters = {
                name: numbers[2 + i] for i, name in enumerate(self.user_policy.parameters)
            }
            key, state = Key.at(numbers[0], numbers[1]), self._nested(tensors[n_parts:])
            action, state = self.user_policy.step(tensors[:n_parts], state, key, parameters)
            outputs = [action, *tf.nest.flatten(state)]
            if tf.inside_function() and numbers.op not in get_backward_walk_ops(outputs):
                with tf.init_scope():
                    self._unread_numbers = tf.zeros(numbers.shape, numbers.dtype)
            return outputs

        return cached(step, jit_compile=self._jit_compile)


class LoadedPolicy:
    """Maps an observation, or a batch of them, to actions in the user's units.

    After training on a table, it also takes a dict or frame of the raw columns, by name.
    For a Tuple or Dict action space, it gives a tuple or dict.
    Call `reset()` when an episode starts: planners and frame stacks remember earlier steps.
    """

    origin: Any = None  # The run and the step that it was loaded from. It is not public.

    def __init__(self, user_policy: UserPolicy, seed: int = 0) -> None:
        self.label = user_policy.label
        self.action_labels = user_policy.task.actions.labels
        self._task, self._layout = user_policy.task, user_policy.task.observations
        self._compiled = CompiledPolicy(user_policy)
        self._seed, self._n_calls, self._has_warned = seed, 0, False
        self._state: list[Any] | None = None
        self._held = self._readings = None  # Those of the last step, and of the last observation.

    def __call__(self, observation: Any, action_mask: Any = None, **extras: Any) -> Any:
        """A policy that was trained with masks needs one: True for each choice that is allowed.

        One that reaches goals needs `goal=`, unless the observation holds a `desired_goal`. One
        that aims at a return needs `previous_reward=` after an episode's first step.
        `noise=` replaces a random policy's own draws by those that an export was given.
        """
        noise = extras.pop("noise", None)
        parts, single = self._inputs(observation, action_mask, extras)
        if self._n_calls == 0 and isinstance(observation, np.ndarray | list | tuple):
            self._warn_of_swapped_columns(parts[0])
        seed, state = (self._seed, self._n_calls), self._state_for(len(parts[0]))
        if noise is None:
            action, self._state = self._compiled.step(parts, state, seed)
        else:
            action, self._state = self._compiled.step_with_noise(parts, state, noise)
        self._n_calls, self._held = self._n_calls + 1, self._readings
        return self._task.actions.nested(action[0] if single else action)

    def by_column(self, action: Any) -> dict[str, Any]:
        """One of its actions, or a batch, under the table's column names, with labels as text."""
        layout, action = self._task.actions, np.asarray(action)
        if layout.parts or not layout.names:
            raise InputError("The policy's actions are not the columns of a table.")
        if layout.labels:
            return {" + ".join(layout.names): np.array(layout.labels)[action].tolist()}
        rows = action.reshape(*action.shape[: action.ndim - len(layout.shape)], len(layout.names))
        columns = zip(
            np.moveaxis(rows, -1, 0), layout.texts or [()] * len(layout.names), strict=True
        )
        cells = (np.array(labels)[c.astype(int)] if labels else c for c, labels in columns)
        return {name: each.tolist() for name, each in zip(layout.names, cells, strict=True)}

    def reset(self, seed: int | None = None) -> None:
        """Forgets the episode. With a seed, the noise also starts again from it."""
        self._state = self._held = None
        if seed is not None:
            self._seed, self._n_calls = seed, 0

    def explain(
        self, observation: Any, action_mask: Any = None, **extras: Any
    ) -> dict[str, np.ndarray]:
        """What lies behind the next action, such as a plan. It does not advance the policy."""
        parts, single = self._inputs(observation, action_mask, extras)
        seed = (self._seed, self._n_calls)
        found = self._compiled.explain(parts, self._state_for(len(parts[0])), seed)
        return {name: value[0] if single else value for name, value in found.items()}

    def distribution(self, observation: Any, action_mask: Any = None, **extras: Any) -> Any:
        """A TFP distribution over the next action, in the user's units. It does not advance."""
        parts, single = self._inputs(observation, action_mask, extras)
        found = self._compiled.distribution(parts, self._state_for(len(parts[0])))
        return densities.to_user(self._task.actions, found[0] if single else found)

    def _inputs(
        self, observation: Any, mask: Any, extras: dict[str, Any]
    ) -> tuple[list[np.ndarray], bool]:
        parts, single = self._parts(observation)
        n, taken = len(parts[0]), [part.name for part in self._task.extra_inputs]
        if unwanted := [name for name in extras if name not in taken]:
            inside = (
                " Its goal is the observation's desired_goal." if self._task.desired_goal else ""
            )
            raise InputError(f"The policy takes no {unwanted[0]}.{inside}")
        if GOAL in taken:
            parts.append(goal_rows(self._task, extras.get(GOAL), n))
        if PREVIOUS_REWARD in taken:
            parts.append(self._rewards(extras.get(PREVIOUS_REWARD), n))
        if not self._task.masked:
            if mask is not None:
                raise InputError("The policy was trained with no action masks, so it takes none.")
            return parts, single
        size = self._task.actions.size
        shape = (size,) if single else (len(parts[0]), size)
        if mask is None or np.shape(mask) != shape or not np.isin(mask, (0, 1)).all():
            raise InputError(
                f"The policy was trained with action masks, so it needs an action_mask of shape "
                f"{shape}, holding True or False for each of {self._task.actions.describe()}."
            )
        rows = np.asarray(mask, np.float32).reshape(len(parts[0]), -1)
        if not rows.any(axis=1).all():
            raise InputError(
                f"The action_mask of row {rows.any(axis=1).argmin()} allows no action."
            )
        return [*parts, rows], single

    def _warn_of_swapped_columns(self, rows: np.ndarray) -> None:
        """An array has no names, and the policy's order of columns may not be the file's."""
        names, seen = self._layout.names, self._task.observation_statistics
        if seen is None or len(names) < 2 or rows.shape[1:] != (len(names),):
            return
        low, high = np.array(seen.low), np.array(seen.high)
        is_far = ((rows < 2 * low - high) | (rows > 2 * high - low)).all(axis=0) & (low < high)
        for column in np.flatnonzero(is_far)[:1]:
            console.warn(
                f"{names[column]} is {rows[0, column]:.4g}, but lay between {low[column]:.4g} and "
                f"{high[column]:.4g} in training. An array must hold {', '.join(names)}, in that "
                "order. A dict or frame may hold them in any."
            )

    def _rewards(self, given: Any, n: int) -> np.ndarray:
        if given is None and self._state is not None and not self._has_warned:
            console.warn("The policy was given no previous_reward, so it takes every reward for 0.")
            self._has_warned = True
        with contextlib.suppress(TypeError, ValueError):
            rewards = np.broadcast_to(np.asarray(0 if given is None else given, np.float32), (n,))
            if np.isfinite(rewards).all():
                return rewards.copy()
        raise InputError("previous_reward must be a finite number, or one for each observation.")

    def _state_for(self, n: int) -> list[Any]:
        if self._state is None:
            return self._compiled.initial_state(n)
        if self._state and len(self._state[0]) != n:
            raise InputError(
                f"The policy holds the state of {len(self._state[0])} episodes but was given {n}. "
                "Call reset() first."
            )
        return self._state

    def _parts(self, observation: Any) -> tuple[list[np.ndarray], bool]:
        observation, self._readings = self._layout.from_columns(observation, self._held)
        try:
            parts = [np.asarray(p.pick(observation), np.float32) for p in self._layout.parts]
        except (KeyError, IndexError, TypeError, ValueError) as error:
            raise InputError(
                f"An observation must hold {self._layout.describe()}: {error!r}"
            ) from error
        single = parts[0].shape == self._layout.parts[0].shape
        parts = [part[None] for part in parts] if single else parts
        for part, expected in zip(parts, self._layout.parts, strict=True):
            if part.shape != (*parts[0].shape[:1], *expected.shape):
                raise InputError(
                    f"An observation must hold {self._layout.describe()}, with or without a "
                    f"leading batch axis, not shape {part.shape[single:]}."
                )
            if not np.isfinite(part).all():
                raise InputError("The observation holds NaN or an infinite value.")
            if expected.categories:
                expected.require_categories(part)
        return parts, single
