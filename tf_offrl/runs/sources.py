"""From what the user typed after --dataset to a dataset and its environment."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.limits import Outcome
from tf_offrl.core.task import Task
from tf_offrl.data import holdout, limits, overlap
from tf_offrl.data.columns import Reading, Request
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import minari_root, opening
from tf_offrl.data.formats.arrays import D4RL_NOTE
from tf_offrl.data.reading import settle
from tf_offrl.envs import examples, matching, registration
from tf_offrl.envs.recipes import EnvironmentUnavailable, EnvRecipe


def split_source(source: Any) -> tuple[str | None, Any]:
    """What a run stores as its dataset's name, and the data itself if it is in memory."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), None
    return source.source if isinstance(source, Dataset) else None, source


def load_data(
    experiment: Experiment,
    given: Any = None,
    reading: Reading | None = None,
    outcomes: Sequence[Outcome] = (),
    **options: Any,
) -> Dataset:
    """The data as training sees it. An environment that only the data names is never made.

    `reading` is an earlier one to follow, and `options` are further fields of a `Request`.
    The experiment's limits get columns in the extras, and so do any further `outcomes`.
    """
    recipe = _named_environment(experiment)
    dataset = _read(experiment, given, recipe, reading, outcomes, **options)
    return _settled(dataset, recipe, experiment)


def find_environment(experiment: Experiment) -> EnvRecipe | None:
    """The named environment, or else the one that the experiment's data was logged in."""
    if experiment.env_name or not experiment.dataset:
        return _named_environment(experiment)
    return _own_environment(_read(experiment, None, None, None), experiment)


def prepare_data(
    experiment: Experiment,
    given: Any = None,
    task: Task | None = None,
    reading: Reading | None = None,
) -> tuple[Dataset, EnvRecipe | None]:
    """The data to train on, in the layouts of any `task`, and any environment to evaluate in."""
    recipe = _named_environment(experiment)
    dataset = _read(experiment, given, recipe, reading)
    if recipe is None and experiment.n_eval_episodes:
        recipe = _own_environment(dataset, experiment)
    return _settled(dataset, recipe, experiment, task), recipe


def _named_environment(experiment: Experiment) -> EnvRecipe | None:
    return EnvRecipe.named(experiment.env_name) if experiment.env_name else None


def _read(
    experiment: Experiment,
    given: Any,
    recipe: EnvRecipe | None,
    reading: Reading | None,
    outcomes: Sequence[Outcome] = (),
    **options: Any,
) -> Dataset:
    outcomes = (*experiment.limits.outcomes(), *outcomes)
    if isinstance(given, Dataset):
        return _with_outcomes(_as_given(given, experiment, reading), outcomes, recipe)
    options |= {"step_limit": recipe.step_limit} if recipe else {}
    request = Request(
        experiment.columns,
        reading or Reading(),
        ignore_done=experiment.ignore_done,
        streaming=experiment.streaming,
        action_bounds=_known_bounds(experiment, recipe),
        outcomes=outcomes,
        **options,
    )
    name, source = _locate(experiment.dataset) if given is None else (None, given)
    with opening.opened(source, request) as (place, openers):
        return dataclasses.replace(settle.read(place, openers, request), source=name)


def _as_given(dataset: Dataset, experiment: Experiment, reading: Reading | None) -> Dataset:
    """A program may load its data first, with repairs that the run it resumes began without.

    The file is then read again, as that run read it.
    """
    if experiment.ignore_done and dataset.terminated.any() and dataset.lengths.max() > 1:
        raise InputError(
            "Pass ignore_done where the dataset is made, since it changes the reading."
        )
    if not (reading and reading.is_final and dataset.reading):
        return dataset
    is_newer = not all(map(reading.allows, dataset.reading.repairs or ()))
    if is_newer and dataset.source and os.path.exists(dataset.source):
        again = dataclasses.replace(experiment, columns=dataset.reading.settings)
        today, earlier = (_read(again, None, None, each) for each in (dataset.reading, reading))
        if today.fingerprint == dataset.fingerprint != earlier.fingerprint:
            return earlier
    followed = dataclasses.replace(dataset.reading, repairs=reading.repairs)
    return dataclasses.replace(dataset, reading=followed)


def _with_outcomes(
    dataset: Dataset, outcomes: Sequence[Outcome], recipe: EnvRecipe | None
) -> Dataset:
    """A Dataset keeps no unused column, so its file may have to be read again."""
    try:
        return limits.with_outcomes(dataset, outcomes)
    except limits.UnknownColumn as error:
        if dataset.source and dataset.reading:
            again = Experiment(dataset=dataset.source, columns=dataset.reading.settings)
            for ignore_done in (False, True):
                experiment = dataclasses.replace(again, ignore_done=ignore_done)
                found = _read(experiment, None, recipe, dataset.reading, outcomes)
                if found.fingerprint == dataset.fingerprint:
                    columns = {each.column: found.extras[each.column] for each in outcomes}
                    return dataclasses.replace(dataset, extras={**dataset.extras, **columns})
        raise InputError(
            f"{error} A Dataset holds only observations, actions and rewards. For any other "
            "column, pass the file, the frame or a dict of the arrays in its place."
        ) from None


def _known_bounds(experiment: Experiment, recipe: EnvRecipe | None) -> Any:
    if experiment.action_low and experiment.action_high:
        return experiment.action_low, experiment.action_high
    if recipe is None:
        return None
    _, layout = recipe.layouts()
    is_bounded = not layout.discrete and np.isfinite([layout.low, layout.high]).all()
    return (layout.low, layout.high) if is_bounded else None


def _settled(
    dataset: Dataset, recipe: EnvRecipe | None, experiment: Experiment, task: Task | None = None
) -> Dataset:
    if recipe is not None:
        with recipe.make() as env:
            dataset = matching.fit_to_environment(dataset, env, recipe.id)
        dataset = _with_environment(dataset, recipe)
    if experiment.action_low is not None or experiment.action_high is not None:
        dataset = _with_bounds(dataset, experiment)
    if task is not None:
        dataset = matching.fit_to_task(dataset, task)
    part = dataset
    if experiment.holdout:
        part = holdout.split(part, experiment.holdout)[0]
    if experiment.n_train:
        part = part.subsample(experiment.n_train, experiment.seed)
    if (outcomes := experiment.limits.outcomes()) or part.limits:
        per_step = bool(holdout.never_stops(dataset))
        part = dataclasses.replace(part, limits=limits.of_log(part, outcomes, per_step))
    return overlap.remembering(part, dataset)


def _locate(source: str | None) -> tuple[str, Path]:
    """The name to store, and where the data lies."""
    if not source:
        raise InputError(
            "No dataset was given. Pass --dataset, such as --dataset=example/pendulum."
        )
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) or os.path.exists(f"{path}.index"):
        return os.path.abspath(path), path
    if minari_root.is_id(source):
        if not minari_root.exists(source):
            minari_root.download(source)
        return source, minari_root.folder_of(source)
    if source.startswith(examples.PREFIX):
        return source, examples.folder_of(source)
    raise InputError(
        f"The dataset {source} does not exist as a file or folder, and is not a Minari id, "
        f"which ends in -vN.{minari_root.near_matches(source)}"
    )


def _own_environment(dataset: Dataset, experiment: Experiment) -> EnvRecipe | None:
    if not dataset.env_spec:
        return None
    owner = dataset.source or "the dataset"
    try:
        recipe = EnvRecipe.stored(dataset.env_spec, owner, trusted=experiment.trust_env_code)
        recipe.make().close()
    except EnvironmentUnavailable as error:
        console.warn(f"There will be no rollouts. {error}")
        return None
    return recipe


def _with_environment(dataset: Dataset, recipe: EnvRecipe) -> Dataset:
    # A dataset's reference scores hold only in its own environment.
    is_own = dataset.env_spec is None or EnvRecipe(dataset.env_spec).id == recipe.id
    references = recipe.reference_scores or (dataset.reference_scores if is_own else None)
    warnings = dataset.reader_warnings
    restored = registration.d4rl_id(recipe.id.partition("-v")[0])
    if restored and D4RL_NOTE in dataset.notes:
        advice = (
            f"{recipe.id} has other physics than D4RL's data was logged with. For scores that "
            f"compare with the papers, use --env_name={restored}."
        )
        warnings = tuple(dict.fromkeys((*warnings, advice)))
    return dataclasses.replace(
        dataset, env_spec=recipe.spec, reference_scores=references, reader_warnings=warnings
    )


def _with_bounds(dataset: Dataset, experiment: Experiment) -> Dataset:
    layout = dataset.action_layout
    if layout.discrete:
        raise InputError("Experiment.action_low and action_high need continuous actions.")
    sides = {}
    for side, given in (("low", experiment.action_low), ("high", experiment.action_high)):
        if given is not None and len(given) not in (1, layout.size):
            raise InputError(
                f"Experiment.action_{side} has {len(given)} numbers, but an action "
                f"has {layout.size}."
            )
        sides[side] = tuple(np.broadcast_to(given or getattr(layout, side), layout.size).tolist())
    if ((np.array(sides["low"]) > sides["high"]) & ~layout.is_choice).any():
        raise InputError(
            f"Experiment.action_low {sides['low']} exceeds action_high {sides['high']}."
        )
    return dataclasses.replace(dataset, action_layout=layout.with_bounds(**sides))
