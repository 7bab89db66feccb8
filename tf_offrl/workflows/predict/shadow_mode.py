"""Running a policy along a log, and saying where it differs and what has drifted."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.core.layouts import ActionLayout, ObservationLayout, Part
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation import differences, drift
from tf_offrl.export.guards import WITHIN_LIMITS, Guarded
from tf_offrl.export.shadow import shadow
from tf_offrl.plots.shadow import draw_shadow
from tf_offrl.runs.run import Run, opened
from tf_offrl.workflows.predict import table
from tf_offrl.workflows.predict.log import read_log

_SUMMARY_KEYS = ("policy", "rows", "changed", "drift")
_MOST_LISTED, _MOST_COMPARED = 5, 100_000


def predict(
    root_dir: str | os.PathLike[str] | Run,
    dataset: Any,
    output: str | os.PathLike[str],
    *,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    seed: int = 0,
    plot: str | os.PathLike[str] | None = None,
    trust_env_code: bool = False,
) -> dict[str, Any]:
    """Writes the table, a picture and `<output>.json`, and gives what `predict --json` prints."""
    run, output = opened(root_dir, trust_env_code=trust_env_code), files.user_path(output)
    if output.suffix.lower() not in ("", ".csv", ".parquet") or output.is_dir():
        raise InputError(f"--output must name a .csv or .parquet file, not {output}.")
    manifest = files.Manifest(Path(f"{output}.json"), [output.name], _SUMMARY_KEYS, "prediction")
    manifest.claim()
    pictures.require_replaceable(plot := files.user_path(plot or output.with_suffix(".png")))
    log = read_log(run, dataset)
    agent, step = run.load_agent(checkpoint)
    guarded = Guarded(UserPolicy(agent, run.task, policy), run.observation_range)
    found = shadow(
        guarded, log.fitted, seed, log.has_action, jit_compile=run.experiment.jit_compile
    )

    layout, seen = run.task.actions, run.task.observations
    numbers, names = table.numbers_of(log.fitted), table.input_names(seen)
    trained, limits = run.task.observation_statistics, guarded.limits()
    drifts = drift.measure(numbers, names, trained, limits) if trained and limits else []
    # A fallback is not the policy's choice, so those rows say nothing about how it differs.
    kept = np.flatnonzero(found["valid"] & log.has_action)
    logged = _to_agent(layout, log.fitted.actions[kept])
    chosen = _to_agent(layout, layout.as_stored(found["action"])[kept])
    changed = differences.changed_rows(logged, chosen, layout)
    compared = _compare(numbers[kept], names, logged, chosen, layout)
    summary = {
        "policy": guarded.user_policy.label,
        "step": step,
        "rows": len(numbers),
        "valid": float(found["valid"].mean()),
        "in_range": float(found["in_range"].mean()),
        WITHIN_LIMITS: float(found[WITHIN_LIMITS].mean()) if WITHIN_LIMITS in found else None,
        "unusable": _count_unusable(numbers, seen),
        "compared": len(kept),
        "changed": float(changed.mean()) if compared else None,
        "discrete": layout.discrete,
        **_describe(compared),
        "episodes": _most_changed(kept[changed], log.fitted),
        "drift": [dataclasses.asdict(each) for each in drifts],
        "output": str(output),
        "plot": str(plot),
    }
    try:
        with manifest.replacing(summary) as scratch:
            table.write(table.build(log, found), scratch / output.name)
    except OSError as error:
        raise cannot_write(f"the predictions to {output}", error) from error
    draw_shadow(plot, layout, (logged, chosen), changed, compared, drifts, numbers, guarded.ranges)
    return summary


def _compare(
    numbers: np.ndarray,
    names: list[str],
    logged: np.ndarray,
    chosen: np.ndarray,
    layout: ActionLayout,
) -> differences.Differences | None:
    if not len(numbers):
        return None
    named = ObservationLayout((Part((), (len(names),)),), names=tuple(names))
    some = slice(None, None, 1 + len(numbers) // _MOST_COMPARED)
    return differences.compare(numbers[some], logged[some], chosen[some], named, layout)


def _count_unusable(numbers: np.ndarray, seen: ObservationLayout) -> dict[str, int]:
    """For each column that has any, the cells that were blank, garbled or an unseen category."""
    if seen.table is None:
        return {}
    counts = np.isnan(numbers).sum(axis=0)
    pairs = zip(seen.table.owners, counts.tolist(), strict=True)
    return {seen.table.features[owner].name: count for owner, count in pairs if count}


def _to_agent(layout: ActionLayout, stored: np.ndarray) -> np.ndarray:
    """Unlike in training, a logged action beyond the bounds stays there."""
    if layout.discrete:
        return np.searchsorted(layout.values, stored)
    return (stored - layout.centre) / layout.half_width


def _describe(found: differences.Differences | None) -> dict[str, Any]:
    if found is None:
        return {"actions": [], "depends_on": []}
    figures = zip(found.actions, found.logged, found.chosen, found.distance, strict=True)
    return {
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
    }


def _most_changed(rows: np.ndarray, logs: Dataset) -> list[dict[str, int]]:
    episodes = np.searchsorted(logs.starts, rows, side="right") - 1
    counts = np.bincount(episodes, minlength=logs.n_episodes)
    most = [e for e in np.argsort(-counts, kind="stable")[:_MOST_LISTED] if counts[e]]
    return [
        {"episode": int(e), "rows": int(logs.lengths[e]), "changed": int(counts[e])} for e in most
    ]
