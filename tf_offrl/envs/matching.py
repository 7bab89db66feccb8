"""Checking that an environment and a dataset describe the same task."""

import dataclasses
import math
from collections.abc import Sequence

import gymnasium
import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.features import as_numbers, category, loose
from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.core.task import Task
from tf_offrl.data import arrays
from tf_offrl.data.dataset import MASKS, Dataset
from tf_offrl.data.reading.actions import bounded_by_data


def fit_to_environment(dataset: Dataset, env: gymnasium.Env, name: str) -> Dataset:
    """Takes from the environment whichever spaces the data does not declare itself."""
    observations, actions = dataset.observation_layout, dataset.action_layout
    offered = ObservationLayout.from_space(env.observation_space)
    if not dataset.declares_observations and len(observations.parts) == 1:
        if (offered.shape, offered.is_image) == (observations.shape, observations.is_image):
            observations = dataclasses.replace(
                offered, names=observations.names, encoding=observations.encoding
            )
    accepted = ActionLayout.from_space(env.action_space)
    if not dataset.declares_actions:
        dataset, actions = _adopt_actions(dataset, accepted)
    require_same_spaces(observations, actions, env, name, "the data")
    return _with_layouts(dataset, dataset.actions, observations, actions)


def fit_to_task(dataset: Dataset, task: Task) -> Dataset:
    """Gives the data the layouts of an earlier run, if it holds the same kind of rows."""
    dataset = _with_columns_as_in(with_pixels_as_in(dataset, task.observations), task.observations)
    observations, actions = dataset.observation_layout, dataset.action_layout
    logged, adopted = dataset.actions, actions
    if (task.actions.levels or actions.texts) and (found := as_mixed(dataset, task.actions)):
        logged, is_known = found
        if not is_known.all():
            raise InputError(
                f"The data's actions ({actions.describe()}) hold a choice that the run never saw "
                f"({task.actions.describe()})."
            )
    elif actions.labels and set(actions.labels) <= set(task.actions.labels):
        logged = np.array([task.actions.labels.index(label) for label in actions.labels], "i4")[
            logged
        ]
    elif not (task.actions.discrete or actions.labels or dataset.declares_actions):
        # In a quiet month, amounts may be a few whole numbers, and pass for choices.
        logged = actions.as_given(logged).reshape(len(logged), -1).astype(np.float32, copy=False)
    elif not actions.labels and not task.actions.labels:
        changed, adopted = _adopt_actions(dataset, task.actions)
        logged = changed.actions
    if task.actions.discrete:
        fits = logged.ndim == 1 and bool(np.isin(logged, task.actions.values).all())
        fits = fits and adopted.switches == task.actions.switches
        fits = fits and set(actions.labels) <= set(task.actions.labels)
    else:
        fits = logged.shape[1:] == (task.actions.size,)
    renamed = observations.names and task.observations.names not in ((), observations.names)
    if len(actions.names) > 1 and task.actions.names:
        _require_same_columns(actions.names, task.actions.names, "action")
    if not fits and actions.discrete and task.actions.discrete:
        ours, theirs = (set(map(a.name_of, range(a.size))) for a in (actions, task.actions))
        if unseen := sorted(ours - theirs):
            raise InputError(f"The data has the actions {unseen[:10]}, which the run never saw.")
    if not fits or renamed or observations.shape != task.observations.shape:
        raise InputError(
            f"The data ({observations.describe()}; actions {actions.describe()}) has other columns "
            f"or spaces than the run ({task.observations.describe()}; {task.actions.describe()})."
        )
    return _with_layouts(dataset, logged, task.observations, task.actions)


def as_mixed(dataset: Dataset, known: ActionLayout) -> tuple[np.ndarray, np.ndarray] | None:
    """The actions in the numbers of `known`, and which of them hold only choices that it has.

    Other data may lack some labels, and then counts the rest differently.
    """
    layout = dataset.action_layout
    if known.discrete or layout.labels or math.prod(layout.shape) != known.size:
        return None
    rows = layout.as_given(dataset.actions).reshape(-1, known.size).astype(np.float32)
    none = ((),) * known.size
    for index, (ours, theirs) in enumerate(
        zip(layout.texts or none, known.texts or none, strict=True)
    ):
        if ours or theirs:
            seen, codes = np.unique(rows[:, index], return_inverse=True)
            cells = [ours[int(number)] if ours else str(number) for number in seen]
            positions = {category(label): position for position, label in enumerate(theirs)}
            positions |= {label: position for position, label in enumerate(theirs)}
            found = [positions.get(c, positions.get(category(c), math.nan)) for c in cells]
            rows[:, index] = (np.array(found) if theirs else as_numbers(cells))[codes]
    return rows, known.includes(rows) & np.isfinite(rows).all(axis=1)


def _with_columns_as_in(dataset: Dataset, stored: ObservationLayout) -> Dataset:
    """Other data may list the same columns in another order, or lack some of their categories."""
    layout = dataset.observation_layout
    ours, theirs = layout.table, stored.table
    if not ours or not theirs or layout.names == stored.names:
        return dataset
    ours = ours.spelled_as(theirs)
    given, wanted = ([feature.name for feature in table.features] for table in (ours, theirs))
    _require_same_columns(given, wanted, "observation")
    positions = {name: index for index, name in enumerate(stored.names)}
    if unseen := [name for name in ours.names if name not in positions]:
        raise InputError(f"The data holds {', '.join(unseen[:10])}, which the run never saw.")
    if any(f not in theirs.features for f in ours.features if not f.categories):
        return dataset  # A list of another length.
    observations = arrays.aligned_zeros((len(dataset.observations), stored.size), np.float32)
    observations[:, [positions[name] for name in ours.names]] = dataset.observations
    return dataclasses.replace(dataset, observations=observations, observation_layout=stored)


def _require_same_columns(ours: Sequence[str], theirs: Sequence[str], role: str) -> None:
    lacking, unknown = (
        [name for name in one if loose(name) not in others][:10]
        for one, others in ((theirs, set(map(loose, ours))), (ours, set(map(loose, theirs))))
    )
    if lacking or unknown:
        problems = [
            f"{verb} {names}" for verb, names in (("lacks", lacking), ("adds", unknown)) if names
        ]
        raise InputError(
            f"The data's {role} has other columns than the run's: it {' and '.join(problems)}."
        )


def _with_layouts(
    dataset: Dataset, logged: np.ndarray, observations: ObservationLayout, actions: ActionLayout
) -> Dataset:
    columns, own = dataset.extras, dataset.action_layout
    choices, own_choices = (list(map(a.name_of, range(len(a.values)))) for a in (actions, own))
    if "action_mask" in columns and choices != own_choices:
        if not set(own_choices) <= set(choices):
            raise InputError(
                f"The data's action mask covers {own.describe()}, but the actions are "
                f"{actions.describe()}."
            )
        position_of = {choice: index for index, choice in enumerate(choices)}
        positions = np.array([position_of[choice] for choice in own_choices])
        moved = {name: np.zeros((len(logged), actions.size), bool) for name in MASKS}
        for name in MASKS:  # Choices that the masks lacked are forbidden.
            moved[name][:, positions] = columns[name]
        columns = {**columns, **moved}
    return dataclasses.replace(
        dataset,
        actions=logged,
        observation_layout=observations,
        action_layout=actions,
        extras=columns,
    )


def with_pixels_as_in(dataset: Dataset, stored: ObservationLayout) -> Dataset:
    """1.0.0 took channels-first images, and those in a Dict, for numbers. Its runs still do."""
    ours = dataset.observation_layout
    same_arrays = [(p.path, p.shape) for p in ours.parts] == [
        (p.path, p.shape) for p in stored.parts
    ]
    if not same_arrays or not ours.has_images or ours.parts == stored.parts:
        return dataset
    nested = ours.unflatten(dataset.observations)
    observations = stored.flatten([part.pick(nested) for part in stored.parts])
    return dataclasses.replace(dataset, observations=observations, observation_layout=stored)


def require_same_spaces(
    observations: ObservationLayout,
    actions: ActionLayout,
    env: gymnasium.Env,
    name: str,
    owner: str,
) -> None:
    offered = ObservationLayout.from_space(env.observation_space)
    resized = offered.is_image and observations.is_image and offered.shape != observations.shape
    if _outline(offered) != _outline(observations) or resized:
        raise InputError(
            f"The observations of {name} ({offered.describe()}) differ from those of {owner} "
            f"({observations.describe()}). Check --env_name."
        )
    accepted = ActionLayout.from_space(env.action_space)
    if not _can_play(actions, accepted):
        raise InputError(
            f"The actions of {name} ({accepted.describe()}) differ from those of {owner} "
            f"({actions.describe()}). Check --env_name."
        )


def _adopt_actions(dataset: Dataset, accepted: ActionLayout) -> tuple[Dataset, ActionLayout]:
    logged, layout = dataset.actions, dataset.action_layout
    if layout.labels or layout.texts:
        return dataset, layout
    given, width = layout.as_given(logged), math.prod(accepted.shape)
    ours, theirs = (list(map(loose, side.names)) for side in (layout, accepted))
    if accepted.parts and ours != theirs and sorted(ours) == sorted(theirs):
        order = [ours.index(name) for name in theirs]  # A Dict's keys name the table's columns.
        given = given[:, order]
        logged = logged if layout.discrete else given
        layout = dataclasses.replace(accepted, names=tuple(layout.names[i] for i in order))
    if accepted.discrete and given[0].size == width and accepted.includes(given).all():
        logged = accepted.as_stored(given).astype(np.int32)
    elif not accepted.discrete and not layout.switches and logged[0].size == accepted.size:
        if layout.discrete:  # Whole numbers may be amounts, but only if they span the box.
            if (
                np.ptp(logged) < 2
                or logged.min() < accepted.low[0]
                or logged.max() > accepted.high[0]
            ):
                return dataset, layout
            logged = logged[:, None].astype(np.float32)
        if not accepted.includes(logged).all():
            return dataset, dataset.action_layout
        if dataset.reading and dataset.reading.settings.action_type and not accepted.mixed:
            accepted = dataclasses.replace(accepted, levels=layout.levels, whole=layout.whole)
        accepted = bounded_by_data(accepted, logged)
    else:
        return dataset, dataset.action_layout
    adopted = dataclasses.replace(accepted, names=layout.names)
    return dataclasses.replace(dataset, actions=logged), adopted


def _outline(layout: ObservationLayout) -> object:
    return [(p.path, math.prod(p.shape), p.categories, p.starts) for p in layout.parts]


def _can_play(actions: ActionLayout, accepted: ActionLayout) -> bool:
    if actions.discrete or accepted.discrete:
        return (actions.values, actions.switches) == (accepted.values, accepted.switches)
    if actions.size != accepted.size:
        return False
    ours, theirs = np.array([actions.low, actions.high]), np.array([accepted.low, accepted.high])
    none = ((),) * actions.size
    pairs = zip(actions.levels or none, accepted.levels or none, strict=True)
    if actions.texts or not all(own and set(own) <= set(other) for own, other in pairs if other):
        return False
    is_inside = actions.is_choice & (ours[0] >= theirs[0]) & (ours[1] <= theirs[1])
    return bool((np.isclose(ours, theirs, rtol=1e-5) | np.isinf(theirs) | is_inside).all())
