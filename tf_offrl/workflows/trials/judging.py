"""Judging a trial from its log so far, and stopping it when it has to stop."""

import os
from pathlib import Path
from typing import Any

from tf_offrl.base import console, files, pictures
from tf_offrl.base.console import figure
from tf_offrl.base.errors import InputError, first_line
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs import trial_record
from tf_offrl.runs.run import Run
from tf_offrl.trials import serve
from tf_offrl.trials.judgement import Judgement
from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.plan import RUN, Plan
from tf_offrl.trials.statistics import BETTER, BROKEN, CANNOT_TELL, GO_ON, HARM
from tf_offrl.workflows.trials import durations, live_log
from tf_offrl.workflows.trials.page import write_page

# A stop that the right log, or a late outcome, may yet undo.
_UNTIL_MENDED = "Stopped by judge_trial, until a later judgement says otherwise."
_DECISIONS = {
    BETTER: "Deploy the candidate: it is better than the incumbent.",
    HARM: "Keep the incumbent: the candidate does harm, so the trial is stopped.",
    CANNOT_TELL: "Keep the incumbent: the trial is over, and has not shown a gain.",
    GO_ON: "Go on with the trial: it is too early to tell.",
}


def judge_trial(
    trial: str | os.PathLike[str],
    dataset: Any,
    report: str | os.PathLike[str] | None = None,
    *,
    wait: float | str = 0,
    trust_env_code: bool = False,
) -> dict[str, Any]:
    """Judges a trial by its live log, and gives what `judge_trial --json` prints.

    It may be called as often as you like. `wait` is how late an outcome may reach the log.
    """
    folder, page = files.user_path(trial), files.user_path(report) if report else None
    if page:
        pictures.require_replaceable(page)
    found, log = judge(folder, dataset, durations.parse(wait, "wait"), trust_env_code)
    _set_stop(folder, found)
    root_dir = _record(folder, found)
    n, source = found.n_units, dataset if isinstance(dataset, str | os.PathLike) else "live.csv"
    result = {
        "verdict": found.verdict,
        "units": n,
        "planned_units": found.plan.planned_units,
        "enrolled": len(found.ledger.names),
        "gain": float(found.gain[-1]) if n else None,
        "gain_low": float(found.low[-1]) if n else None,
        "gain_high": float(found.high[-1]) if n else None,
        "limits": found.limits,
        "arms": {serve.INCUMBENT: found.arm(0), serve.CANDIDATE: found.arm(1)},
        "problems": found.problems,
        "stopped": (folder / serve.STOP).exists(),
        "summary": _summary(found, folder),
        "command": _next_command(found, folder, root_dir, source),
        "report": page and str(page),
    }
    if page:
        write_page(page, found, result, Run(folder / RUN).task, log)
    return result


def judge(folder: Path, source: Any, wait: float, trusted: bool) -> tuple[Judgement, Dataset]:
    """It changes nothing."""
    plan, ledger = Plan.read(folder), Ledger.read(folder)
    if not ledger.names:
        raise InputError(f"The trial in {folder} has served no unit yet, so its ledger is empty.")
    live, log = live_log.read(Run(folder / RUN, trust_env_code=trusted), plan, source)
    return Judgement(plan, ledger, live, wait), log


def _set_stop(folder: Path, found: Judgement) -> None:
    path = folder / serve.STOP
    may_lift = path.is_file() and path.read_text(errors="replace").strip() == _UNTIL_MENDED
    if found.verdict in (BETTER, GO_ON):
        if may_lift:
            path.unlink()
    elif may_lift or not path.exists():
        is_final = found.verdict == HARM or (found.verdict == BROKEN and not found.problems)
        files.write_text(path, f"{_decision(found) if is_final else _UNTIL_MENDED}\n")


def _record(folder: Path, found: Judgement) -> Path:
    """Tells the run of the verdict, if it still holds the policy. It gives where to export from."""
    plan, own = found.plan, folder / RUN
    weights = trial_record.weights_digest(own, plan.checkpoint) or ""
    verdict = trial_record.TrialVerdict(
        weights, plan.policy, found.verdict, list(plan.trim) if found.was_trimmed else []
    )
    trial_record.note(own, plan.salt, verdict)
    if trial_record.weights_digest(original := Path(plan.root_dir), plan.checkpoint) != weights:
        return own
    try:
        trial_record.note(original, plan.salt, None if found.verdict == GO_ON else verdict)
    except OSError as error:
        console.warn(f"The verdict was not noted in {original}: {first_line(error)}.")
        return own
    return Path(os.path.relpath(original)) if original.is_relative_to(Path.cwd()) else original


def _decision(found: Judgement) -> str:
    if found.problems:
        return "Keep the incumbent: the trial did not run as planned, so it is stopped."
    if broken := [row["limit"] for row in found.limits if row["verdict"] == BROKEN]:
        return f"Keep the incumbent: the candidate broke the limit {broken[0]}, so it is stopped."
    return _DECISIONS[found.verdict]


def _summary(found: Judgement, folder: Path) -> list[str]:
    plan, n, arms = found.plan, found.n_units, [found.arm(0), found.arm(1)]
    lines = [_decision(found), *found.problems]
    if n:
        gain, low, high = (figure(x[-1], signed=True) for x in (found.gain, found.low, found.high))
        lines.append(
            f"After {n:,} of {plan.planned_units:,} planned {plan.unit}s, its gain is {gain} "
            f"{plan.per}, with a 95% interval of {low} to {high}."
        )
    if found.shows_a_gain and found.verdict in (GO_ON, CANNOT_TELL):
        lines += found.doubts
    if found.verdict == GO_ON and (folder / serve.STOP).exists():
        lines.append(f"It serves only the incumbent until you delete {folder / serve.STOP}.")
    if found.units.waiting_for and found.verdict == GO_ON:
        lines.append(
            f"{len(found.ledger.names) - n:,} more have begun. They count in that order, and the "
            f"log does not yet hold all of the {plan.unit} {found.units.waiting_for}."
        )
    if n_lost := sum(found.audit.n_lost):
        lines.append(
            f"The log lacks rows of {n_lost:,} {plan.unit}s, {found.audit.n_lost[1]:,} of them "
            "the candidate's. The interval allows for the worst and the best that they could hold."
        )
    for reason, share in arms[1]["fallbacks"].items():
        if share >= 0.005:
            lines.append(
                f"The incumbent acted in {share:.0%} of the candidate's steps, for the reason "
                f'"{reason.replace("_", " ")}".'
            )
    if max(arm["overridden"] for arm in arms) >= 0.005:
        lines.append(
            f"The log has another action than the trial gave in {arms[1]['overridden']:.0%} of the "
            f"candidate's steps, and {arms[0]['overridden']:.0%} of the incumbent's."
        )
    if arms[1]["units"] > 3:
        lines.append(
            f"An event rarer than 3 in {arms[1]['units']:,} of the candidate's {plan.unit}s may "
            "not have shown."
        )
    return lines


def _next_command(found: Judgement, folder: Path, root_dir: Path, source: Any) -> str:
    plan = found.plan
    if found.verdict == BETTER:
        chosen = {"root_dir": root_dir, "checkpoint": plan.checkpoint, "policy": plan.policy}
        return console.command_line("export_policy", **chosen, format="onnx", output="policy.onnx")
    if found.verdict == GO_ON or found.problems:
        return console.command_line("judge_trial", trial=folder, dataset=source)
    # Beside the run, or beside the trial if that holds the only copy.
    beside = os.path.relpath(folder if root_dir == folder / RUN else root_dir)
    following = pictures.free_path(Path(f"{beside}_next"))
    return console.command_line(
        "improve", dataset=source, trial=folder, init_from=root_dir, root_dir=following
    )
