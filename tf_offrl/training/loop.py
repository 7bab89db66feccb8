"""The loop of updates that is compiled: it ends early at a metric that is not finite."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

# From the step and the inputs, an update and its metrics, in one vector.
Step = Callable[..., tf.Tensor]


def run_loop(
    cycle: Sequence[Step], span: tf.Tensor, sums: list[tf.Tensor], inputs: Sequence[Any]
) -> Any:
    """The step reached, and for each update of the cycle, its metrics added to `sums`."""

    def unfinished(step: tf.Tensor, sums: list[tf.Tensor]) -> tf.Tensor:
        return (step < span[1]) & tf.reduce_all(tf.math.is_finite(tf.concat(sums, axis=-1)))

    def advance(step: tf.Tensor, sums: list[tf.Tensor]) -> Any:
        branches = [
            functools.partial(add_step, cycle, index, step, sums, inputs)
            for index in range(len(cycle))
        ]
        if len(branches) == 1:
            return step + 1, branches[0]()
        return step + 1, tf.switch_case(step % len(branches), branches)

    return tf.while_loop(unfinished, advance, (span[0], sums), parallel_iterations=1)


def add_step(
    cycle: Sequence[Step], index: int, step: tf.Tensor, sums: list[tf.Tensor], inputs: Sequence[Any]
) -> list[tf.Tensor]:
    return [*sums[:index], sums[index] + cycle[index](step, *inputs), *sums[index + 1 :]]
