"""Settling a run's length, and whether a command continues the run it points at."""

import contextlib
import dataclasses
from typing import Any

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.config import stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.runs.directory import RunDirectory

# Settings that change what is reported or where data lies, and never what is learned. The
# dataset is compared by its contents, since files move.
REPORTING_SETTINGS = {
    *("Experiment.eval_freq", "Experiment.save_freq", "Experiment.summary_freq"),
    *("Experiment.n_eval_episodes", "Experiment.trust_env_code", "Experiment.dataset"),
    *("Experiment.total_train_steps", "Checkpoints.keep", "Online.eval_target"),
    "Experiment.streaming",
}


def resolve_new(experiment: Experiment) -> Experiment:
    agent, total = experiment.agent, experiment.total_train_steps
    if total is not None and total != agent.train_steps:
        console.say(f"Scaling every phase from {agent.train_steps:,} updates in all to {total:,}.")
        agent = agent.with_total_steps(total)
    return dataclasses.replace(experiment, agent=agent, total_train_steps=None)


def resolve_resumed(experiment: Experiment, directory: RunDirectory) -> Experiment:
    """Keeps the stored phase lengths, lengthening only the last. Refuses any other change."""
    stored = stored_config.from_json(directory.read_config(), directory.path)
    total = experiment.total_train_steps or experiment.agent.train_steps
    first_total = directory.read_info().get("first_train_steps", stored.agent.train_steps)
    candidates = [experiment]
    with contextlib.suppress(InputError):
        scaled = experiment.agent.with_total_steps(first_total)
        candidates.append(dataclasses.replace(experiment, agent=scaled))
    changes = min((_changes(stored, candidate) for candidate in candidates), key=len)
    if total < stored.agent.train_steps:
        changes.append(f"total_train_steps was {stored.agent.train_steps} and is now only {total}")
    if changes:
        raise refusal(directory, "; ".join(changes))
    agent = dataclasses.replace(stored.agent, train_steps=total)
    return dataclasses.replace(experiment, agent=agent, total_train_steps=None)


def refusal(directory: RunDirectory, change: str) -> InputError:
    return InputError(
        f"{directory.path} holds a different run: {change}. Undo the change to resume it, or "
        "choose another --root_dir."
    )


def _changes(stored: Experiment, requested: Experiment) -> list[str]:
    old, new = _flat(stored), _flat(requested)
    if (stored.online is None) != (requested.online is None):
        return [f"it was trained {'offline' if stored.online is None else 'online'}"]
    ignored = {*REPORTING_SETTINGS, f"{old['Experiment.agent']}.train_steps"}
    return [
        f"{name} was {old[name]!r} and is now {new[name]!r}"
        for name in old
        if name in new
        and name not in ignored
        and not name.startswith("TableColumns.")
        and old[name] != new[name]
    ]


def _flat(experiment: Experiment) -> dict[str, Any]:
    sections = experiment.plain_values().items()
    return {
        f"{section}.{name}": value for section, values in sections for name, value in values.items()
    }
