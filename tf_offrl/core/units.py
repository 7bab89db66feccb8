"""Conversions between the user's units and the agent's, in tensors."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import Task


def flatten_observation(layout: ObservationLayout, parts: Sequence[tf.Tensor]) -> tf.Tensor:
    """Joins one float32 batch per part."""
    if layout.is_image:
        return layout.parts[0].channels_last(parts[0], tf)
    blocks = []
    for part, values in zip(layout.parts, parts, strict=True):
        rows = tf.reshape(values, (-1, math.prod(part.shape)))
        if not part.categories:
            blocks.append(rows)
        for column, (n, start) in enumerate(zip(part.categories, part.starts, strict=True)):
            blocks.append(tf.one_hot(tf.cast(rows[:, column], tf.int32) - start, n))
    return tf.concat(blocks, axis=1)


def split_observation(layout: ObservationLayout, flat: tf.Tensor) -> list[tf.Tensor]:
    """A batch for each part: images with their channels last, and the rest as vectors."""
    if layout.is_image:
        return [flat]
    blocks = tf.split(flat, [part.size for part in layout.parts], axis=-1)
    return [
        part.channels_last(block, tf) if part.image else block
        for part, block in zip(layout.parts, blocks, strict=True)
    ]


def unpacked(layout: ObservationLayout, stored: tf.Tensor) -> tf.Tensor:
    """Flat observations from their stored rows, which `data.packed` describes."""
    if not layout.is_packed:
        return stored
    n_numbers = int((~layout.pixels).sum())
    pixels = tf.cast(stored[..., 4 * n_numbers :], tf.float32)
    if not n_numbers:
        return pixels
    shape = tf.concat([tf.shape(stored)[:-1], [n_numbers, 4]], axis=0)
    words = tf.reshape(stored[..., : 4 * n_numbers], shape)
    sources, used, blocks = (
        {False: tf.bitcast(words, tf.float32), True: pixels},
        Counter[bool](),
        [],
    )
    for part in layout.parts:
        blocks.append(sources[part.image][..., used[part.image] : used[part.image] + part.size])
        used[part.image] += part.size
    return tf.concat(blocks, axis=-1)


def observation_to_agent(task: Task, flat: tf.Tensor) -> tf.Tensor:
    """Pixels go to [0, 1], and the other numbers are standardised if the task says so."""
    observation, layout, chosen = tf.cast(flat, tf.float32), task.observations, task.normalization
    if layout.is_image:
        return observation / 255.0
    if task.desired_goal:  # It would give away where the logged episode was heading.
        shown = np.ones(layout.size, "f4")
        shown[task.desired_goal] = 0
        observation *= shown
    if not chosen.observation_scale and not layout.has_images:
        return observation
    shift, scale = np.zeros(layout.size, "f4"), np.full(layout.size, 255, "f4")
    shift[~layout.pixels] = chosen.observation_shift or 0
    scale[~layout.pixels] = chosen.observation_scale or 1
    if task.desired_goal:
        shift[task.desired_goal] = 0
    return (observation - shift) / scale


def goal_to_agent(task: Task, goal: tf.Tensor) -> tf.Tensor:
    """A goal is scaled as its columns of the observation are."""
    chosen, columns = task.normalization, list(task.goal_columns)
    if not chosen.observation_scale:
        return goal
    shift, scale = np.array([chosen.observation_shift, chosen.observation_scale], "f4")[:, columns]
    return (goal - shift) / scale


def reward_to_agent(task: Task, reward: tf.Tensor) -> tf.Tensor:
    if task.normalization.clip_rewards:
        reward = tf.clip_by_value(reward, -1.0, 1.0)
    return (reward - task.normalization.reward_shift) * task.normalization.reward_scale


def action_to_agent(layout: ActionLayout, action: tf.Tensor) -> tf.Tensor:
    if layout.discrete:
        return tf.reduce_sum(tf.cast(action[..., None] > layout.values, tf.int32), axis=-1)
    return tf.clip_by_value((action - layout.centre) / layout.half_width, -1.0, 1.0)


def action_features(layout: ActionLayout, action: tf.Tensor) -> tf.Tensor:
    """An action in the agent's units, as a network's input."""
    if layout.discrete:
        return tf.one_hot(action, layout.size)
    return snap(layout, tf.clip_by_value(action, -1, 1))


def snap(layout: ActionLayout, action: tf.Tensor) -> tf.Tensor:
    """The nearest mixed action that can be taken, in the agent's units, for any leading axes.

    The gradient passes straight through (Bengio et al., arXiv 1308.3432).
    """
    if not layout.mixed:
        return action
    held = tf.stop_gradient(action)
    taken = nearest_action(layout, layout.centre + layout.half_width * held)
    is_free = ~(layout.is_choice | np.array(layout.whole or False))
    return tf.where(is_free, held, (taken - layout.centre) / layout.half_width) + (action - held)


def nearest_action(layout: ActionLayout, amounts: tf.Tensor) -> tf.Tensor:
    """The nearest action in the box that can be taken. Both are flat, in the user's units."""
    if layout.whole:
        amounts = tf.where(np.array(layout.whole), tf.floor(amounts + 0.5), amounts)
    low, high = np.array(layout.low, np.float32), np.array(layout.high, np.float32)
    amounts = tf.minimum(tf.maximum(amounts, low), high)
    if not layout.levels:
        return amounts
    most = max(2, *map(len, layout.levels))
    table = np.array([np.pad(each or [0], (0, most), "edge")[:most] for each in layout.levels])
    table = table.astype(np.float32)
    is_past = amounts[..., None] > (table[:, 1:] + table[:, :-1]) / 2
    index = tf.reduce_sum(tf.cast(is_past, tf.int32), -1) + most * np.arange(
        layout.size, dtype="i4"
    )
    return tf.where(layout.is_choice, tf.gather(table.ravel(), index), amounts)


def action_to_user(layout: ActionLayout, action: tf.Tensor) -> tf.Tensor:
    if layout.discrete:
        return tf.gather(tf.constant(layout.choices), action)
    taken = nearest_action(layout, layout.centre + layout.half_width * action)
    return tf.reshape(taken, (-1, *layout.shape))
