"""Scoring a mixed action, with a gradient that leads to its best choices."""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.layouts import ActionLayout

Score = Callable[[tf.Tensor], tf.Tensor]


def score_nearest(layout: ActionLayout, score: Score, actions: tf.Tensor) -> tf.Tensor:
    """`score` of the nearest valid actions, of which several may stand along the last axis.

    `score` maps [batch, (n,) size] to [members, batch, (n)]. It is fitted only at a choice's
    levels, where its own slope is arbitrary, so the gradient comes from their scores instead.
    """
    size = actions.shape[-1]
    each = tf.split(actions, size // layout.size, axis=-1)
    taken = tf.concat([units.snap(layout, one) for one in each], axis=-1)
    levels = {
        first + index: ((np.array(own) - layout.centre[index]) / layout.half_width[index])
        for first in range(0, size, layout.size)
        for index, own in enumerate(layout.levels)
        if len(own) > 1
    }
    if not levels:
        return score(taken)
    columns = np.eye(size, dtype=bool)

    def along(index: int, upstream: tf.Tensor) -> tf.Tensor:
        at = levels[index].astype(np.float32)
        others = tf.where(columns[index], at[:, None], taken[..., None, :])
        scores = score(tf.reshape(others, (tf.shape(taken)[0], -1, size)))
        scores = tf.reshape(scores, tf.concat([tf.shape(upstream), [len(at)]], 0))
        slopes = _slope_of_concave_hull(at, scores, actions[..., index])
        return tf.reduce_sum(upstream * slopes, 0)[..., None] * columns[index]

    @tf.custom_gradient  # Only a loss that moves the actions pays for the other levels' scores.
    def with_slopes(scores: tf.Tensor, _: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return tf.identity(scores), lambda up: (up, sum(along(index, up) for index in levels))

    is_choice = columns[list(levels)].any(axis=0)
    return with_slopes(score(tf.where(is_choice, tf.stop_gradient(taken), taken)), actions)


def _slope_of_concave_hull(levels: np.ndarray, scores: tf.Tensor, at: tf.Tensor) -> tf.Tensor:
    """The hull bridges a poor level between two better ones, where a climb would otherwise stop.

    Its slope is the least, over the levels to the left, of the steepest chord to the right.
    """
    gaps = levels - levels[:, None]
    chords = (scores[..., None, :] - scores[..., None]) / np.where(gaps > 0, gaps, 1)
    is_left = at[..., None] > np.array([-np.inf, *levels[1:-1], np.inf], np.float32)
    steepest = tf.reduce_max(tf.where(is_left[..., None, :], -np.inf, chords), -1)
    return tf.reduce_min(tf.where(is_left, steepest, np.inf), -1)
