"""The whole way: read the log, train a ladder of agents, judge them, and export the choice."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError
from tf_offrl.config import gin_reader, stored_config
from tf_offrl.config.experiment import Experiment
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.statistics import describe_task
from tf_offrl.data.summary import introduce
from tf_offrl.evaluation.off_policy import estimates
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import load_data, split_source
from tf_offrl.workflows.export_policy import export
from tf_offrl.workflows.improve import ladder
from tf_offrl.workflows.improve.decision import CONFIRMING, DEPLOY, Decision, decide
from tf_offrl.workflows.improve.folder import Folder
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.improve.training import Trainer
from tf_offrl.workflows.selection import page

_HOLDOUT = 0.3
_SHARE_FOR_TRAINING = 0.62  # Of the time. The rest is for stragglers, judging and exporting.
_MINUTES_FOR_FULL_EFFORT, _LEAST_EFFORT = 6, 0.3


def improve(
    dataset: Any,
    root_dir: str | os.PathLike[str],
    *,
    minutes: float = 15,
    overwrite: bool = False,
    gin_files: Sequence[str] = (),
    gin_bindings: Sequence[str] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Goes from a log to a judged policy, and gives what `improve --json` prints.

    `dataset` is anything that `load_dataset` takes. `settings` are fields of gin's Experiment,
    such as `seed`, `columns` and `init_from`. The same call again resumes. The policy is
    exported only if the verdict is "better".
    """
    began = time.monotonic()
    if (
        isinstance(minutes, bool)
        or not isinstance(minutes, int | float)
        or not 0 < minutes < math.inf
    ):
        raise InputError(f"minutes must be a positive number, not {minutes!r}.")
    (folder := Folder(files.user_path(root_dir))).require_ours()
    name, given = split_source(dataset)
    settings |= {} if dataset is None else {"dataset": name}
    experiment, (fqe, judging), overrides = _read_settings(gin_files, gin_bindings, settings)
    deployed = experiment.init_from and Run(
        experiment.init_from, trust_env_code=experiment.trust_env_code
    )
    if deployed and deployed.root_dir.resolve().is_relative_to(folder.path.resolve()):
        raise InputError(f"--init_from lies within {folder.path}. Use another --root_dir.")
    reading = None if overwrite else folder.reading()
    reading = reading or (deployed.reading_for_other_data if deployed else None)
    whole = load_data(dataclasses.replace(experiment, holdout=0, n_train=None), given, reading)
    introduce(whole)
    estimates.require_judgeable(whole)
    Objective.fitting(whole, fqe)  # It refuses a horizon that the episodes pass.
    kept, held = holdout.split(whole, experiment.holdout)
    holdout.split(held, 0.5)  # So that too little data is refused before any training.
    rungs = _rungs(kept, experiment, overrides, deployed or None)
    if not overwrite:
        rungs = [folder.as_begun(r, overrides.get(type(r.agent).__name__, ())) for r in rungs]
    request = _request(whole, experiment, rungs, fqe, judging)
    with folder.directory.locked():
        folder.begin(request, overwrite=overwrite)
        if folder.is_finished(minutes):
            console.say(f"{folder.path} has already finished, so nothing is trained.")
            return _with_paths(folder)
        shared = dataclasses.replace(experiment, dataset=whole.source, n_eval_episodes=0)
        deadline = began + 60 * minutes * _SHARE_FOR_TRAINING
        trainer = Trainer(shared, folder, whole, in_workers=given is None)
        runs = trainer.train(rungs, minutes, deadline)
        haste = min(1, max(minutes / _MINUTES_FOR_FULL_EFFORT, _LEAST_EFFORT))
        judges = fqe, dataclasses.replace(judging, effort=judging.effort * haste)
        n_looks = folder.record.get("n_looks", 0) + 1
        decision = decide(runs, deployed or None, whole, held, judges, experiment.seed, n_looks)
        folder.note(result=_deliver(decision, folder), n_looks=n_looks)
    return _with_paths(folder)


def _read_settings(
    gin_files: Sequence[str], bindings: Sequence[str], settings: Mapping[str, Any]
) -> tuple[Experiment, list[Any], dict[str, dict[str, Any]]]:
    """With `init_from`, the data is read as that run read its own, unless told otherwise."""

    def parsed(base: str) -> tuple[Experiment, list[Any], dict[str, dict[str, Any]]]:
        early = [name for name in ("trust_env_code", "dataset") if settings.get(name) is not None]
        flags = {f"Experiment.{name}": settings[name] for name in early}
        experiment, sections, overrides = gin_reader.parse_overrides(
            [FQE, Judging], ladder.agent_names(), gin_files, bindings, flags, base=base
        )
        return dataclasses.replace(experiment, **settings), sections, overrides

    experiment, sections, overrides = parsed("")
    if experiment.init_from:
        earlier = Run(experiment.init_from, trust_env_code=experiment.trust_env_code).experiment
        experiment, sections, overrides = parsed(stored_config.reading_to_gin(earlier))
    if (
        experiment.callbacks
        or experiment.total_train_steps
        or experiment.strategy == "multi_worker"
    ):
        raise InputError("improve takes no callbacks, total_train_steps or multi_worker strategy.")
    experiment = dataclasses.replace(experiment, holdout=experiment.holdout or _HOLDOUT)
    return experiment, sections, overrides


def _rungs(
    data: Dataset, experiment: Experiment, overrides: Mapping[str, Any], deployed: Run | None
) -> list[Rung]:
    """An agent that the user names joins the ladder, and its settings are then its own alone."""
    own = type(experiment.agent).__name__
    rungs = ladder.rungs_for(data, {name: v for name, v in overrides.items() if name != own})
    rungs += [Rung("yours", experiment.agent, is_fixed=True)] if experiment.agent else []
    rungs += [Rung("continued", deployed.experiment.agent, continues=True)] if deployed else []
    for rung in rungs:
        rung.agent.check_task(describe_task(data, rung.agent))
    return rungs


def _request(
    data: Dataset, experiment: Experiment, rungs: Sequence[Rung], fqe: FQE, judging: Judging
) -> dict[str, Any]:
    """All that may not change on resuming. A moved file is fine, and so is another --minutes."""
    deciding = ("seed", "holdout", "n_train", "action_low", "action_high", "env_name", "init_from")
    request = {"dataset": data.fingerprint} | {name: getattr(experiment, name) for name in deciding}
    request["set of agents"] = [rung.name for rung in rungs]
    for owner, section in (("FQE", fqe), ("Judging", judging), *((r.name, r.agent) for r in rungs)):
        request |= {f"{name} for {owner}": value for name, value in section.values().items()}
    return json.loads(json.dumps(request))


def _deliver(decision: Decision, folder: Folder) -> dict[str, Any]:
    row, run, summary = decision.row, decision.chosen.run, decision.summary()
    assert run is not None
    if decision.next == DEPLOY:
        chosen = {"checkpoint": row["step"], "policy": row["policy"], "verdict": row["verdict"]}
        export(run, folder.export, overwrite=True, **chosen)
    else:
        folder.remove_export()
    differences = decision.stages[CONFIRMING].differences(decision.chosen)
    page.write_page(folder.report, row["verdict"], summary, decision.stages, differences)
    folder.adopt(run, row["step"], row["policy"])
    return {
        "root_dir": os.path.relpath(run.root_dir, folder.path),
        **{
            name: row[name]
            for name in ("step", "policy", "verdict", "gain", "gain_low", "gain_high")
        },
        "agent": type(run.settings).__name__,
        "next": decision.next,
        "untried": decision.untried,
        "summary": summary,
    }


def _with_paths(folder: Folder) -> dict[str, Any]:
    """The record holds relative paths, so that the folder can be moved."""
    result = folder.result
    return result | {
        "root_dir": os.path.normpath(folder.path / result["root_dir"]),
        "report": str(folder.report),
        "export": str(folder.export) if result["next"] == DEPLOY else None,
    }
