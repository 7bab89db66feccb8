"""Runs that a sweep finds in its folders, and which are not of the data or settings now given."""

import dataclasses
import os
from collections.abc import Sequence

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config import gin_reader
from tf_offrl.config.experiment import Experiment
from tf_offrl.data.formats import minari_root
from tf_offrl.envs.matching import with_pixels_as_in
from tf_offrl.runs import resume
from tf_offrl.runs.directory import RunDirectory
from tf_offrl.runs.record import Record
from tf_offrl.runs.sources import prepare_data
from tf_offrl.workflows.sweep.plan import Job


def settle_earlier_runs(jobs: Sequence[Job], *, overwrite: bool) -> None:
    """Refuses to go on beside runs whose data has changed, and marks them for `report`.

    With `overwrite`, it clears them, and those of other settings too.
    """
    fingerprints: dict[str, str | None] = {}
    outdated = []
    for job in jobs:
        directory = RunDirectory(job.root_dir)
        try:
            info, _ = directory.read_info(), directory.read_config()
        except InputError:  # It is new, or its worker will say what is wrong.
            continue
        try:
            wanted = resume.resolve_resumed(gin_reader.parse(base=job.config), directory)
        except InputError:
            if overwrite:
                _clear(job, "its settings have")
            continue
        if (reading := _reading_of(wanted, info)) not in fingerprints:
            fingerprints[reading] = _fingerprint(wanted, info)
        if fingerprints[reading] is None or info.dataset is None:
            continue
        has_changed = fingerprints[reading] != info.dataset.fingerprint
        if has_changed != info.is_outdated:
            directory.update_info(is_outdated=has_changed)
        if has_changed and overwrite:
            _clear(job, "its data has")
        elif has_changed:
            outdated.append((job, wanted.dataset))
    if outdated:
        job, dataset = outdated[0]
        raise InputError(
            f"The dataset {dataset} had other contents when {job.name} was trained, so "
            f"{len(outdated)} of the {len(jobs)} runs are out of date. Pass --overwrite to train "
            "those again, or keep them and choose another --root_dir."
        )


def _reading_of(experiment: Experiment, info: Record) -> str:
    """Equal for runs that read the data alike, so that it is read once for all of them."""
    seed = experiment.seed if experiment.n_train else 0
    plain = dataclasses.replace(experiment, agent=None, callbacks=(), seed=seed)
    return repr([plain, info.task.observations, info.task.actions, info.reading])


def _fingerprint(experiment: Experiment, info: Record) -> str | None:
    """As resuming would find it. None for a download that has been deleted to save room."""
    source = experiment.dataset or ""
    if minari_root.is_id(source) and not (os.path.exists(source) or minari_root.exists(source)):
        return None
    dataset, _ = prepare_data(
        experiment, None, info.task if experiment.init_from else None, info.reading
    )
    return with_pixels_as_in(dataset, info.task.observations).fingerprint


def _clear(job: Job, cause: str) -> None:
    directory = RunDirectory(job.root_dir)
    directory.require_ours()
    with directory.locked():
        directory.clear()
    console.say(f"{job.name} starts again, since {cause} changed.")
