"""Conversions between the user's units and the agent's, in tensors."""

import math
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
    return tf.one_hot(action, layout.size) if layout.discrete else tf.clip_by_value(action, -1, 1)


def action_to_user(layout: ActionLayout, action: tf.Tensor) -> tf.Tensor:
    if layout.discrete:
        return tf.gather(tf.constant(layout.choices), action)
    scaled = layout.centre + layout.half_width * action
    low, high = np.array(layout.low, np.float32), np.array(layout.high, np.float32)
    return tf.reshape(tf.minimum(tf.maximum(scaled, low), high), (-1, *layout.shape))
