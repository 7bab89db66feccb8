"""Exporting a checkpoint's policy, and keeping the export only if it acts the same."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, cannot_write, suggestion
from tf_offrl.core.agent import Agent
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.off_policy.verdicts import BETTER
from tf_offrl.export import checking, onnx, saved_model, serving, tf_policy, tflite
from tf_offrl.export.description import describe
from tf_offrl.export.destination import Destination
from tf_offrl.export.guards import Guarded
from tf_offrl.export.signatures import Inputs
from tf_offrl.runs import trial_record
from tf_offrl.runs.judgement import Judgement
from tf_offrl.runs.run import Run, opened
from tf_offrl.trials.statistics import BROKEN, HARM

_WRITERS: dict[str, Any] = {
    "saved_model": saved_model,
    "onnx": onnx,
    "tflite": tflite,
    "tf_agents": tf_policy,
}
_SINGLE_FILE_SUFFIXES = {"onnx": ".onnx", "tflite": ".tflite"}


@contextlib.contextmanager
def _on_the_cpu() -> Iterator[None]:
    """A GPU multiplies in fewer bits, which would fail the check, and exports run on CPUs."""
    with tf.device("CPU:0"):
        yield


def export_policy(
    root_dir: str | os.PathLike[str] | Run,
    output: str | os.PathLike[str],
    format: str = "saved_model",
    *,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    max_change: float | Sequence[float | str] = (),
    fallback: float | str | Sequence[float | str] = (),
    overwrite: bool = False,
    force: bool = False,
    trust_env_code: bool = False,
) -> dict[str, Any]:
    """Exports a policy, and gives what `export_policy --json` prints, which is its description."""
    if format not in _WRITERS:
        raise InputError(f"There is no format {format!r}. {suggestion(str(format), _WRITERS)}")
    return export(
        opened(root_dir, trust_env_code=trust_env_code),
        files.user_path(output),
        format,
        checkpoint=checkpoint,
        policy=policy,
        overwrite=overwrite,
        max_change=as_list(max_change),
        fallback=as_list(fallback),
        force=force,
    )


def as_list(given: Any) -> list[Any]:
    """A flag that takes a value for each column also takes one for all."""
    return [] if given is None else np.ravel(np.array(given, object)).tolist()


@_on_the_cpu()
def export(
    run: Run,
    output: Path,
    file_format: str = "saved_model",
    *,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    overwrite: bool = False,
    max_change: Sequence[float | str] = (),
    fallback: Sequence[float | str] = (),
    force: bool = False,
    verdict: str | None = None,
    trial_trim: Sequence[float] | None = None,
) -> dict[str, Any]:
    """Returns the description that is stored beside the policy.

    A caller that has just judged this policy gives the `verdict`. Otherwise it is looked up.
    With `trial_trim`, even an empty one, the export is for a trial, and needs no proof.
    """
    destination = Destination.of(output, _SINGLE_FILE_SUFFIXES.get(file_format))
    destination.claim(overwrite=overwrite)
    if file_format == "onnx":
        onnx.require_packages()
    if file_format == "tf_agents" and max_change:
        raise InputError(
            "--max_change needs the previous action, which a TF-Agents time step does not hold. "
            "Choose another --format."
        )
    agent, step = run.load_agent(checkpoint)
    user_policy = UserPolicy(agent, run.task, policy)
    tried = None if verdict else trial_record.latest(run.root_dir, step, user_policy.label)
    trim = tried.trim if tried and tried.verdict == BETTER else []
    verdict, objection = _standing(run, agent, step, user_policy.label, verdict, tried)
    if trial_trim is not None:
        trim, objection = list(trial_trim), objection if run.has_diverged(agent, step) else None
    elif trim and file_format != "onnx":
        verdict = None
        objection = (
            "The trial proved this policy only within --trim of the present controller. serve.py "
            "keeps it there, so export it with --format=onnx."
        )
    if objection and not force:
        raise InputError(f"{objection} To export it all the same, pass --force.")
    if objection:
        console.warn(objection)
    guarded = Guarded(user_policy, run.observation_range, max_change, fallback)
    description: dict[str, Any] = {
        "agent": type(run.settings).__name__,
        "step": step,
        "format": file_format,
        "verdict": verdict,
        "diverged": run.has_diverged(agent, step),
    }
    try:
        with destination.manifest.replacing(description) as scratch:
            inputs, difference = _write(_WRITERS[file_format], guarded, scratch, destination.model)
            description |= describe(guarded, inputs) | {"largest_difference": difference}
            if file_format == "onnx":
                masks = run.info.reading.columns.get("action_mask", ()) if run.info.reading else ()
                description["serving"] = (
                    serving.describe(guarded, inputs, masks, trim, has_fallback=bool(len(fallback)))
                    | destination.server()
                )
        if file_format == "onnx":
            destination.add_server(description["serving"]["server"])
    except (OSError, tf.errors.OpError) as error:
        raise cannot_write(f"the export to {destination.path}", error) from error
    return json.loads(json.dumps(description))


def _standing(
    run: Run,
    agent: Agent,
    step: int,
    policy: str,
    verdict: str | None,
    tried: trial_record.TrialVerdict | None,
) -> tuple[str | None, str | None]:
    """What judging said of the policy, and any reason why it should not go into service.

    A trial outweighs a log, unless it could not tell.
    """
    judgement = None if verdict else Judgement.find(run.root_dir)
    if judgement:
        verdict = judgement.verdict_on(run.root_dir, step, policy)
    subject = f"{policy} at step {step:,} of {run.root_dir}"
    if tried and (verdict != BETTER or tried.verdict in (HARM, BROKEN)):
        return tried.verdict, None if tried.verdict == BETTER else (
            f"Its trial has not proved that {subject} beats the present controller: the verdict "
            f'was "{tried.verdict.replace("_", " ")}". Keep the controller.'
        )
    if verdict == BETTER:
        return verdict, None
    if run.has_diverged(agent, step):
        return verdict, (
            f"The policy {subject} had diverged: its Q values had left the range that the rewards "
            "allow. Choose an earlier --checkpoint, or train again with more regularisation."
        )
    if verdict:
        return verdict, (
            f"improve could not prove that {subject} beats the present controller: its verdict "
            f'was "{verdict.replace("_", " ")}". Keep the controller, or run plan_trial.'
        )
    if judgement:
        return None, (
            f"improve has not proved that {subject} beats the present controller: the verdict in "
            f"{judgement.folder} is not about this policy."
        )
    return None, None


def _write(writer: Any, guarded: Guarded, scratch: Path, model: str) -> tuple[Inputs, float]:
    """Saves the model, and gives its inputs and how far it differs from the checkpoint."""
    with files.plain_alias(scratch) as alias:
        inputs = writer.save(guarded, alias / model)
        reloaded = writer.reload(guarded, alias / model, inputs)
        return inputs, checking.largest_difference(guarded, reloaded)
