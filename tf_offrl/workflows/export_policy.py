"""Exporting a checkpoint's policy, and keeping the export only if it acts the same."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_offrl.base import files
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.core.agent import Agent
from tf_offrl.core.devices import on_the_cpu
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import checking, saved_model, tf_policy, tflite
from tf_offrl.export.destination import Destination
from tf_offrl.runs.run import Run

_WRITERS: dict[str, Any] = {"saved_model": saved_model, "tflite": tflite, "tf_agents": tf_policy}
_SINGLE_FILE_SUFFIXES = {"tflite": ".tflite"}


# A GPU multiplies in fewer bits, which would fail the check, and exports run on CPUs.
@on_the_cpu
def export(
    run: Run,
    output: Path,
    file_format: str = "saved_model",
    *,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the description that is stored beside the policy."""
    destination = Destination.of(output, _SINGLE_FILE_SUFFIXES.get(file_format))
    earlier = destination.claim(overwrite=overwrite)
    agent, step = run.load_agent(checkpoint)
    user_policy = UserPolicy(agent, run.task, policy)
    if file_format == "tflite":
        _require_tflite(agent, user_policy)
    description, is_new = _describe(run, user_policy, step), not destination.folder.exists()
    try:
        with files.staged(destination.folder, last=destination.description.name) as scratch:
            description |= _write(_WRITERS[file_format], user_policy, scratch, destination.model)
            files.write_json(scratch / destination.description.name, description)
    except (OSError, tf.errors.OpError) as error:
        raise cannot_write(f"the export to {destination.path}", error) from error
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                destination.folder.rmdir()  # It is empty only if the export failed.
    written = {destination.description, *(destination.folder / n for n in description["files"])}
    for stale in set(earlier) - written:
        stale.unlink()
    return description


def _write(writer: Any, user_policy: UserPolicy, scratch: Path, model: str) -> dict[str, Any]:
    """Saves and checks the model. The digests show later which files are the export's own."""
    with files.plain_alias(scratch) as alias:
        writer.save(user_policy, alias / model)
        reloaded = writer.reload(user_policy, alias / model)
        difference = checking.largest_difference(user_policy, reloaded)
    digests = {name: files.digest(scratch / name) for name in files.names_within(scratch)}
    return {"largest_difference": difference, "files": digests}


def _require_tflite(agent: Agent, user_policy: UserPolicy) -> None:
    if obstacle := tflite.obstacle(user_policy):
        others = [
            UserPolicy(agent, user_policy.task, name)
            for name in agent.policies()
            if name != user_policy.name
        ]
        fitting = [other.name for other in others if not tflite.obstacle(other)]
        remedy = f", or --policy={fitting[0]}" if fitting else ""
        raise InputError(
            f"The policy {user_policy.label} {obstacle}. Use --format=saved_model{remedy}."
        )


def _describe(run: Run, user_policy: UserPolicy, step: int) -> dict[str, Any]:
    observations, actions = run.task.observations, run.task.actions
    names = saved_model.input_names(run.task)
    described: dict[str, Any] = {"shape": actions.shape, "columns": actions.names}
    if actions.discrete:
        described |= {"values": actions.values, "labels": actions.labels}
        if actions.switches:  # The output holds their positions, and a mask follows `values`.
            described |= {"switches": actions.switches, "values": actions.choices.tolist()}
    else:
        described |= {"low": actions.low, "high": actions.high}
    return {
        "agent": type(run.settings).__name__,
        "step": step,
        "policy": user_policy.label,
        "stateful": user_policy.stateful,
        "inputs": {
            name: {"key": part.path, "shape": part.shape}
            for name, part in zip(names, run.task.inputs, strict=True)
        },
        "observation_columns": observations.names,
        "encoding": observations.table and dataclasses.asdict(observations.table),
        "action": described,
    }
