"""From what the user typed after --dataset to a dataset and its environment."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.task import Task
from tf_offrl.data import holdout, reading
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import hdf5, minari_root
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.envs import examples, matching, registration
from tf_offrl.envs.recipes import EnvironmentUnavailable, EnvRecipe


def load_dataset(
    source: Any,
    *,
    env_name: str | None = None,
    ignore_done: bool = False,
    columns: TableColumns | None = None,
) -> Dataset:
    """Reads a Minari id or folder, a file of a known format, or `example/NAME`.

    It also takes a pandas or Polars frame, an Arrow table, a dict of arrays, or RLDS episodes as
    a `tf.data.Dataset`.

    `env_name` supplies the bounds and the time limit for formats that do not store them.
    """
    name, given = split_source(source)
    experiment = Experiment(
        dataset=name,
        env_name=env_name,
        ignore_done=ignore_done,
        columns=columns or TableColumns(),
    )
    return load_data(experiment, given)


def split_source(source: Any) -> tuple[str | None, Any]:
    """What a run stores as its dataset's name, and the data itself if it is in memory."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), None
    return source.source if isinstance(source, Dataset) else None, source


def load_data(experiment: Experiment, dataset: Any = None, **options: Any) -> Dataset:
    """The data as training sees it. An environment that only the data names is never made.

    `options` go to the reader: `step_limit` and `every_row`.
    """
    recipe = _named_environment(experiment)
    options |= {"step_limit": recipe.step_limit} if recipe else {}
    return _settled(_given_or_read(experiment, dataset, **options), recipe, experiment)


def find_environment(experiment: Experiment) -> EnvRecipe | None:
    """The named environment, or else the one that the experiment's data was logged in."""
    if experiment.env_name or not experiment.dataset:
        return _named_environment(experiment)
    return _own_environment(_read(experiment), experiment)


def prepare_data(
    experiment: Experiment, dataset: Any = None, task: Task | None = None
) -> tuple[Dataset, EnvRecipe | None]:
    """The data to train on, in the layouts of any `task`, and any environment to evaluate in."""
    recipe = _named_environment(experiment)
    dataset = _given_or_read(experiment, dataset, step_limit=recipe.step_limit if recipe else None)
    if recipe is None and experiment.n_eval_episodes:
        recipe = _own_environment(dataset, experiment)
    return _settled(dataset, recipe, experiment, task), recipe


def _named_environment(experiment: Experiment) -> EnvRecipe | None:
    return EnvRecipe.named(experiment.env_name) if experiment.env_name else None


def _given_or_read(experiment: Experiment, dataset: Any, **options: Any) -> Dataset:
    if dataset is None:
        return _read(experiment, **options)
    if not isinstance(dataset, Dataset):
        return reading.read_object(
            dataset, experiment.columns, ignore_done=experiment.ignore_done, **options
        )
    if experiment.ignore_done:
        raise InputError(
            "Pass ignore_done where the dataset is made, since it changes the reading."
        )
    return dataset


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
    if experiment.holdout:
        dataset = holdout.split(dataset, experiment.holdout)[0]
    if experiment.n_train:
        dataset = dataset.subsample(experiment.n_train, experiment.seed)
    return dataset


def _read(experiment: Experiment, **options: Any) -> Dataset:
    source = experiment.dataset
    if not source:
        raise InputError(
            "No dataset was given. Pass --dataset, such as --dataset=example/pendulum."
        )
    path = Path(os.path.expanduser(source))
    if os.path.exists(path) or os.path.exists(f"{path}.index"):
        source = os.path.abspath(path)
    elif minari_root.is_id(source):
        if not minari_root.exists(source):
            minari_root.download(source)
        path = minari_root.folder_of(source)
    elif source.startswith(examples.PREFIX):
        path = examples.folder_of(source)
    else:
        raise InputError(
            f"The dataset {source} does not exist as a file or folder, and is not a Minari id, "
            f"which ends in -vN.{minari_root.near_matches(source)}"
        )
    dataset = reading.read_path(
        path,
        experiment.columns,
        ignore_done=experiment.ignore_done,
        streaming=experiment.streaming,
        **options,
    )
    return dataclasses.replace(dataset, source=source)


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
    if restored and hdf5.D4RL_NOTE in dataset.notes:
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
    if (np.array(sides["low"]) > sides["high"]).any():
        raise InputError(
            f"Experiment.action_low {sides['low']} exceeds action_high {sides['high']}."
        )
    bounded = dataclasses.replace(layout, low=sides["low"], high=sides["high"])
    return dataclasses.replace(dataset, action_layout=bounded)
