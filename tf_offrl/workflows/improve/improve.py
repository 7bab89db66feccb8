"""The whole way: read the log, train a ladder of agents, judge them, and export the choice."""

import dataclasses
import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, TrainingError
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
from tf_offrl.trials.plan import RUN, Plan
from tf_offrl.workflows.export_policy import export
from tf_offrl.workflows.improve import forward, ladder, next_step
from tf_offrl.workflows.improve.decision import DEPLOY, Decision, decide
from tf_offrl.workflows.improve.folder import DECIDING, Folder
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.improve.timetable import Timetable
from tf_offrl.workflows.improve.training import Trainer
from tf_offrl.workflows.selection import page
from tf_offrl.workflows.selection.judged_data import JudgedData
from tf_offrl.workflows.trials.next_round import Round

_HOLDOUT = 0.3
_SECONDS_FOR_MORE = 20


def improve(
    dataset: Any,
    root_dir: str | os.PathLike[str],
    *,
    minutes: float = 15,
    trial: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    gin_files: Sequence[str] = (),
    gin_bindings: Sequence[str] = (),
    **settings: Any,
) -> dict[str, Any]:
    """Goes from a log to a judged policy, and gives what `improve --json` prints.

    `dataset` is anything that `load_dataset` takes. `settings` are fields of gin's Experiment,
    such as `seed`, `columns`, `limits` and `init_from`. The same call again resumes. The policy is
    exported only if the verdict is "better". `trial` is the folder of the trial that made the log.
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
    if trial:
        Plan.read(trial := files.user_path(trial))
        settings["init_from"] = settings.get("init_from") or os.path.abspath(trial / RUN)
    experiment, (fqe, judging), overrides = _read_settings(gin_files, gin_bindings, settings)
    deployed = experiment.init_from and Run(
        experiment.init_from, trust_env_code=experiment.trust_env_code
    )
    if deployed and deployed.root_dir.resolve().is_relative_to(folder.path.resolve()):
        raise InputError(f"--init_from lies within {folder.path}. Use another --root_dir.")
    reading = None if overwrite else folder.reading()
    reading = reading or (deployed.reading_for_other_data if deployed else None)
    unsplit = dataclasses.replace(experiment, holdout=0, n_train=None)
    whole = load_data(unsplit, given, reading, judging.outcomes(), marks_rows=bool(trial))
    rival, shortfall, earlier = deployed or None, 0.0, None
    if trial and deployed:
        source = experiment.dataset if dataset is None else dataset
        earlier = Round(files.user_path(trial), source, trusted=experiment.trust_env_code)
        whole = earlier.with_propensities(whole)
        rival, shortfall = (
            (deployed, 0.0) if earlier.is_proven(deployed) else (None, earlier.shortfall)
        )
    introduce(whole)
    estimates.require_judgeable(whole)
    objective = Objective.fitting(whole, fqe)
    # A limit must hold for the very policy that is exported, and not for its forerunners.
    goes_forward = objective.is_one_step and not (experiment.holdout or deployed or whole.limits)
    holdouts = forward.HOLDOUTS if goes_forward else (experiment.holdout or _HOLDOUT,)
    kept, held = holdout.split(whole, holdouts[-1])
    _require_enough(held)
    asked = (*experiment.limits.outcomes(), *judging.outcomes())
    data = JudgedData(whole, forward.judged_part(whole) if goes_forward else held, asked=asked)
    rungs = _rungs(kept, objective, experiment, overrides, deployed or None)
    request = _request(whole, experiment, holdouts, rungs, fqe, judging)
    request["trial"] = earlier and earlier.salt
    with folder.directory.locked():
        folder.begin(request, overwrite=overwrite)
        if folder.is_finished(minutes):
            console.say(f"{folder.path} has already finished, so nothing is trained.")
            return _with_paths(folder)
        shared = dataclasses.replace(experiment, dataset=whole.source, n_eval_episodes=0)
        trainer = Trainer(shared, holdouts, folder, whole, in_workers=given is None)
        timetable = Timetable.of(minutes, held, fqe)
        judges = fqe, dataclasses.replace(judging, effort=judging.effort * timetable.effort)

        def judge() -> Decision:
            runs = {rung: trainer.runs(rung) for rung in rungs}
            if not any(runs.values()):
                raise TrainingError("No agent could be trained, so there is nothing to judge.")
            return decide(runs, rival, data, judges, experiment.seed, shortfall)

        if folder.record.get("result"):
            folder.note(tries_all=True)
        deadline = began + timetable.seconds_to_train
        decision = _climb(
            trainer, rungs, judge, minutes, deadline, folder.record.get("tries_all", False)
        )
        rows = [
            row | {"root_dir": os.path.relpath(row["root_dir"], folder.path)}
            for row in decision.selection.rows
        ]
        result = _deliver(decision, folder, is_a_round=bool(trial))
        folder.note(result=result, minutes=minutes, candidates=rows)
    return _with_paths(folder)


def _climb(
    trainer: Trainer,
    rungs: Sequence[Rung],
    judge: Callable[[], Decision],
    minutes: float,
    deadline: float,
    tries_all: bool,
) -> Decision:
    """The first rungs often settle the matter, and the rest of the time is then not spent."""
    first, later = ([rung for rung in rungs if rung.goes_first == flag] for flag in (True, False))
    trainer.train("first", first, minutes, deadline)
    has_scout = any(not (rung.is_clone or rung.uses_twin) for rung in first)
    if has_scout and later and not tries_all:
        decision = judge()
        if decision.is_settled or deadline - time.monotonic() < _SECONDS_FOR_MORE:
            return decision
    trainer.train("later", later, minutes, deadline)
    return judge()


def _require_enough(held: Dataset) -> None:
    if holdout.groups(held).max() < 1:
        raise InputError(
            f"Nothing can be held out to judge on but {held.n_transitions:,} steps, which are one "
            "episode or copies of one. Log more, or raise --holdout."
        )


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
    return experiment, sections, overrides


def _rungs(
    data: Dataset,
    objective: Objective,
    experiment: Experiment,
    overrides: Mapping[str, Any],
    deployed: Run | None,
) -> list[Rung]:
    """An agent that the user names joins the ladder, and its settings are then its own alone."""
    own = type(experiment.agent).__name__
    rungs = ladder.rungs_for(
        data, objective, {name: v for name, v in overrides.items() if name != own}
    )
    rungs += [Rung("yours", experiment.agent, is_fixed=True)] if experiment.agent else []
    rungs += [Rung("continued", deployed.experiment.agent, continues=True)] if deployed else []
    for rung in rungs:
        rung.agent.check_task(describe_task(data, rung.agent))
    return rungs


def _request(
    data: Dataset,
    experiment: Experiment,
    holdouts: Sequence[float],
    rungs: Sequence[Rung],
    fqe: FQE,
    judging: Judging,
) -> dict[str, Any]:
    """All that may not change on resuming. A moved file is fine, and so is another --minutes."""
    request = {name: getattr(experiment, name) for name in DECIDING} | {"dataset": data.fingerprint}
    request |= {"holdout": holdouts[-1], "set of limits": experiment.limits.values()}
    request["set of agents"] = [rung.name for rung in rungs]
    for owner, section in (("FQE", fqe), ("Judging", judging), *((r.name, r.agent) for r in rungs)):
        request |= {f"{name} for {owner}": value for name, value in section.values().items()}
    return json.loads(json.dumps(request))


def _deliver(decision: Decision, folder: Folder, *, is_a_round: bool) -> dict[str, Any]:
    row, run, summary = decision.row, decision.chosen.run, decision.summary()
    assert run is not None
    if decision.next == DEPLOY:
        chosen = {"checkpoint": row["step"], "policy": row["policy"], "verdict": row["verdict"]}
        export(run, folder.export, overwrite=True, **chosen)
    else:
        folder.remove_export()
    step, selection = decision.next, decision.selection
    rival = next_step.stronger(selection.rows, row) if step == DEPLOY else None
    plan = {name: rival[name] for name in ("root_dir", "policy")} if rival else {}
    gain = (rival or row)["gain"]
    plan |= next_step.trial_plan(step, gain, selection.data.whole, is_a_round=is_a_round)
    page.write_page(
        folder.report,
        selection,
        decision.chosen,
        step,
        notes=decision.notes(),
        advice=next_step.advice(folder.path, step, plan),
        command=next_step.command(folder.path, step, plan),
        logged_by="the trial's mix of both arms" if is_a_round else "the present controller",
    )
    folder.adopt(run, row["step"], row["policy"])
    return {
        "root_dir": os.path.relpath(run.root_dir, folder.path),
        **{
            name: row[name]
            for name in ("step", "policy", "verdict", "gain", "gain_low", "gain_high")
        },
        "agent": type(run.settings).__name__,
        "limits": row.get("limits", []),
        "outcomes": row.get("report", []),
        "next": decision.next,
        "untried": decision.untried,
        "summary": summary,
        "trial_plan": plan
        | ({"root_dir": os.path.relpath(plan["root_dir"], folder.path)} if rival else {}),
    }


def _with_paths(folder: Folder) -> dict[str, Any]:
    """The record holds relative paths, so that the folder can be moved."""
    result = folder.result
    plan = result.setdefault("trial_plan", {"gain": abs(result["gain"]) or 1})  # New since 1.1.0.
    if "root_dir" in plan:
        plan["root_dir"] = os.path.normpath(folder.path / plan["root_dir"])
    return result | {
        "root_dir": os.path.normpath(folder.path / result["root_dir"]),
        "report": str(folder.report),
        "export": str(folder.export) if result["next"] == DEPLOY else None,
        "advice": next_step.advice(folder.path, result["next"], plan),
        "command": next_step.command(folder.path, result["next"], plan),
    }
