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
        reshape = (
            [bijectors.Reshape(layout.shape, [layout.size])]
            if layout.shape != (layout.size,)
            else []
        )
        return transformed(distribution, bijectors.Chain([*reshape, *steps]))
    if layout.switches:
        return _over_switches()(distribution, layout)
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


@functools.cache
def _over_switches() -> type:
    distributions = tfp().distributions

    class Switches(distributions.Distribution):  # type: ignore[name-defined]
        """The switches' positions, from a distribution over their numbered combinations."""

        def __init__(self, combinations: Any, layout: ActionLayout) -> None:
            self.combinations, self._layout = combinations, layout
            super().__init__(tf.int64, distributions.NOT_REPARAMETERIZED, False, True)

        def _batch_shape(self) -> tf.TensorShape:
            return self.combinations.batch_shape

        def _batch_shape_tensor(self) -> tf.Tensor:
            return self.combinations.batch_shape_tensor()

        def _event_shape(self) -> tf.TensorShape:
            return tf.TensorShape(self._layout.shape)

        def _sample_n(self, n: Any, seed: Any = None) -> tf.Tensor:
            return tf.gather(self._layout.choices, self.combinations.sample(n, seed))

        def _mode(self) -> tf.Tensor:
            return tf.gather(self._layout.choices, self.combinations.mode())

        def _entropy(self) -> tf.Tensor:
            return self.combinations.entropy()

        def _log_prob(self, action: tf.Tensor) -> tf.Tensor:
            rank = len(self._layout.shape)
            same = tf.expand_dims(action, -rank - 1) == self._layout.choices
            matches = tf.reduce_all(same, list(range(-rank, 0)))
            logs = tf.nn.log_softmax(self.combinations.logits_parameter())
            return tf.reduce_max(tf.where(matches, logs, -np.inf), axis=-1)

    return Switches
