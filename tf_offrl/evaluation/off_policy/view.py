"""The log as candidates see it: each observation with the steps before it, and its mask."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core import units
from tf_offrl.core.history import History
from tf_offrl.core.layouts import ObservationLayout, Part
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, Task
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.dataset import Dataset
from tf_offrl.sampling.derived import stacks_at


class SharedView:
    """A state that holds all that the policies act on, so that Q(s, a) can describe them."""

    def __init__(self, dataset: Dataset, policies: Sequence[UserPolicy]) -> None:
        self._logged, self._task = dataset, Task(dataset.observation_layout, dataset.action_layout)
        self._history = History(
            max(policy.history.frames for policy in policies),
            any(policy.history.actions for policy in policies),
        )
        self._masked = any(policy.task.masked for policy in policies)
        if self._masked and ACTION_MASK not in dataset.extras:
            raise InputError("A candidate was trained with action masks, and this data has none.")
        for policy in policies:
            bounds = [(a.low, a.high) for a in (policy.task.actions, dataset.action_layout)]
            if policy.history.actions and bounds[0] != bounds[1]:
                raise InputError("Runs with stack_actions must share their actions' bounds.")

    def dataset(self) -> Dataset:
        logged, n_rows = self._logged, len(self._logged.observations)
        if logged.observation_layout.has_images or (self._history.frames == 1 and not self._masked):
            return logged
        require_memory(8 * n_rows * sum(self._sizes()), "The stacked observations")
        stacks = stacks_at(logged, self._task, self._history, np.arange(n_rows))
        blocks = [stack.reshape(n_rows, -1) for stack in stacks]
        if self._masked:
            last = logged.starts + logged.lengths
            finals = logged.extras["next_action_mask"][last - 1]
            blocks.append(np.insert(logged.extras[ACTION_MASK], last, finals, axis=0))
        rows = np.concatenate(blocks, axis=1, dtype=np.float32)
        layout = ObservationLayout((Part((), rows.shape[1:]),))
        return dataclasses.replace(logged, observations=rows, observation_layout=layout)

    def act(self, policy: UserPolicy, rows: tf.Tensor, key: Key) -> tf.Tensor:
        """The policy's actions, in the user's units, on rows of `dataset()`."""
        task, own = policy.task, policy.history
        *frames, past, mask = tf.split(rows, self._sizes(), axis=1)
        seen = [units.observation_to_agent(task, frame) for frame in frames[-own.frames :]]
        taken = [past[:, -own.n_actions * task.actions.size :]] if own.actions else []
        action, _ = policy.on_stacks.act(
            own.join(task, seen, taken), {}, key, **policy.arguments(mask)
        )
        return units.action_to_user(task.actions, action)

    def _sizes(self) -> list[int]:
        frames, n = [self._task.observations.size] * self._history.frames, self._task.actions.size
        return [*frames, self._history.n_actions * n, self._masked * n]
