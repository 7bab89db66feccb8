"""Choosing on one held-out part, and confirming on another."""

import dataclasses
from collections.abc import Mapping

from tf_offrl.base import console
from tf_offrl.core.agent import RECORDING_POLICIES
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.evaluation.off_policy.verdicts import CANNOT_TELL
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.selection import entrants, judged_data
from tf_offrl.workflows.selection.entrants import Entrant
from tf_offrl.workflows.selection.judged_data import JudgedData
from tf_offrl.workflows.selection.ranking import Selection, cautions, sentence

CHOOSING, CONFIRMING = "Choosing, on one held-out part", "Confirming, on another"
_FAVOURED = (
    "The learned models clearly prefer it to a clone of that policy, on both held-out parts. "
    "That is enough to choose it, but it is no proof of a gain."
)


@dataclasses.dataclass(frozen=True)
class Decision:
    """`summary` begins with the verdict's sentence."""

    chosen: Entrant
    row: Row
    summary: list[str]
    stages: dict[str, Selection]


def decide(
    runs: Mapping[Rung, Run],
    deployed: Run | None,
    whole: Dataset,
    held: Dataset,
    settings: tuple[FQE, Judging],
    seed: int,
) -> Decision:
    """The answer is the deployed run, or else a clone, unless the winner clearly beats it."""
    offered = {rung: _entrants(rung, run) for rung, run in runs.items()}
    clones = [each for rung, group in offered.items() if rung.is_clone for each in group]
    rival = entrants.of_anything(deployed) if deployed else None

    def judge(heading: str, judged: list[Entrant], part: Dataset) -> Selection:
        console.say(f"{heading}: {len(judged)} candidates, {part.n_transitions:,} steps.")
        seen_by = [r for r in runs.values() if judged_data.has_repeats(r, part, is_held_out=True)]
        data = JudgedData(whole, part, seen_by)
        return Selection(judged, data, *settings, baseline=rival, seed=seed)

    to_choose, to_confirm = holdout.split(held, 0.5)
    choosing = judge(CHOOSING, [each for group in offered.values() for each in group], to_choose)
    fallback = rival or _best_clone(choosing, clones)
    ranked = zip(choosing.entrants, choosing.rows, strict=True)
    usable = [e for e, row in ranked if not row["set_aside"] and e.run not in choosing.data.seen_by]
    winner = next((each for each in usable if rival or each not in clones), None)
    finalists = [each for each in (winner, fallback) if each and each is not rival] or clones[:1]
    confirming = judge(CONFIRMING, finalists, to_confirm)
    stages = {CHOOSING: choosing, CONFIRMING: confirming}
    if winner and confirming.beats(winner, fallback):
        return _for(winner, stages, [] if rival else ["It clearly beats a clone of that policy."])
    # Over long episodes one model in five may topple any policy, so an interval rarely clears 0.
    if winner and not rival and all(s.models_favour(winner, fallback) for s in stages.values()):
        return _for(winner, stages, [_FAVOURED])
    beaten = rival.label if rival else "a clone of the logging policy"
    kept = "the deployed policy is kept" if rival else "the result is the clone"
    lines = [f"Nothing clearly beats {beaten}, so {kept}."]
    if winner in confirming.entrants and winner and (row := confirming.compare(winner, fallback)):
        lines.append(sentence(row, f"the best candidate, {winner.label},", "it"))
    if rival is None:
        return _for(fallback, stages, lines)
    even = {"verdict": CANNOT_TELL, "gain": 0.0, "gain_low": 0.0, "gain_high": 0.0}
    return Decision(rival, rival.name | even, lines, stages)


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


def _for(chosen: Entrant, stages: dict[str, Selection], lines: list[str]) -> Decision:
    confirming = stages[CONFIRMING]
    row = confirming.rows[confirming.entrants.index(chosen)]
    summary = [
        sentence(row, "the chosen policy", confirming.baseline_label),
        *lines,
        f"The chosen policy is {chosen.label}.",
        f"A value is {confirming.evidence.objective.describe()}, and {confirming.baseline_label} "
        f"is worth about {row['estimate'] - row['gain']:.4g}.",
        *cautions(row),
    ]
    return Decision(chosen, row, summary, stages)
