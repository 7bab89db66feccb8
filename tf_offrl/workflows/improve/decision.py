"""Judging the ladder's runs on the held-out rows, and saying what to do."""

import dataclasses
from collections.abc import Mapping, Sequence

from tf_offrl.base import console
from tf_offrl.core.agent import RECORDING_POLICIES
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.evaluation.off_policy.verdicts import BETTER, CANNOT_TELL, DRIFTING
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run
from tf_offrl.workflows.improve.forward import InTurn
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.selection import entries, judged_data
from tf_offrl.workflows.selection.entries import Entry
from tf_offrl.workflows.selection.judged_data import JudgedData
from tf_offrl.workflows.selection.page import DEPLOY, KEEP, TRIAL
from tf_offrl.workflows.selection.ranking import Selection, cautions, outcomes, sentence

_CLOSE_RIVAL = 0.9  # Of the twin's gain.


@dataclasses.dataclass(frozen=True)
class Decision:
    """`chosen` is the proven policy, or the one to try, or else the clone or the deployed run.

    It `is_settled` if the rungs that are still untried are unlikely to do better.
    """

    next: str
    chosen: Entry
    row: Row
    selection: Selection
    untried: list[str]
    is_settled: bool = False

    def summary(self) -> list[str]:
        """It begins with what to do."""
        selection, label = self.selection, self.chosen.label
        present = "the deployed policy" if selection.baseline else "your present controller"
        lines = [sentence(self.row, "the chosen policy", selection.baseline_label)]
        if self.next == TRIAL:
            lines.insert(
                0,
                f"Keep {present} for now, and test the chosen policy beside it in a live trial: "
                "it looks promising, but this log cannot prove a gain, so it was not exported.",
            )
        elif self.next == KEEP:
            may_help = self.untried and not self.is_settled
            step = "run again with more --minutes" if may_help else "log more varied actions"
            best, subject = selection.rows[0], f"the best candidate, {selection.entries[0].label},"
            lines = [
                f"Keep {present}, and {step}: nothing that was tried shows a gain over it.",
                sentence(best, subject, selection.baseline_label),
                *cautions(best),
            ]
        lines += self.notes()
        if self.next == KEEP:
            return [*lines, f"Nothing was exported. For reference, the folder holds {label}."]
        lines += [
            f"The chosen policy is {label}.",
            f"A value is {selection.evidence.objective.describe()}, and "
            f"{selection.baseline_label} is worth about "
            f"{self.row['estimate'] - self.row['gain']:.4g}.",
        ]
        return lines + outcomes(self.row) + cautions(self.row)

    def notes(self) -> list[str]:
        """What the selection itself does not say."""
        lines = []
        if self.untried:
            lines.append(
                f"These were not trained or not judged: {', '.join(self.untried)}. The same "
                "command with more --minutes tries them."
            )
        if isinstance(self.chosen.candidate, InTurn) and self.next != KEEP:
            lines.append(
                "The gain is the mean for its agent trained on one, two, three and four fifths of "
                "the log, each judged on the next fifth. The policy is the last of those."
            )
        return lines


def decide(
    runs: Mapping[Rung, Sequence[Run]],
    deployed: Run | None,
    data: JudgedData,
    settings: tuple[FQE, Judging],
    seed: int,
    shortfall: float = 0.0,
) -> Decision:
    """A rung has no run if it was not trained, and several under the forward scheme.

    The intervals allow for every rung of the ladder, so a second look needs no further allowance.
    A trial's log may have earned `shortfall` less than its better arm, which a gain must make up.
    """
    offered = {rung: _entries(rung, group) for rung, group in runs.items() if group}
    judged = [each for group in offered.values() for each in group]
    rival = entries.of_anything(deployed) if deployed else None
    console.say(f"Judging {len(judged)} candidates on {data.part.n_transitions:,} held-out steps.")
    trained = (group[-1] for group in runs.values() if group)
    seen_by = [run for run in trained if judged_data.has_repeats(run, data.part, is_held_out=True)]
    data, n_others = dataclasses.replace(data, seen_by=seen_by), len(runs) - len(offered)
    selection = Selection(judged, data, *settings, baseline=rival, seed=seed, n_others=n_others)
    rows = dict(zip(selection.entries, selection.rows, strict=True))
    rung_of = {each: rung for rung, group in offered.items() for each in group if each in rows}
    untried = [rung.name for rung in runs if rung not in rung_of.values()]

    for row in selection.rows:
        if row["verdict"] == BETTER and row["gain_low"] <= shortfall:
            row["verdict"] = CANNOT_TELL
            row["warnings"].append(
                "mixed log: it beats the trial's two arms taken together, but the one to keep "
                f"earned {console.figure(shortfall)} more than that"
            )
    if (best := selection.rows[0])["verdict"] == BETTER:
        chosen = selection.entries[0]
        free = [row["gain"] for each, row in rows.items() if not rung_of[each].uses_twin]
        is_settled = (
            selection.evidence.objective.is_one_step
            or max(free, default=0) < _CLOSE_RIVAL * best["gain"]
        )
        return Decision(DEPLOY, chosen, best, selection, untried, is_settled)
    promising = [
        each
        for each, row in rows.items()
        if (rival or not rung_of[each].is_clone) and each.run not in seen_by and is_promising(row)
    ]
    if promising:
        # The low end alone would favour a tiny change, which only a huge trial could show.
        chosen = max(promising, key=lambda each: rows[each]["gain"] + rows[each]["gain_low"])
        return Decision(TRIAL, chosen, rows[chosen], selection, untried)
    if rival:
        even = dict.fromkeys(("gain", "gain_low", "gain_high"), 0.0) | {"verdict": CANNOT_TELL}
        return Decision(KEEP, rival, rival.name | even, selection, untried)
    clones = [each for each in judged if each in rows and rung_of[each].is_clone]
    kept = _best_clone(clones, rows) if clones else selection.entries[0]
    replays = selection.evidence.replays
    return Decision(
        KEEP, kept, rows[kept], selection, untried, bool(replays and replays.lacks_variation)
    )


def is_promising(row: Row) -> bool:
    """About a standard error above 0. A trial would miss a slow drift just as the log does."""
    is_drifting = any(warning.startswith(DRIFTING) for warning in row["warnings"])
    return 3 * row["gain"] > row["gain"] - row["gain_low"] > 0 and not (
        row["set_aside"] or is_drifting
    )


def _best_clone(clones: Sequence[Entry], rows: Mapping[Entry, Row]) -> Entry:
    """It draws its actions only if that is clearly better."""
    steady = clones[0]
    return next(
        (each for each in clones if rows[each]["gain_low"] > rows[steady]["gain_high"]), steady
    )


def _entries(rung: Rung, runs: Sequence[Run]) -> list[Entry]:
    """A clone that draws its actions may be the better copy of a noisy logging policy."""
    labels: list[str | None] = [None]
    if rung.is_clone or rung.uses_twin:
        names = list(runs[-1].build_agent().policies())
        labels = (
            [*names] if rung.uses_twin else [None, *(n for n in names if n in RECORDING_POLICIES)]
        )
    by_run = [entries.of_run(run, "latest", labels) for run in runs]
    if len(runs) == 1:
        return by_run[0]
    return [
        dataclasses.replace(turns[-1], candidate=InTurn([each.candidate for each in turns]))
        for turns in zip(*by_run, strict=True)
    ]
