"""Planning a trial, and writing the folder that serves it."""

import dataclasses
import hashlib
import math
import numbers
import os
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.core.features import loose
from tf_offrl.core.layouts import ActionLayout
from tf_offrl.core.limits import Outcome
from tf_offrl.runs import trial_record
from tf_offrl.runs.run import Run, opened
from tf_offrl.trials import ledger, serve, statistics
from tf_offrl.trials.plan import RUN, Limit, Plan
from tf_offrl.workflows.export_policy import as_list, export
from tf_offrl.workflows.trials import durations
from tf_offrl.workflows.trials.design import Design

EXPLORE = 0.05


def plan_trial(
    root_dir: str | os.PathLike[str] | Run,
    output: str | os.PathLike[str],
    *,
    gain: float,
    share: float = 0.5,
    explore: bool | float = False,
    trim: float | Sequence[float | str] = (),
    block: float | str | None = None,
    wash_out: float | str | None = None,
    least_time: float | str = "7d",
    outcome_range: Sequence[float | str] = (),
    dataset: Any = None,
    checkpoint: int | str = "latest",
    policy: str | None = None,
    seed: int | None = None,
    force: bool = False,
    trust_env_code: bool = False,
) -> dict[str, Any]:
    """Writes a trial to the folder `output`, and gives what `plan_trial --json` prints.

    `gain` is the least gain worth having. `dataset` is a log of the present controller, by
    default the run's own. `seed` fixes the arms, which suits only a simulation.
    """
    folder, run = files.user_path(output), opened(root_dir, trust_env_code=trust_env_code)
    explore = EXPLORE if explore is True else explore or 0.0
    _require_between("gain", gain, 0, math.inf)
    _require_between("share", share, 0, 1)
    _require_between("explore", explore or EXPLORE, 0, 1.0001)
    limits = _trim(run.task.actions, as_list(trim))
    ends = _outcome_range(as_list(outcome_range))
    seconds = durations.parse(least_time, "least_time")
    _require_free(folder)
    if run.task.observations.has_images:
        raise InputError("A trial's ledger keeps every reading, so it does not take images.")
    log = run.load_dataset(dataset, whole=True)
    if not log.has_rewards:
        raise InputError("A trial compares rewards, and the run's log has none.")
    design = Design.of(log, block, wash_out)
    outcomes = design.outcomes(log.rewards)
    if ends and not ends[0] <= outcomes.min() <= outcomes.max() <= ends[1]:
        raise InputError(
            f"--outcome_range must hold every outcome, and the log's run from "
            f"{outcomes.min():.6g} to {outcomes.max():.6g}."
        )
    residuals = outcomes - statistics.forecasts(outcomes, outcomes.mean())
    sigma = max(float(np.sqrt(np.mean(residuals**2))), gain / 10)
    salt = secrets.token_hex(16) if seed is None else hashlib.sha256(b"%d" % seed).hexdigest()[:32]
    try:
        with files.scratch_in(folder.absolute().parent) as scratch:
            chosen: Any = {"checkpoint": checkpoint, "policy": policy, "force": force}
            about = export(run, scratch / serve.MODEL, "onnx", trial_trim=limits, **chosen)
            plan = Plan(
                root_dir=str(run.root_dir.resolve()),
                checkpoint=about["step"],
                policy=about["policy"],
                policy_sha256=about["files"][serve.MODEL],
                salt=salt,
                gain=float(gain),
                share=float(share),
                planned_units=statistics.planned_units(gain, sigma, share),
                sigma=sigma,
                reward=design.measure(log.rewards),
                least_time=seconds,
                per_step=design.per_step,
                horizon=int(log.lengths.max()),
                terminates=bool(log.terminated.mean() >= 0.95),
                block=design.block,
                wash_out=design.wash_out,
                step=design.clock.step,
                seconds=design.clock.seconds,
                explore=float(explore),
                trim=limits,
                outcome_range=ends,
                limits=tuple(_limit(each, design) for each in run.task.limits),
            )
            files.write_json(scratch / serve.PLAN, dataclasses.asdict(plan))
            _copy_run(run, plan, scratch / RUN)
            ledger.create(scratch)
            _require_free(folder)
            if folder.exists():
                folder.rmdir()
            os.replace(scratch, folder)
    except OSError as error:
        raise cannot_write(f"the trial to {folder}", error) from error
    return _described(plan, design, folder)


def _require_between(name: str, value: Any, low: float, high: float) -> None:
    is_number = isinstance(value, numbers.Real) and not isinstance(value, bool)
    if not (is_number and low < value < high):
        most = f" and {'below' if high == 1 else 'at most'} 1" if high < math.inf else ""
        raise InputError(f"--{name} must be a number above 0{most}, not {value!r}.")


def _require_free(folder: Path) -> None:
    """A ledger cannot be made again, so no flag overwrites one."""
    if folder == Path() or (
        folder.exists() and not (folder.is_dir() and not any(folder.iterdir()))
    ):
        raise InputError(
            f"{folder} is in use, and each trial needs a new folder. Choose another --output."
        )


def _numbers(given: list[Any]) -> np.ndarray:
    try:
        return np.array(given, float)
    except (TypeError, ValueError):
        return np.array([math.nan])


def _trim(layout: ActionLayout, given: list[Any]) -> tuple[float, ...]:
    if not given:
        return ()
    if layout.discrete or layout.is_choice.all():
        raise InputError("--trim needs actions that are amounts, and these are choices.")
    is_amount, values = ~layout.is_choice, _numbers(given)
    values = values[is_amount] if len(values) == layout.size else values
    if len(values) not in (1, is_amount.sum()) or not ((values > 0) & (values < math.inf)).all():
        raise InputError(
            f"--trim needs one distance above 0, or one for each of the {is_amount.sum()} "
            f"amounts, not {','.join(map(str, given))}."
        )
    trim = np.zeros(layout.size)
    trim[is_amount] = values
    return tuple(trim.tolist())


def _outcome_range(given: list[Any]) -> tuple[float, float] | None:
    if not given:
        return None
    if len(ends := _numbers(given)) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise InputError("--outcome_range needs the least and the most that a unit can earn.")
    return float(ends[0]), float(ends[1])


def _limit(outcome: Outcome, design: Design) -> Limit:
    names, offsets = zip(*outcome.references(), strict=True)
    acted = {loose(name) for name in design.log.action_layout.names or ["action"]}
    return Limit(
        outcome.label,
        outcome.formula,
        outcome.kind,
        outcome.bound,
        design.measure(design.log.extras[outcome.column]),
        is_about_the_action=max(offsets) <= 0 and bool(acted & set(map(loose, names))),
        scale=outcome.steps if design.per_step else 1.0,
    )


def _copy_run(run: Run, plan: Plan, place: Path) -> None:
    """The trial then outlives its run, and can be judged wherever it was served."""
    (place / "checkpoints").mkdir(parents=True)
    saved = (run.root_dir / "checkpoints").glob(f"ckpt-{plan.checkpoint}.*")
    for path in (run.root_dir / "run.json", *run.root_dir.glob("config.*"), *saved):
        shutil.copyfile(path, place / path.relative_to(run.root_dir))
    weights = trial_record.weights_digest(place, plan.checkpoint) or ""
    unproven = trial_record.TrialVerdict(weights, plan.policy, statistics.GO_ON, [])
    trial_record.note(place, plan.salt, unproven)


def _described(plan: Plan, design: Design, folder: Path) -> dict[str, Any]:
    n, each, figure = plan.planned_units, design.seconds_a_unit(), console.figure
    seconds = None if each is None else max(n * each, plan.least_time)
    summary = [
        f"Plan for {n:,} {plan.unit}s, of which {plan.share:.0%} get the candidate. That finds a "
        f"gain of {figure(plan.gain)} {plan.per} in 80% of trials, and a larger one sooner.",
        f"In the log, the reward is {figure(plan.reward.mean)} {plan.per}, give or take "
        f"{figure(plan.sigma)} from one {plan.unit} to the next.",
    ]
    if plan.block:
        summary.append(durations.describe_block(plan.block, plan.wash_out, plan.seconds))
    elif plan.per_step:
        summary.append(
            "The log's episodes do not end, so one may sway the next. If so, plan with --wash_out."
        )
    if seconds is not None:
        summary.append(f"At the log's pace, the trial takes about {durations.describe(seconds)}.")
    if plan.least_time:
        least = durations.describe(plan.least_time)
        summary.append(f"No gain counts before {least} have passed, since a gain may fade.")
    if plan.limits:
        summary.append(f"It stops if it breaks: {'; '.join(each.limit for each in plan.limits)}.")
    fixed = ("gain", "share", "sigma", "block", "wash_out", "least_time", "explore", "checkpoint")
    return {
        "trial": str(folder),
        "planned_units": n,
        "unit": plan.unit,
        "planned_seconds": seconds,
        **{name: getattr(plan, name) for name in (*fixed, "policy", "policy_sha256")},
        "trim": list(plan.trim),
        "limits": [each.limit for each in plan.limits],
        "summary": summary,
    }
