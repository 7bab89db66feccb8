"""A trial's report."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.console import figure
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.differences import Sample, names_or
from tf_offrl.trials.judgement import Judgement
from tf_offrl.trials.plan import Plan
from tf_offrl.trials.statistics import BETTER, BROKEN, CANNOT_TELL, GO_ON, HARM
from tf_offrl.workflows.pages import behaviour, page
from tf_offrl.workflows.pages.charts import Chart, chart
from tf_offrl.workflows.trials import durations

_TONES = {BETTER: "good", GO_ON: "open", CANNOT_TELL: "", HARM: "bad", BROKEN: "bad"}
_ROWS_COMPARED = 5000


def write_page(
    path: Path, found: Judgement, result: Mapping[str, Any], task: Task, log: Dataset
) -> None:
    """`result` is what `judge_trial` returns, whose summary begins with the decision."""
    plan, (decision, *lines) = found.plan, result["summary"]
    headline, _, reason = decision.partition(": ")
    doubts = [line for line in lines if line in found.doubts]
    arms = result["arms"]["candidate"], result["arms"]["incumbent"]
    gain = [result[name] for name in ("gain", "gain_low", "gain_high")]
    page.write(
        path,
        "trials/report.html",
        tone=_TONES[found.verdict],
        headline=headline,
        reasons=[reason[0].upper() + reason[1:], *found.problems, *doubts],
        gain=found.n_units
        and page.Gain(gain[0], gain[1], gain[2], arms[1]["mean"], plan.per, "the incumbent"),
        reward=page.reward_of(log),
        limits=page.limit_rows(found.limits, f"its {plan.unit}s"),
        logged_title="The incumbent",
        advice="",
        command=result["command"],
        behaviour=behaviour.describe(_sample(found, task), "the incumbent"),
        over_time=[_over_time(found)] if found.n_units > 1 else [],
        notes=[line for line in lines if line not in (*found.problems, *doubts)],
        arms=[
            [f"{plan.unit.capitalize()}s judged", *(f"{arm['units']:,}" for arm in arms)],
            [f"Reward {plan.per}", *("" if a["mean"] is None else figure(a["mean"]) for a in arms)],
            [f"{plan.unit.capitalize()}s that lack rows", *(f"{arm['lost']:,}" for arm in arms)],
            ["Steps that were overridden", *(f"{arm['overridden']:.1%}" for arm in arms)],
            ["Steps left to the incumbent", f"{sum(arms[0]['fallbacks'].values()):.1%}", ""],
        ],
        paired_by=found.match.by,
        problems=found.problems,
        plan=_plan(plan),
        unit=plan.unit,
        facts=page.facts(log),
        warnings=log.reader_warnings,
    )


def _sample(found: Judgement, task: Task) -> Sample:
    """The ledger has both policies' answers at every step, whichever of them acted."""
    ledger, layout, seen = found.ledger, task.actions, task.observations
    steps = np.flatnonzero((ledger.reason == "") & np.isfinite(ledger.incumbent).all(axis=1))
    steps = np.random.default_rng(0).permutation(steps)[:_ROWS_COMPARED]
    logged, chosen = (
        each[:, 0].astype(int) if layout.discrete else (each - layout.centre) / layout.half_width
        for each in (ledger.incumbent[steps], ledger.proposed[steps])
    )
    names = names_or(seen.names, "observation", ledger.observation.shape[1])
    return Sample(ledger.observation[steps], names, logged, chosen, layout)


def _over_time(found: Judgement) -> Chart:
    """The first intervals are so wide that they would flatten the rest, and run off the chart."""
    n, plan = found.n_units, found.plan
    return chart(
        f"gain {plan.per}",
        f"{plan.unit}s judged",
        np.arange(1, n + 1),
        {"policy": found.gain},
        caption="The gain and its 95% interval, as they stood after each unit.",
        band=(found.low, found.high),
        y_range=[0, found.low[n // 4 :].min(), found.high[n // 4 :].max()],
    )


def _plan(plan: Plan) -> list[str]:
    lines = [
        f"The candidate is the policy {plan.policy} at step {plan.checkpoint:,} of the run "
        f"“{Path(plan.root_dir).name}”. Its SHA-256 begins {plan.policy_sha256[:12]}.",
        f"{plan.planned_units:,} {plan.unit}s were planned, with {plan.share:.0%} for the "
        f"candidate, to find a gain of {figure(plan.gain)} {plan.per}.",
    ]
    if plan.block:
        lines.append(durations.describe_block(plan.block, plan.wash_out, plan.seconds))
    if plan.least_time:
        lines.append(f"No gain counts before {durations.describe(plan.least_time)} have passed.")
    if plan.trim:
        distances = ", ".join(figure(each) for each in plan.trim if each)
        lines.append(f"Its amounts stay within {distances} of the incumbent's.")
    if plan.explore:
        lines.append(f"It explores at {plan.explore:g}, and the gain includes what that costs.")
    return lines
