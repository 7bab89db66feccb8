"""The command that follows `improve`: an export, or a trial that suits the log."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import console, pictures
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.verdicts import BETTER
from tf_offrl.runs.directory import Row
from tf_offrl.workflows.improve.decision import is_promising
from tf_offrl.workflows.selection.page import DEPLOY, KEEP
from tf_offrl.workflows.trials import design
from tf_offrl.workflows.trials.planning import EXPLORE

_TRIM = 0.15  # Of an amount's range, and three times what exploring adds.


def trial_plan(step: str, gain: float, log: Dataset, *, is_a_round: bool) -> dict[str, Any]:
    """Arguments for `plan_trial`. With nothing promising, the trial's job is to vary the log."""
    earned = log.rewards if holdout.never_stops(log) else log.returns
    least = max(0.1 * abs(earned.mean()), 0.25 * earned.std()) if step == KEEP else gain / 2
    plan: dict[str, Any] = {"gain": _rounded(least) or 1.0}
    if step == KEEP or is_a_round:
        plan["explore"] = EXPLORE
    layout = log.action_layout
    if step == KEEP and not (layout.discrete or layout.is_choice.all()):
        widths = np.subtract(layout.high, layout.low)[~layout.is_choice]
        plan["trim"] = [_rounded(_TRIM * width) or 1.0 for width in widths]
    if design.needs_blocks(log):
        plan["wash_out"] = design.suggest_wash_out(log)
    return plan


def stronger(rows: Sequence[Row], proven: Row) -> Row | None:
    """An unproven candidate that gains clearly more, as when only a limit is in doubt."""
    unproven = (row for row in rows if row["verdict"] != BETTER and is_promising(row))
    return next((row for row in unproven if row["gain_low"] > proven["gain_high"]), None)


def advice(root_dir: Path, step: str, plan: Mapping[str, Any]) -> str:
    """`plan` has a `root_dir` if the trial is not of the folder's own policy."""
    if "root_dir" in plan:
        return (
            "Export it for your control program. Another candidate may gain far more, but is "
            f"unproven. To try that one: {plan_command(root_dir, plan)}"
        )
    if step == DEPLOY:
        return "Export it for your control program. To confirm the gain first, run plan_trial."
    text = "Plan a trial, with --gain as the least gain that is worth having."
    if step == KEEP:
        text = (
            "To get a log that can tell, plan a trial that adds a little randomness to what is "
            "done now. Then run improve on its log, with --trial."
        )
    if "wash_out" in plan:
        text += " Check that --wash_out is three of the plant's slowest time constants."
    return text


def command(root_dir: Path, step: str, plan: Mapping[str, Any]) -> str:
    if step == DEPLOY:
        output = pictures.free_path(root_dir / "policy.onnx")
        return console.command_line(
            "export_policy", root_dir=root_dir, format="onnx", output=output
        )
    return plan_command(root_dir, plan)


def plan_command(folder: Path, plan: Mapping[str, Any]) -> str:
    flags = {name: ",".join(map(str, np.ravel(value))) for name, value in plan.items()}
    flags = (
        {"root_dir": str(folder)} | flags | {"output": str(pictures.free_path(folder / "trial"))}
    )
    return console.command_line("plan_trial", **flags)


def _rounded(value: float) -> float:
    rounded = float(f"{value:.2g}")
    return int(rounded) if rounded.is_integer() else rounded
