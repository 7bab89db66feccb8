"""Choosing on one held-out part, confirming on another, and saying what to do."""

import dataclasses
from collections.abc import Mapping

from tf_offrl.base import console
from tf_offrl.core.agent import RECORDING_POLICIES
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.evaluation.off_policy.verdicts import BETTER, CANNOT_TELL
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.selection import entrants, judged_data
from tf_offrl.workflows.selection.entrants import Entrant
from tf_offrl.workflows.selection.judged_data import JudgedData
from tf_offrl.workflows.selection.ranking import Selection, cautions, sentence

CHOOSING, CONFIRMING = "Choosing, on one held-out part", "Confirming, on another"
DEPLOY, TRIAL, KEEP = "deploy", "trial", "keep"


@dataclasses.dataclass(frozen=True)
class Decision:
    """`chosen` is the proven policy, or the one to try, or else the clone or the deployed run."""

    next: str
    chosen: Entrant
    row: Row
    stages: dict[str, Selection]
    untried: list[str]

    def summary(self) -> list[str]:
        """It begins with what to do."""
        confirming, label = self.stages[CONFIRMING], self.chosen.label
        present = "the deployed policy" if confirming.baseline else "your present controller"
        if self.next != KEEP:
            lines = [sentence(self.row, "the chosen policy", confirming.baseline_label)]
        if self.next == TRIAL:
            lines.insert(
                0,
                f"Keep {present} for now, and test the chosen policy beside it in a live trial: "
                "it looks promising, but this log cannot prove a gain, so it was not exported.",
            )
        elif self.next == KEEP:
            step = "run again with more --minutes" if self.untried else "log more varied actions"
            lines = [f"Keep {present}, and {step}: nothing that was tried shows a gain over it."]
            lines += [
                sentence(row, f"the candidate {entrant.label}", confirming.baseline_label)
                for entrant, row in zip(confirming.entrants, confirming.rows, strict=True)
            ]
        if self.untried:
            lines.append(
                f"These were not trained or not judged: {', '.join(self.untried)}. The same "
                "command with more --minutes tries them."
            )
        if self.next == KEEP:
            return [*lines, f"Nothing was exported. For reference, the folder holds {label}."]
        lines += [
            f"The chosen policy is {label}.",
            f"A value is {confirming.evidence.objective.describe()}, and "
            f"{confirming.baseline_label} is worth about "
            f"{self.row['estimate'] - self.row['gain']:.4g}.",
        ]
        return lines + cautions(self.row)


def decide(
    runs: Mapping[Rung, Run | None],
    deployed: Run | None,
    whole: Dataset,
    held: Dataset,
    settings: tuple[FQE, Judging],
    seed: int,
    n_looks: int,
) -> Decision:
    """`runs` has None for a rung that was not trained. `n_looks` counts the decisions on `held`."""
    offered = {rung: _entrants(rung, run) for rung, run in runs.items() if run}
    clones = [each for rung, group in offered.items() if rung.is_clone for each in group]
    rival = entrants.of_anything(deployed) if deployed else None

    def judge(heading: str, judged: list[Entrant], part: Dataset) -> Selection:
        console.say(f"{heading}: {len(judged)} candidates, {part.n_transitions:,} steps.")
        trained = filter(None, runs.values())
        seen_by = [run for run in trained if judged_data.has_repeats(run, part, is_held_out=True)]
        data = JudgedData(whole, part, seen_by)
        return Selection(judged, data, *settings, baseline=rival, seed=seed, n_looks=n_looks)

    to_choose, to_confirm = holdout.split(held, 0.5)
    choosing = judge(CHOOSING, [each for group in offered.values() for each in group], to_choose)
    clone = _best_clone(choosing, clones)
    ranked = dict(zip(choosing.entrants, choosing.rows, strict=True))
    usable = [
        e for e in ranked if not ranked[e]["set_aside"] and e.run not in choosing.data.seen_by
    ]
    winner = next((each for each in usable if rival or each not in clones), None)
    finalists = [each for each in (winner, None if rival else clone) if each] or [clone]
    confirming = judge(CONFIRMING, finalists, to_confirm)
    confirmed = dict(zip(confirming.entrants, confirming.rows, strict=True))
    stages = {CHOOSING: choosing, CONFIRMING: confirming}
    untried = [rung.name for rung in runs if not set(offered.get(rung, ())) & set(ranked)]

    if proven := [each for each, row in confirmed.items() if row["verdict"] == BETTER]:
        return Decision(DEPLOY, proven[0], confirmed[proven[0]], stages, untried)
    if winner in confirmed and _is_promising(ranked[winner], confirmed[winner]):
        return Decision(TRIAL, winner, confirmed[winner], stages, untried)
    if rival:
        even = dict.fromkeys(("gain", "gain_low", "gain_high"), 0.0) | {"verdict": CANNOT_TELL}
        return Decision(KEEP, rival, rival.name | even, stages, untried)
    kept = clone if clone in confirmed else confirming.entrants[0]
    return Decision(KEEP, kept, confirmed[kept], stages, untried)


def _is_promising(*rows: Row) -> bool:
    return all(row["gain"] > 0 and not row["set_aside"] for row in rows)


def _best_clone(choosing: Selection, clones: list[Entrant]) -> Entrant:
    """The run whose worst case is best. It draws its actions only if that is clearly better.

    A clone that runs away looks harmless on average, since a model keeps to the logged range.
    """
    rows = dict(zip(choosing.entrants, choosing.rows, strict=True))
    judged = [each for each in clones if each in rows]
    run = max(judged, key=lambda each: rows[each]["gain_low"], default=clones[0]).run
    steady, *drawing = (each for each in clones if each.run is run)
    return next((each for each in drawing if choosing.beats(each, steady)), steady)


def _entrants(rung: Rung, run: Run) -> list[Entrant]:
    """A clone that draws its actions may be the better copy of a noisy logging policy."""
    if not rung.is_clone:
        return entrants.of_run(run, "all")
    drawing = [name for name in run.build_agent().policies() if name in RECORDING_POLICIES]
    return entrants.of_run(run, "latest", [None, *drawing[:1]])
