"""Exporting a checkpoint's policy, and keeping the export only if it acts the same."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import Agent
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.export import checking, saved_model, tf_policy, tflite
from tf_offrl.runs.run import Run

_WRITERS: dict[str, Any] = {"saved_model": saved_model, "tflite": tflite, "tf_agents": tf_policy}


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
    is_file = file_format == "tflite"
    sidecar = output.with_name(f"{output.name}.json") if is_file else output / "policy.json"
    _require_free(output, sidecar, overwrite=overwrite, is_file=is_file)
    agent, step = run.load_agent(checkpoint)
    user_policy = UserPolicy(agent, run.task, policy)
    if is_file:
        _require_tflite(agent, user_policy)
    output.absolute().parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=output.absolute().parent))
    try:
        writer, written = _WRITERS[file_format], scratch / "new"
        writer.save(user_policy, written)
        description = _describe(run, user_policy, step)
        description["largest_difference"] = checking.largest_difference(
            user_policy, writer.reload(user_policy, written)
        )
        files.write_json(sidecar if is_file else written / sidecar.name, description)
        if output.is_dir():
            os.replace(output, scratch / "old")
        os.replace(written, output)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    return description


def _require_free(output: Path, sidecar: Path, *, overwrite: bool, is_file: bool) -> None:
    if not output.exists() or (not is_file and output.is_dir() and not any(output.iterdir())):
        return
    if not sidecar.is_file() or output.is_dir() == is_file:
        raise InputError(f"{output} exists and is not an earlier export. Choose another --output.")
    if not overwrite:
        raise InputError(
            f"{output} holds an earlier export. Choose another --output, or pass --overwrite."
        )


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
    names = saved_model.input_names(observations)
    described: dict[str, Any] = {"shape": actions.shape, "columns": actions.names}
    if actions.discrete:
        described |= {"values": actions.values, "labels": actions.labels}
    else:
        described |= {"low": actions.low, "high": actions.high}
    return {
        "agent": type(run.settings).__name__,
        "step": step,
        "policy": user_policy.label,
        "stateful": user_policy.stateful,
        "inputs": {
            name: {"key": part.path, "shape": part.shape}
            for name, part in zip(names, observations.parts, strict=True)
        },
        "observation_columns": observations.names,
        "action": described,
    }
