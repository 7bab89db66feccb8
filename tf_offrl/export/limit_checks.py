"""The limits that an export can check by itself, from the observation and its own action."""

import functools
from collections.abc import Sequence

import tensorflow as tf

from tf_offrl.core import formula_tensors
from tf_offrl.core.limits import Outcome
from tf_offrl.core.task import Task

# The offsets in time of observations, and of actions. A limit on the next observation alone was
# broken a step ago if it holds for the present one.
_CHECKABLE = (({0}, {0}), ({1}, set[int]()))


def checked(task: Task) -> list[Outcome]:
    return [
        limit
        for limit in task.limits
        if limit.kind == "never"
        and any(
            formula_tensors.is_readable(limit.formula, task.observations, task.actions, offsets)
            for offsets in _CHECKABLE
        )
    ]


def are_kept(
    task: Task, limits: Sequence[Outcome], observation: tf.Tensor, action: tf.Tensor
) -> tf.Tensor:
    """For each row. Both are flat and in the user's units, with a discrete action one-hot."""
    given = task.observations, task.actions, {0: observation, 1: observation}, {0: action}

    def is_kept(limit: Outcome) -> tf.Tensor:
        # A converter may fold away what tells > from >= in a margin, so the condition settles ties.
        margin = formula_tensors.on_tensors(limit.formula, *given, as_margin=True)
        return (margin < 0) | (formula_tensors.on_tensors(limit.formula, *given) == 0)

    return functools.reduce(tf.logical_and, map(is_kept, limits))
