"""Ranking the checkpoints of runs without a simulator."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.core.devices import compiled
from tf_offrl.core.random import Key
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.dataset import Dataset
from tf_offrl.envs.matching import fit_to_task
from tf_offrl.evaluation.off_policy.estimates import Candidate, Estimate, estimate_values
from tf_offrl.evaluation.off_policy.settings import FQE
from tf_offrl.evaluation.off_policy.view import SharedView
from tf_offrl.export.saved_model import is_random
from tf_offrl.plots.selection import draw_selection
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run

_CHUNK_ROWS = 512
_MEMBERS_FOR_PERCENTILES = 40


@dataclasses.dataclass(frozen=True)
class Selection:
    """`rows` is best first. `log` describes the logging policy in the same terms.

    `flags` holds the warnings on each row's own estimate. The first row's `warnings` also repeat
    whatever the verdict leaves open.
    """

    rows: list[Row]
    log: Row
    verdict: list[str]
    flags: list[list[str]]


def select(
    runs: Sequence[Run],
    settings: FQE,
    *,
    checkpoint: str = "all",
    policies: Sequence[str] = (),
    source: str | None = None,
    seed: int = 0,
) -> Selection:
    offered = _policies(runs, checkpoint, policies)
    view = SharedView(_shared_dataset(runs, source), [policy for _, _, policy, _ in offered])
    names: list[Row] = []
    candidates = []
    for run, agent, policy, steps in offered:
        act, random = _compile(view, policy, seed), is_random(policy)
        for step in steps:
            names.append({"root_dir": str(run.root_dir), "step": step, "policy": policy.label})
            candidates.append(Candidate(_at_checkpoint(run, agent, step, act, runs[0]), random))
    estimates, log = estimate_values(view.dataset(), candidates, settings, seed)
    ranked = []
    for name, estimate in zip(names, estimates, strict=True):
        if np.isfinite(estimate.values).all():
            ranked.append((name | _summary(estimate), estimate))
        else:
            console.warn(f"{label_of(name)} has no finite estimate, and is not ranked.")
    if not ranked:
        raise TrainingError("No candidate has a finite estimate.")
    ranked.sort(key=lambda entry: -entry[0]["estimate"])
    for row, estimate in ranked:
        row["gain"] = float((estimate.values - log.values).mean())
    verdict = _verdict(ranked, log)
    ranked[0][0]["warnings"] += [line for line, is_settled in verdict.items() if not is_settled]
    flags = [list(estimate.warnings) for _, estimate in ranked]
    return Selection([row for row, _ in ranked], _summary(log), list(verdict), flags)


def label_of(row: Row) -> str:
    return f"{row['root_dir']} step {row['step']} {row['policy']}"


def save_picture(path: Path, selection: Selection) -> None:
    rows = [
        row | {"label": label_of(row), "flagged": bool(flags)}
        for row, flags in zip(selection.rows, selection.flags, strict=True)
    ]
    draw_selection(path, rows, selection.log)


def _shared_dataset(runs: Sequence[Run], source: str | None) -> Dataset:
    dataset = runs[0].load_dataset(source)
    for run in runs:
        fit_to_task(dataset, run.task)
    trained_on = {(run.info["dataset"] or {}).get("fingerprint") for run in runs}
    if source is None and trained_on != {dataset.fingerprint}:
        console.warn(
            f"Not every run was trained on what {dataset.source} holds now. All are judged on it."
        )
    return dataset


def _policies(
    runs: Sequence[Run], checkpoint: str, policies: Sequence[str]
) -> list[tuple[Run, Any, UserPolicy, list[int]]]:
    """Each policy, with its run, its agent and the steps that can be read."""
    offered = []
    for run in runs:
        agent = run.build_agent()
        steps = []
        for choice in run.choose_steps(checkpoint):
            try:
                steps.append(run.restore(agent, choice))
            except InputError as error:
                console.warn(f"{error}. Skipping it.")
        labels: list[str | None] = [*policies] or [None]
        for label in labels:
            user_policy = UserPolicy(agent, run.task, label)
            if user_policy.on_stacks.initial_state(1):
                raise InputError(
                    f"The policy {user_policy.label} of {run.root_dir} keeps a plan between steps, "
                    "which Q(s, a) cannot describe. Leave that run out."
                )
            offered.append((run, agent, user_policy, steps))
    if not any(steps for *_, steps in offered):
        raise InputError("No checkpoint could be read.")
    return offered


def _compile(view: SharedView, user_policy: UserPolicy, seed: int) -> Any:
    def act(rows: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
        return view.act(user_policy, rows, Key.at(seed, counter, "selection"))

    return compiled(act)


def _at_checkpoint(run: Run, agent: Any, step: int, act: Any, first: Run) -> Any:
    if (run.task.actions.values, run.task.actions.labels) != (
        first.task.actions.values,
        first.task.actions.labels,
    ):
        raise InputError(f"{run.root_dir} and {first.root_dir} choose among different actions.")

    def actions(observations: np.ndarray, draw: int) -> np.ndarray:
        if draw == 0:
            run.restore(agent, step)
        chunks = []
        for start in range(0, len(observations), _CHUNK_ROWS):
            rows = observations.take(range(start, start + _CHUNK_ROWS), axis=0, mode="clip")
            chunks.append(act(rows, np.array(draw * 2**24 + start // _CHUNK_ROWS)).numpy())
        return np.concatenate(chunks)[: len(observations)]

    return actions


def _span(values: np.ndarray) -> np.ndarray:
    return np.percentile(
        values, [2.5, 97.5] if len(values) >= _MEMBERS_FOR_PERCENTILES else [0, 100]
    )


def _summary(estimate: Estimate) -> Row:
    low, high = _span(estimate.values).tolist()
    mean, std = float(estimate.values.mean()), float(estimate.values.std())
    return {
        "estimate": mean,
        "low": low,
        "high": high,
        "std": std,
        "warnings": list(estimate.warnings),
    }


def _verdict(ranked: list[tuple[Row, Estimate]], log: Estimate) -> dict[str, bool]:
    """Sentences, each with whether it settles its question.

    A difference counts only if the members, which are paired, agree on its sign.
    """
    best = ranked[0][1]
    tied = [
        rank
        for rank, (_, other) in enumerate(ranked[1:], 2)
        if _span(best.values - other.values)[0] <= 0
    ]
    lines = {}
    if tied:
        ranks = ", ".join(map(str, tied))
        lines[f"Cannot tell rank 1 from rank {ranks}: the members disagree."] = False
    elif len(ranked) > 1:
        lines["Every member puts rank 1 first."] = True
    least, most = _span(best.values - log.values)
    if least > 0:
        margin = f"{least:.4g} to {most:.4g}"
        lines[f"Rank 1 is estimated to beat the logging policy, by {margin}."] = True
    elif most < 0:
        lines["Even rank 1 is estimated to be worse than the logging policy."] = True
    else:
        lines["Cannot tell whether rank 1 beats the logging policy."] = False
    if best.warnings:
        kinds = " and ".join(warning.partition(":")[0] for warning in best.warnings)
        doubt = f"Cannot tell how far to trust rank 1's estimate, which is flagged: {kinds}."
        lines[doubt] = False
    return lines
