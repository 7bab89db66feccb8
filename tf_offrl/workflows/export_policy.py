"""Exporting a checkpoint's policy, and keeping the export only if it acts the same."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.core.agent import Agent
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.off_policy.verdicts import BETTER
from tf_offrl.export import checking, onnx, saved_model, tf_policy, tflite
from tf_offrl.export.description import describe
from tf_offrl.export.destination import Destination
from tf_offrl.export.guards import Guarded
from tf_offrl.runs.judgement import Judgement
from tf_offrl.runs.run import Run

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
) -> dict[str, Any]:
    """Returns the description that is stored beside the policy.

    A caller that has just judged this policy gives the `verdict`. Otherwise it is looked up.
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
    verdict, objection = _standing(run, agent, step, user_policy.label, verdict)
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
            description |= _write(_WRITERS[file_format], guarded, scratch, destination.model)
    except (OSError, tf.errors.OpError) as error:
        raise cannot_write(f"the export to {destination.path}", error) from error
    return description


def _standing(
    run: Run, agent: Agent, step: int, policy: str, verdict: str | None
) -> tuple[str | None, str | None]:
    """What judging said of the policy, and any reason why it should not go into service."""
    judgement = None if verdict else Judgement.find(run.root_dir)
    if judgement:
        verdict = judgement.verdict_on(run.root_dir, step, policy)
    if verdict == BETTER:
        return verdict, None
    subject = f"{policy} at step {step:,} of {run.root_dir}"
    if run.has_diverged(agent, step):
        return verdict, (
            f"The policy {subject} had diverged: its Q values had left the range that the rewards "
            "allow. Choose an earlier --checkpoint, or train again with more regularisation."
        )
    if verdict:
        return verdict, (
            f"improve could not prove that {subject} beats the present controller: its verdict "
            f'was "{verdict.replace("_", " ")}". Keep the controller.'
        )
    if judgement:
        return None, (
            f"improve has not proved that {subject} beats the present controller: the verdict in "
            f"{judgement.folder} is not about this policy."
        )
    return None, None


def _write(writer: Any, guarded: Guarded, scratch: Path, model: str) -> dict[str, Any]:
    """Saves and checks the model, and describes it."""
    with files.plain_alias(scratch) as alias:
        inputs = writer.save(guarded, alias / model)
        reloaded = writer.reload(guarded, alias / model, inputs)
        difference = checking.largest_difference(guarded, reloaded)
    return describe(guarded, inputs) | {"largest_difference": difference}
