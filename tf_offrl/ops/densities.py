"""TensorFlow Probability, and its distributions over actions in the user's units."""

import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base.tf_agents_import import legacy_keras
from tf_offrl.core.layouts import ActionLayout


@functools.cache
def tfp() -> Any:
    """Imported when a density is first needed: it is slow, and acting needs none."""
    with legacy_keras():
        import tensorflow_probability

        tensorflow_probability.distributions.Normal  # noqa: B018
    return tensorflow_probability


def transformed(distribution: Any, bijector: Any) -> Any:
    return _with_mode()(distribution, bijector)


def to_user(layout: ActionLayout, distribution: Any) -> Any:
    """From a distribution over [-1, 1] or over indices, to one over the user's own actions."""
    distributions, bijectors = tfp().distributions, tfp().bijectors
    if not layout.discrete:
        steps = [bijectors.Shift(layout.centre), bijectors.Scale(layout.half_width)]
        reshape = [bijectors.Reshape(layout.shape, [layout.size])] * (
            layout.shape != (layout.size,)
        )
        return transformed(distribution, bijectors.Chain([*reshape, *steps]))
    logits = distribution.logits_parameter()
    if layout.values == tuple(range(layout.size)):
        return distributions.Categorical(logits, dtype=tf.int64)
    return distributions.FiniteDiscrete(np.array(layout.values, np.int64), logits)


@functools.cache
def _with_mode() -> type:
    class TransformedAction(tfp().distributions.TransformedDistribution):  # type: ignore[misc]
        """Its `mode` is the image of the base's, which is the action of a greedy policy."""

        def _mode(self) -> tf.Tensor:  # TFP's way for a subclass to give `mode`.
            return self.bijector.forward(self.distribution.mode())

    return TransformedAction
