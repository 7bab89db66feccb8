"""Running a policy along a log, and saying where it differs and what has drifted."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import console, files, pictures
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part
from tf_offrl.core.task import ACTION_MASK, GOAL
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation import differences, drift
from tf_offrl.export.guards import Guarded
from tf_offrl.export.shadow import shadow
from tf_offrl.plots.shadow import draw_shadow
from tf_offrl.runs.run import Run
from tf_offrl.workflows.predict import table

_SUMMARY_KEYS = {"policy", "rows", "changed", "drift", "digest"}
_MOST_LISTED, _MOST_COMPARED = 5, 100_000


def predict(
    run: Run,
    dataset: Any,
    output: Path,
    *,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    seed: int = 0,
    plot: Path | None = None,
) -> dict[str, Any]:
    """Writes the table, a picture and `<output>.json`, and returns what the last holds."""
    plot, summary_file = plot or output.with_suffix(".png"), Path(f"{output}.json")
    _claim(output, summary_file)
    pictures.require_replaceable(plot)
    logs = _read(run, dataset)
    agent, step = run.load_agent(checkpoint)
    guarded = Guarded(UserPolicy(agent, run.task, policy), run.observation_range)
    found = shadow(guarded, logs, seed, jit_compile=run.experiment.jit_compile)

    layout, seen = run.task.actions, run.task.observations
    steps = np.delete(np.arange(len(logs.observations)), logs.observation_starts + logs.lengths)
    numbers = np.zeros((len(steps), 0), np.float32)
    if not seen.is_image:
        numbers = logs.observations[np.ix_(steps, ~seen.pixels)]
    names, trained, limits = (
        table.input_names(seen),
        run.task.observation_statistics,
        guarded.limits(),
    )
    drifts = drift.measure(numbers, names, trained, limits) if trained and limits else []
    logged, chosen = (
        _to_agent(layout, a) for a in (logs.actions, layout.as_stored(found["action"]))
    )
    named = ObservationLayout((Part((), (len(names),)),), names=tuple(names))
    some = slice(None, None, 1 + len(steps) // _MOST_COMPARED)
    compared = differences.compare(numbers[some], logged[some], chosen[some], named, layout)
    changed = differences.changed_rows(logged, chosen, layout)
    summary = {
        "policy": guarded.user_policy.label,
        "step": step,
        "rows": len(steps),
        "valid": float(found["valid"].mean()),
        "in_range": float(found["in_range"].mean()),
        "changed": float(changed.mean()),
        **_describe(compared, changed, logs),
        "drift": [dataclasses.asdict(each) for each in drifts],
        "output": str(output),
        "plot": str(plot),
    }
    try:
        with files.staged(output.parent, last=summary_file.name) as scratch:
            table.write(table.build(logs, numbers, found), scratch / output.name)
            summary["digest"] = files.digest(scratch / output.name)
            files.write_json(scratch / summary_file.name, summary)
    except OSError as error:
        raise cannot_write(f"the predictions to {output}", error) from error
    draw_shadow(plot, layout, (logged, chosen), changed, compared, drifts, numbers, guarded.ranges)
    return summary


def _claim(output: Path, summary_file: Path) -> None:
    """Earlier predictions are replaced, if their summary shows that nobody has changed them."""
    if output.suffix.lower() not in ("", ".csv", ".parquet") or output.is_dir():
        raise InputError(f"--output must name a .csv or .parquet file, not {output}.")
    stored = files.json_object_or_empty(summary_file)
    is_ours = _SUMMARY_KEYS <= stored.keys()
    is_unchanged = is_ours and output.is_file() and files.digest(output) == stored["digest"]
    for path, may_go in ((output, is_unchanged), (summary_file, is_ours)):
        if path.exists() and not may_go:
            raise InputError(
                f"{path} exists and is not an earlier prediction, or has been changed since. "
                "Move it, or choose another --output."
            )


def _read(run: Run, source: Any) -> Dataset:
    task, logs = run.task, run.load_dataset(source, whole=True, to_act_on=True)
    if task.masked and ACTION_MASK not in logs.extras:
        raise InputError("The policy was trained with an action_mask, and the data has none.")
    if task.reads_rewards and not logs.has_rewards:
        raise InputError("The policy is told what each action earned, and the data has no reward.")
    for warning in logs.reader_warnings:
        console.warn(warning)
    if GOAL in (part.name for part in task.extra_inputs):
        console.say("The goal of each step is the last observation of its episode.")
    return logs


def _to_agent(layout: ActionLayout, stored: np.ndarray) -> np.ndarray:
    """Unlike in training, a logged action beyond the bounds stays there."""
    if layout.discrete:
        return np.searchsorted(layout.values, stored)
    return (stored - layout.centre) / layout.half_width


def _describe(found: differences.Differences, changed: np.ndarray, logs: Dataset) -> dict[str, Any]:
    figures = zip(found.actions, found.logged, found.chosen, found.distance, strict=True)
    counts = np.add.reduceat(changed, logs.starts, dtype=int)
    most = [e for e in np.argsort(-counts, kind="stable")[:_MOST_LISTED] if counts[e]]
    return {
        "discrete": found.discrete,
        "actions": [
            {"name": name, "logged": float(a), "policy": float(b), "distance": float(distance)}
            for name, a, b, distance in figures
        ],
        "depends_on": [
            {
                "name": each.name,
                "explained": each.explained,
                "most_near": float(each.centres[abs(each.chosen - each.logged).sum(1).argmax()]),
            }
            for each in found.inputs[:_MOST_LISTED]
        ],
        "episodes": [
            {"episode": int(e), "rows": int(logs.lengths[e]), "changed": int(counts[e])}
            for e in most
        ],
    }
