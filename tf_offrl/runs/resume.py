"""Whether a command starts, continues or may not touch the run that it points at."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from pathlib import Path

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError
from tf_offrl.base.keras_objects import first_difference
from tf_offrl.config import migrations
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.task import Task
from tf_offrl.data.columns import Reading
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs.directory import RunDirectory
from tf_offrl.runs.record import Record

# Settings that change what is reported or where data lies, and never what is learned. The
# dataset is compared by its contents, since files move.
_REPORTING_SETTINGS = {
    *("Experiment.eval_freq", "Experiment.save_freq", "Experiment.summary_freq"),
    *("Experiment.n_eval_episodes", "Experiment.trust_env_code", "Experiment.dataset"),
    *("Experiment.total_train_steps", "Checkpoints.keep", "Online.eval_target"),
    *("Experiment.streaming", "Experiment.deterministic"),
}
TO_START_AGAIN = "pass --overwrite (overwrite=True in Python) to start again"


@dataclasses.dataclass(frozen=True)
class Claim:
    """A locked directory, and the experiment with its lengths settled.

    Nothing in the directory changes before `begin`, so bad input costs an earlier run nothing.
    """

    experiment: Experiment
    directory: RunDirectory
    resumes: bool
    overwrites: bool = False

    @functools.cached_property
    def stored(self) -> Record | None:
        return self.directory.read_info() if self.resumes else None

    @property
    def reading(self) -> Reading | None:
        return self.stored.reading if self.stored else None

    def task_for(self, dataset: Dataset, task: Task) -> Task:
        """The stored task, whose statistics another machine might have rounded differently."""
        if self.stored is None:
            return task
        data, stored = self.stored.dataset, self.stored.task
        if data and data.fingerprint != dataset.fingerprint:
            was = data.source or "arrays"
            raise _refusal(self.directory, f"its dataset ({was}) had other contents")
        # Where no setting gives the types, an earlier release's own guess at them stands.
        has_types = dataset.reading and dataset.reading.settings.action_type
        compared = ("low", "high", "levels", "whole") if has_types else ("low", "high")
        if any(getattr(stored.actions, name) != getattr(task.actions, name) for name in compared):
            were = stored.actions.describe()
            raise _refusal(self.directory, f"its dataset's actions were {were}")
        return stored

    def begin(self, info: Record, step: int) -> Record:
        """Readies the directory for training from `step`. Adds to `info` what outlives a resume."""
        self.directory.remove_scratch()
        if (stored := self.stored) is None:
            if self.overwrites:
                self.directory.clear()
            return info
        return dataclasses.replace(
            info,
            env_spec=info.env_spec or stored.env_spec,
            reference_scores=info.reference_scores or stored.reference_scores,
            first_train_steps=stored.first_train_steps or info.first_train_steps,
            run_id=stored.run_id or info.run_id,
            earlier_sketches=stored.earlier_sketches,
            observation_range=stored.observation_range,
            defaults_revision=stored.defaults_revision,
            warnings=tuple(warning for warning in stored.warnings if warning.step <= step),
        )


@contextlib.contextmanager
def claimed(experiment: Experiment, subject: str, *, overwrite: bool = False) -> Iterator[Claim]:
    """`subject` names the directory if the experiment does not."""
    experiment.require_agent()
    directory = RunDirectory(experiment.root_dir or default_root_dir(experiment, subject))
    directory.require_ours()
    is_new = not directory.path.exists()
    try:
        with directory.locked():
            if directory.has_checkpoints and not overwrite:
                yield Claim(resolve_resumed(experiment, directory), directory, True)
            elif directory.has_lost_checkpoints and not overwrite:
                raise InputError(
                    f"{directory.path} holds a run's results, but its checkpoints are gone, so it "
                    f"cannot be resumed. Choose another --root_dir, or {TO_START_AGAIN}."
                )
            else:
                yield Claim(resolve_new(experiment), directory, False, overwrite)
    finally:
        if is_new and not (directory.path / "run.json").exists():  # Refused: leave nothing behind.
            with contextlib.suppress(OSError):
                (directory.path / ".lock").unlink(missing_ok=True)
                directory.path.rmdir()


def default_root_dir(experiment: Experiment, subject: str) -> Path:
    path = files.user_path(subject)
    name = (path.stem if path.is_file() else path.resolve().name) if path.exists() else subject
    agent = re.sub(
        r"(?<=[A-Za-z])(?=[A-Z][a-z])|(?<=\d)(?=[A-Z])", "_", type(experiment.agent).__name__
    )
    return Path("runs", re.sub(r"[^\w.-]+", "_", name), agent.lower(), f"seed{experiment.seed}")


def resolve_new(experiment: Experiment) -> Experiment:
    if root_dir := experiment.init_from:
        earlier = RunDirectory(root_dir).read_experiment(trusted=experiment.trust_env_code)
        experiment = migrations.continuing(experiment, earlier.agent)
    agent, total = experiment.agent, experiment.total_train_steps
    if total is not None and total != agent.train_steps:
        console.say(f"Scaling every phase from {agent.train_steps:,} updates in all to {total:,}.")
        agent = agent.with_total_steps(total)
    return dataclasses.replace(experiment, agent=agent, total_train_steps=None)


def resolve_resumed(experiment: Experiment, directory: RunDirectory) -> Experiment:
    """Keeps the stored phase lengths, lengthening only the last. Refuses any other change."""
    stored = directory.read_experiment()
    info = directory.read_info()
    first_total = info.first_train_steps or stored.agent.train_steps
    readings = [*migrations.as_released(experiment)] if info.defaults_revision == 1 else []
    has_parent = experiment.init_from is not None
    readings.append(migrations.continuing(experiment, stored.agent) if has_parent else experiment)
    changes, experiment = min(
        ((_obstacles(stored, reading, first_total), reading) for reading in readings),
        key=lambda found: len(found[0]),
    )
    if changes:
        raise _refusal(directory, "; ".join(changes))
    agent = dataclasses.replace(stored.agent, train_steps=_total(experiment))
    return dataclasses.replace(experiment, agent=agent, total_train_steps=None)


def _total(experiment: Experiment) -> int:
    return experiment.total_train_steps or experiment.agent.train_steps


def _obstacles(stored: Experiment, requested: Experiment, first_total: int) -> list[str]:
    """Phase lengths may match as they stand, or when scaled to the run's first length."""
    forms = [requested]
    with contextlib.suppress(InputError):
        scaled = requested.agent.with_total_steps(first_total)
        forms.append(dataclasses.replace(requested, agent=scaled))
    changes = min((_changes(stored, form) for form in forms), key=len)
    if (total := _total(requested)) < stored.agent.train_steps:
        changes.append(f"total_train_steps was {stored.agent.train_steps} and is now only {total}")
    return changes


def _refusal(directory: RunDirectory, change: str) -> InputError:
    return InputError(
        f"{directory.path} holds a different run: {change}. Undo the change to resume it, "
        f"choose another --root_dir, or {TO_START_AGAIN}."
    )


def _changes(stored: Experiment, requested: Experiment) -> list[str]:
    old, new = stored.flat_values(), requested.flat_values()
    if (stored.online is None) != (requested.online is None):
        return [f"it was trained {'offline' if stored.online is None else 'online'}"]
    ignored = {*_REPORTING_SETTINGS, f"{old['Experiment.agent']}.train_steps"}
    return [
        "{}{} was {!r} and is now {!r}".format(name, *first_difference(old[name], new[name]))
        for name in old
        if name in new
        and name not in ignored
        and not name.startswith("TableColumns.")
        and old[name] != new[name]
    ]
