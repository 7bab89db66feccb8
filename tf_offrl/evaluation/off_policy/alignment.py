"""Matching a policy's columns to those of a log, which may list them in another order."""

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core import units
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset


class Alignment:
    """Converts between the agent's units of a policy's `task` and those of the `log`."""

    def __init__(self, task: Task, log: Dataset, owner: str) -> None:
        self._task, self._theirs, self._ours = task, log.action_layout, task.actions
        self._columns = _observation_columns(task.observations, log.observation_layout, owner)
        self._places = _action_places(task.actions, log.action_layout, owner)
        self._labels = _label_places(task.actions, log.action_layout, self._places, owner)

    def observation(self, frame: tf.Tensor) -> tf.Tensor:
        return units.observation_to_agent(self._task, tf.gather(frame, self._columns, axis=1))

    def choices(self, values: tf.Tensor) -> tf.Tensor:
        """From a value for each of the log's choices, such as a mask, to the policy's."""
        return tf.gather(values, self._places, axis=1)

    def choices_to_log(self, values: tf.Tensor) -> tf.Tensor:
        return values @ tf.one_hot(self._places, self._theirs.size)

    def past_action(self, features: tf.Tensor) -> tf.Tensor:
        if self._ours.discrete:
            return self.choices(features)
        given = self.choices(self._theirs.centre + self._theirs.half_width * features)
        given = _recounted(given, {at: _inverse(*each) for at, each in self._labels.items()})
        # Zeros stand for the actions before an episode's start, in any units.
        is_filler = tf.reduce_all(features == 0, axis=1, keepdims=True)
        return tf.where(is_filler, 0.0, units.action_to_agent(self._ours, given))

    def action_to_log(self, action: tf.Tensor) -> tf.Tensor:
        if self._ours.discrete:
            return tf.gather(self._places, action)
        given = tf.reshape(units.action_to_user(self._ours, action), (-1, self._ours.size))
        given = _recounted(given, {at: places for at, (places, _) in self._labels.items()})
        given = tf.gather(given, self._places.argsort(), axis=1)
        # Not clipped to the log's bounds, which would put another policy in this one's place.
        given = (given - self._theirs.centre) / self._theirs.half_width
        return given + 0 * action  # The policy's own clipping may hide a NaN.


def _observation_columns(
    ours: ObservationLayout, theirs: ObservationLayout, owner: str
) -> np.ndarray:
    if ours.names and theirs.names:
        if lacking := [name for name in ours.names if name not in theirs.names]:
            raise InputError(f"{owner} acts on {lacking[:10]}, which the judged data lacks.")
        return np.array([theirs.names.index(name) for name in ours.names], np.int32)
    if ours.shape != theirs.shape:
        raise InputError(
            f"{owner} takes observations of {ours.describe()}, but the judged data's are "
            f"{theirs.describe()}."
        )
    return np.arange(ours.size, dtype=np.int32)


def _action_places(ours: ActionLayout, theirs: ActionLayout, owner: str) -> np.ndarray:
    """Where each of the policy's choices or coordinates lies among the log's."""
    are_named = ours.names and theirs.names
    if ours.discrete:
        own, logged = ([*map(side.name_of, range(len(side.values)))] for side in (ours, theirs))
        fits = set(own) <= set(logged) and (not are_named or ours.names == theirs.names)
    else:
        own, logged = (
            list(side.names) if are_named else [*map(str, range(side.size))]
            for side in (ours, theirs)
        )
        fits = not theirs.discrete and sorted(own) == sorted(logged) and ours.size == theirs.size
        if fits and len(own) != ours.size:  # One column holds several numbers.
            fits, own = own == logged, [*map(str, range(ours.size))]
            logged = own
    if not fits:
        raise InputError(
            f"{owner} chooses {_described(ours)}, but the judged data's actions are "
            f"{_described(theirs)}. Judge it on its own."
        )
    place_of = {name: index for index, name in enumerate(logged)}
    return np.array([place_of[name] for name in own], np.int32)


def _label_places(
    ours: ActionLayout, theirs: ActionLayout, places: np.ndarray, owner: str
) -> dict[int, tuple[list[int], int]]:
    """For each coordinate of text: where its labels lie among the log's, and how many those are."""
    found = {}
    for index, place in enumerate(places if ours.texts or theirs.texts else ()):
        own, logged = ours.texts and ours.texts[index], theirs.texts and theirs.texts[place]
        if not set(own) <= set(logged) or (logged and not own):
            raise InputError(
                f"{owner} chooses {_described(ours)}, but the judged data's actions are "
                f"{_described(theirs)}. Judge it on its own."
            )
        if own != logged:
            found[index] = [logged.index(label) for label in own], len(logged)
    return found


def _inverse(places: list[int], n_logged: int) -> list[int]:
    """A label that the policy never saw stands as its first."""
    return [places.index(place) if place in places else 0 for place in range(n_logged)]


def _recounted(actions: tf.Tensor, tables: dict[int, list[int]]) -> tf.Tensor:
    if not tables:
        return actions
    columns = tf.unstack(actions, axis=1)
    for index, table in tables.items():
        label = tf.clip_by_value(tf.cast(columns[index] + 0.5, tf.int32), 0, len(table) - 1)
        columns[index] = tf.gather(np.array(table, np.float32), label)
    return tf.stack(columns, axis=1)


def _described(layout: ActionLayout) -> str:
    return f"{list(layout.names)}, {layout.describe()}" if layout.names else layout.describe()
