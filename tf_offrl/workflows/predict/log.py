"""A log as the policy takes it: in the run's own columns, with NaN for what cannot be used."""

import contextlib
import dataclasses
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.features import Encoding, Feature
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import ACTION_MASK, GOAL, Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.reading.blanks import UNREAD_ACTION, UNREAD_INPUTS, UNREAD_REWARD
from tf_offrl.envs import matching
from tf_offrl.runs.run import Run


@dataclasses.dataclass(frozen=True)
class Log:
    """`given` is in the file's own layouts, and `fitted` in the run's.

    Where `has_action` is false, the logged action was blank or is not one that the run knows, and
    `fitted` holds a filler.
    """

    given: Dataset
    fitted: Dataset
    has_action: np.ndarray


def read_log(run: Run, source: Any) -> Log:
    return as_log(run.task, run.read_to_act_on(source))


def as_log(task: Task, dataset: Dataset) -> Log:
    """`dataset` was read to act on."""
    given = _with_gaps(dataset)
    if task.masked and ACTION_MASK not in given.extras:
        raise InputError("The policy was trained with an action_mask, and the data has none.")
    if task.reads_rewards and not given.has_rewards:
        raise InputError("The policy is told what each action earned, and the data has no reward.")
    known, has_action = _with_known_actions(given, task.actions)
    fitted = matching.fit_to_task(_in_columns_of(task.observations, known), task)
    for warning in given.reader_warnings:
        console.warn(warning)
    if GOAL in (part.name for part in task.extra_inputs):
        console.say("The goal of each step is the last observation of its episode.")
    return Log(given, fitted, has_action)


def step_rows(dataset: Dataset) -> np.ndarray:
    """Which of the observations were acted on."""
    ends = dataset.observation_starts + dataset.lengths
    return np.delete(np.arange(len(dataset.observations)), ends)


def _with_gaps(dataset: Dataset) -> Dataset:
    """With NaN in place of the reader's fillers."""
    if UNREAD_INPUTS not in dataset.extras:
        return dataset
    observations, encoding = dataset.observations, dataset.observation_layout.encoding
    if (unread := dataset.extras[UNREAD_INPUTS]).any():
        observations, rows = observations.astype(np.float32), step_rows(dataset)
        observations[rows[unread.any(axis=1)]] = np.nan
        if encoding:
            kept = dataset.observations[rows]
            observations[rows] = np.where(unread[:, encoding.owners], np.nan, kept)
    rewards = np.where(dataset.extras[UNREAD_REWARD], np.float32(np.nan), dataset.rewards)
    return dataclasses.replace(dataset, observations=observations, rewards=rewards)


def _with_known_actions(dataset: Dataset, known: ActionLayout) -> tuple[Dataset, np.ndarray]:
    layout, actions = dataset.action_layout, dataset.actions
    is_known = ~dataset.extras.get(UNREAD_ACTION, np.zeros(len(actions), bool))
    if not is_known.any():
        filler = np.full(len(actions), known.values[0], "i4") if known.discrete else known.centre
        filler = filler if known.discrete else known.nearest(np.tile(filler, (len(actions), 1)))
        return dataclasses.replace(dataset, actions=filler, action_layout=known), is_known
    if ACTION_MASK in dataset.extras:  # Its flags stand for the choices, so those must agree.
        return dataset, is_known
    if (known.levels or layout.texts) and (found := matching.as_mixed(dataset, known)):
        actions, is_known = found[0], is_known & found[1]
        layout = dataclasses.replace(known, names=layout.names)
        filler = known.nearest(known.centre[None])
        actions = np.where(is_known[:, None], actions, filler)
    elif layout.labels and set(layout.labels) & set(known.labels):
        positions = [known.labels.index(n) if n in known.labels else -1 for n in layout.labels]
        actions = np.array(positions, np.int32)[actions]
        is_known &= actions >= 0
        layout = dataclasses.replace(known, names=layout.names)
    elif known.discrete and not (known.labels or layout.labels):
        given = layout.as_given(actions)
        if given[0].size == np.prod(known.shape) and (is_known & known.includes(given)).any():
            is_known &= known.includes(given)
    actions = actions[np.where(is_known, np.arange(len(actions)), is_known.argmax())]
    return dataclasses.replace(dataset, actions=actions, action_layout=layout), is_known


def _in_columns_of(stored: ObservationLayout, dataset: Dataset) -> Dataset:
    """Each cell is read as the run read its column. Other columns are left for the error."""
    ours, theirs = dataset.observation_layout.encoding, stored.encoding
    if not ours or not theirs:
        return dataset
    ours = ours.spelled_as(theirs)
    own = {feature.name: index for index, feature in enumerate(ours.features)}
    if own.keys() != {feature.name for feature in theirs.features}:
        return dataset
    blocks = []
    for wanted in theirs.features:
        feature = ours.features[own[wanted.name]]
        block = dataset.observations[:, ours.owners == own[wanted.name]]
        if feature != wanted and np.isnan(block[step_rows(dataset)]).all():
            block = np.full((len(block), wanted.size), np.nan)
        elif feature != wanted and (feature.shape or wanted.shape):
            return dataset
        elif feature != wanted:
            block = _recoded(block, feature, wanted)
        blocks.append(block)
    observations = np.concatenate(blocks, axis=1, dtype=np.float32)
    return dataclasses.replace(dataset, observations=observations, observation_layout=stored)


def _recoded(block: np.ndarray, feature: Feature, wanted: Feature) -> np.ndarray:
    """A log may have other categories than the run, or only numbers where it had text."""
    if feature.categories:
        cells, indices = list(feature.categories), block.argmax(axis=1)
    else:
        numbers, indices = np.unique(block[:, 0], return_inverse=True)
        cells = [np.format_float_positional(number, trim="-") for number in numbers]
    encoding, rows = Encoding((wanted,)), np.full((len(cells), wanted.size), np.nan, np.float32)
    for row, cell in zip(rows, cells, strict=True):
        with contextlib.suppress(InputError):  # An unseen category, or text that is no number.
            row[:] = encoding.encode({wanted.name: cell})
    return np.where(np.isnan(block).any(axis=1, keepdims=True), np.nan, rows[indices])
