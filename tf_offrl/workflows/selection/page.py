"""report.html: one page that needs no other file, for whoever must approve a change."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.console import figure
from tf_offrl.data.summary import find_warnings
from tf_offrl.evaluation.differences import Sample, names_or
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.verdicts import WORSE
from tf_offrl.runs.directory import Row
from tf_offrl.workflows.pages import behaviour, page
from tf_offrl.workflows.pages.charts import Chart, chart
from tf_offrl.workflows.selection.entries import Entry
from tf_offrl.workflows.selection.ranking import Selection

DEPLOY, TRIAL, KEEP = "deploy", "trial", "keep"
_TONES = {DEPLOY: "good", TRIAL: "open", KEEP: ""}
_MOST_ACTIONS, _MOST_READINGS, _MOST_STEPS = 2, 2, 300


def write_page(
    path: Path,
    selection: Selection,
    chosen: Entry,
    step: str,
    *,
    notes: Sequence[str] = (),
    advice: str = "",
    command: str = "",
    logged_by: str = "the present controller",
) -> None:
    """`step` is what to do about `chosen`. `notes` join the evidence."""
    names, objective = _names(selection), selection.evidence.objective
    present = "the deployed policy" if selection.baseline else "the present controller"
    other, warnings = (
        present if selection.baseline else logged_by,
        find_warnings(selection.data.whole),
    )
    # If nothing is worth trying, the figures are those of the candidate that came closest.
    shown = selection.entries[0] if step == KEEP else chosen
    row = selection.rows[selection.entries.index(shown)]
    headline, reason = _decision(step, row, names[shown], present)
    sample = selection.differences(shown).sample
    ends = row["gain"], row["gain_low"], row["gain_high"], row["estimate"] - row["gain"]
    page.write(
        path,
        "selection/report.html",
        tone=_TONES[step],
        headline=headline,
        reasons=[
            reason,
            *(f"Warning: {warning}." for warning in row["warnings"]),
            *(warnings[:2] if step == KEEP else ()),  # They often say why.
        ],
        gain=page.Gain(*ends, _per(objective), other),
        reward=page.reward_of(selection.data.whole),
        limits=page.limit_rows([*row["limits"], *row["report"]], "its steps"),
        logged_title="The log",
        advice=advice,
        command=command,
        behaviour=behaviour.describe(sample, "the log"),
        replay=_replay(selection, shown, sample),
        method=[*selection.method(), *notes],
        other=other,
        candidates=_candidates(selection, names),
        assumptions=row["assumptions"],
        facts=page.facts(selection.data.whole),
        warnings=warnings,
    )


def _decision(step: str, row: Row, name: str, other: str) -> tuple[str, str]:
    if step == DEPLOY:
        claim = ", ".join([f"It is better than {other}", *row["assumptions"]])
        return "Deploy the new policy", f"{claim}. The policy is {name}."
    if step == TRIAL:
        return "Run a live trial", (
            f"The policy {name} looks promising, but this log cannot prove a gain. Keep {other} "
            "until a trial does."
        )
    found = "does worse" if row["verdict"] == WORSE else "is not shown to be better"
    return f"Keep {other}", (
        f"Nothing that was tried shows a gain. The figures below are for the first-ranked "
        f"candidate, {name}, which {found}."
    )


def _per(objective: Objective) -> str:
    if objective.is_one_step:
        return "per decision"
    return {"per_step": "per step", "return": "per episode"}.get(
        objective.kind, "in discounted reward"
    )


def _names(selection: Selection) -> dict[Entry, str]:
    """Each candidate by its agent, and by whatever else tells it from the others."""
    folders = {each: each.run.root_dir.resolve() for each in selection.entries if each.run}
    common = os.path.commonpath([folder.parent for folder in folders.values()] or [Path()])
    has_seeds = len({folder.name for folder in folders.values()}) > 1
    names = {each: each.label for each in selection.entries}
    for each, folder in folders.items():
        assert each.run is not None
        parts = folder.relative_to(common).parts
        place = "/".join(parts[:-1] if parts[1:] and not has_seeds else parts)
        siblings = [other.name for other in folders if other.run is each.run]
        agent = type(each.run.settings).__name__
        alike = {folders[e] for e in folders if e.run and type(e.run.settings).__name__ == agent}
        details = [place] if len(alike) > 1 else []
        if len({name["step"] for name in siblings}) > 1:
            details.append(f"step {each.name['step']:,}")
        if len({name["policy"] for name in siblings}) > 1:
            details.append(each.name["policy"])
        names[each] = f"{agent} ({', '.join(details)})" if details else agent
    return names


def _candidates(selection: Selection, names: dict[Entry, str]) -> list[dict[str, Any]]:
    """Bars share one scale, which those that were set aside may run off."""
    sound = [row for row in selection.rows if not row["set_aside"]] or selection.rows
    ends = [0, *(row[side] for row in sound for side in ("gain_low", "gain_high"))]

    def place(value: float) -> str:
        return f"{np.interp(value, [min(ends), max(ends) + 1e-30], [2, 98]):.1f}%"

    return [
        row
        | {
            "name": names[entry],
            "ends": page.Gain(row["gain"], row["gain_low"], row["gain_high"]).ends,
            "words": "set aside" if row["set_aside"] else row["verdict"].replace("_", " "),
            "bar": list(map(place, (row["gain_low"], row["gain"], row["gain_high"], 0))),
        }
        for entry, row in zip(selection.entries, selection.rows, strict=True)
    ]


def _replay(selection: Selection, entry: Entry, sample: Sample) -> list[Chart]:
    """The actions and readings that move most, and the reward."""
    if not (found := selection.replay(entry)) or len(found[0].rewards) < 3:
        return []
    (logged, replayed), layout = found, sample.layout
    n = min(len(logged.rewards), len(replayed.rewards), _MOST_STEPS)

    def drawn(title: str, before: np.ndarray, after: np.ndarray, **options: Any) -> Chart:
        lines = {"other": before[:_MOST_STEPS], "policy": after[:_MOST_STEPS]}
        steps = np.arange(1, max(map(len, lines.values())) + 1)
        return chart(title, "step", steps, lines, **options)

    def most_moved(before: np.ndarray, after: np.ndarray, scale: Any, most: int) -> np.ndarray:
        moves = abs(after[:n] - before[:n]).mean(axis=0) / np.where(scale > 0, scale, 1)
        order = np.argsort(-moves, kind="stable")[:most]
        return order[(moves[order] > 1e-3) | (order == order[0])]

    charts, actions = [], (logged.actions, replayed.actions)
    if layout.discrete:
        before, after = (each.argmax(axis=1) for each in actions)
        used = np.unique(np.concatenate([before, after]))
        labels = {float(i): layout.name_of(choice) for i, choice in enumerate(used)}
        title = " + ".join(layout.names) or "action"
        places = (np.searchsorted(used, each) for each in (before, after))
        charts.append(drawn(title, *places, y_labels=labels if 1 < len(used) <= 10 else None))
    for i in [] if layout.discrete else most_moved(*actions, layout.half_width, _MOST_ACTIONS):
        title, labels = (
            names_or(layout.names, "action", layout.size)[i],
            behaviour.labels_of(layout, i),
        )
        charts.append(drawn(title, actions[0][:, i], actions[1][:, i], y_labels=labels))
    readings = logged.observations, replayed.observations
    for i in most_moved(*readings, sample.observations.std(axis=0), _MOST_READINGS):
        charts.append(drawn(sample.names[i], readings[0][:, i], readings[1][:, i]))
    totals = [each.rewards[:_MOST_STEPS].cumsum() for each in found]
    caption = (
        f"The log earned {figure(totals[0][-1])} here, and the replay {figure(totals[1][-1])}."
    )
    return [*charts, drawn("reward so far", totals[0], totals[1], caption=caption)]
