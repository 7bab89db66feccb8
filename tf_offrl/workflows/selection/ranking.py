"""Ranking candidates by what the estimators found, and saying what that means."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError, listed
from tf_offrl.evaluation import differences
from tf_offrl.evaluation.off_policy import estimates, limits, verdicts
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.evaluation.off_policy.verdicts import BETTER, LEAST_BLOCKS, WORSE
from tf_offrl.plots.selection import draw_selection
from tf_offrl.runs.directory import Row
from tf_offrl.workflows.selection.entries import Entry
from tf_offrl.workflows.selection.judged_data import JudgedData

_TITLES = {
    "fqe": "fitted Q evaluation",
    "model": "replay in a twin",
    "weighted": "doubly robust weighting",
}
_LIMIT_WORDS = {
    limits.HELD: "held",
    limits.ESTIMATED: "kept, as far as a model can say",
    limits.BROKEN: "broken",
    limits.CANNOT_TELL: "in doubt",
}
_ROWS_COMPARED = 5000


@dataclasses.dataclass(frozen=True)
class Steps:
    """One stretch in the user's units, with a row a step. A choice is its share of the members."""

    observations: np.ndarray  # Those that followed each step.
    actions: np.ndarray
    rewards: np.ndarray


class Selection:
    """`rows` and `entries` are best first, by the low end of the gain's interval.

    Those that are proven come first, and those that are set aside last.

    Gains are over `baseline`, or without one, over the logging policy, which `log` describes.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        data: JudgedData,
        fqe: FQE,
        judging: Judging,
        *,
        baseline: Entry | None = None,
        seed: int = 0,
        n_others: int = 0,
    ) -> None:
        """`n_others` counts further candidates that these rows have judged, or may yet judge."""
        if not entries:
            raise InputError("There is no candidate, or no checkpoint could be read.")
        self.data, self.baseline = data, baseline
        self.baseline_label = baseline.label if baseline else "the logging policy"
        objective = Objective.fitting(data.whole, fqe)
        everyone = [entry.candidate for entry in (*entries, baseline) if entry]
        self.evidence = estimates.gather(
            data.part, objective, everyone, data.outcomes, fqe, judging, seed
        )
        if baseline and baseline.candidate not in self.evidence.unsupported:
            raise InputError(f"The baseline {baseline.label} gives actions that are not finite.")
        self._n_compared = len(entries) + n_others
        self.log, ranked = verdicts.logging_policy(self.evidence), []
        for entry in (e for e in entries if e.candidate in self.evidence.unsupported):
            if row := self.compare(entry, baseline):
                ranked.append((entry, row))
            else:
                console.warn(f"{entry.label} has no finite estimate, and is not ranked.")
        if not ranked:
            raise TrainingError("No candidate has a finite estimate.")
        ranked.sort(key=lambda pair: _rank(pair[1]))
        self.entries, self.rows = [pair[0] for pair in ranked], [pair[1] for pair in ranked]

    def compare(self, entry: Entry, other: Entry | None) -> Row | None:
        """The entry's row, with its gain over `other` or over the logging policy."""
        is_unseen = entry.run not in self.data.seen_by
        against = other.candidate if other else None
        row = verdicts.judge(
            self.evidence, entry.candidate, against, self._n_compared, is_unseen=is_unseen
        )
        return row and entry.name | row | {"logging_policy": self.log["estimate"]}

    def verdict(self) -> list[str]:
        """Sentences on the first row."""
        best = self.rows[0]
        if best["set_aside"]:
            return ["Cannot tell which is best: every candidate is set aside.", *cautions(best)]
        lines = [sentence(best, "rank 1", self.baseline_label), *outcomes(best), *cautions(best)]
        if self.entries[0].run in self.data.seen_by:
            lines.append(
                "It was trained on the judged data, so it cannot be called better. Train with "
                "--holdout=0.2, or pass other data as --dataset."
            )
        if len(self.rows) > 1 and not self.rows[1]["set_aside"]:
            if (self.compare(*self.entries[:2]) or {}).get("gain_low", 0) <= 0:
                lines.append("Cannot tell rank 1 from rank 2.")
        return lines

    def method(self) -> list[str]:
        """Sentences on how the figures were reached."""
        found, eval_set = self.evidence, self.evidence.eval_set
        used = [title for name, title in _TITLES.items() if name not in found.unused]
        lines = [
            f"Judged on {self.data.describe()}, by {' and '.join(used)}.",
            f"A value is {found.objective.describe()}.",
            *(f"Not used: {_TITLES[name]}, because {why}." for name, why in found.unused.items()),
        ]
        if eval_set.log.n_transitions < self.data.part.n_transitions:
            lines.append(f"FQE.n_train keeps {eval_set.log.n_transitions:,} of those steps.")
        if eval_set.history.frames > 1:
            lines.append(f"The estimators see the last {eval_set.history.frames} steps.")
        if found.doubly_robust and not found.doubly_robust[None].is_logged:
            lines.append("The log has no propensities, so the weights use fitted ones.")
        if found.replays:
            twin = found.replays.model.twin
            source = "its formula" if twin.computes(0) else "a model of each step"
            lines.append(f"The twin takes the reward from {source}.")
            if copied := found.replays.names(twin.is_moved.numpy() == 0):
                lines.append(f"No action was seen to move {listed(copied)}, so the twin copies it.")
        if eval_set.n_blocks < LEAST_BLOCKS:
            lines.append(f"A verdict needs at least {LEAST_BLOCKS} episodes.")
        return lines

    def differences(self, entry: Entry) -> differences.Differences:
        eval_set = self.evidence.eval_set
        steps = eval_set.rng().permutation(len(eval_set.actions))[:_ROWS_COMPARED]
        entry.candidate.load()
        return differences.compare(
            eval_set.log.observations[eval_set.positions[steps]],
            eval_set.actions[steps],
            entry.candidate.actions_at(eval_set.positions[steps]),
            eval_set.log.observation_layout,
            eval_set.log.action_layout,
        )

    def replay(self, entry: Entry) -> tuple[Steps, Steps] | None:
        """One stretch as it was logged, and as the twin replays it. None if there is no twin."""
        if not (replays := self.evidence.replays):
            return None
        layout, stretches = self.evidence.eval_set.task.actions, replays.stretches
        rows = stretches.rows[stretches.is_logged[:, 0], 0]
        logged, replayed = replays.model.logged, replays.of[entry.candidate].example

        def steps(following: np.ndarray, actions: np.ndarray, values: np.ndarray) -> Steps:
            given = actions if layout.discrete else layout.centre + layout.half_width * actions
            return Steps(following, given, values[:, 0])

        return (
            steps(logged.following[rows], logged.action[rows], logged.values[rows]),
            steps(replayed.following, replayed.action, replayed.values),
        )

    def draw(self, path: Path) -> None:
        rows = [row | {"label": e.label} for row, e in zip(self.rows, self.entries, strict=True)]
        draw_selection(path, rows, self.baseline_label)


def _rank(row: Row) -> tuple[bool, bool, bool, float]:
    return row["set_aside"], row["verdict"] != BETTER, not limits.are_kept(row), -row["gain_low"]


def outcomes(row: Row) -> list[str]:
    """A sentence on each limit, and on each further outcome."""
    lines = []
    for each in (*row["limits"], *row["report"]):
        if each.get("limit", "").startswith("never "):
            figures = "{estimate:.2%} of its steps break it, and {logged:.2%} of the log's did"
        else:
            figures = "{estimate:.4g}, from {low:.4g} to {high:.4g}, where the log had {logged:.4g}"
        title = f"The mean of {each.get('outcome')}"
        if "limit" in each:
            title = f'The limit "{each["limit"]}" is {_LIMIT_WORDS[each["verdict"]]}'
        lines.append(f"{title}: {figures.format(**each)}.")
    return lines


def cautions(row: Row) -> list[str]:
    return [f"Warning: {warning}." for warning in row["warnings"]]


def sentence(row: Row, subject: str, baseline: str) -> str:
    claim = f"Cannot tell whether {subject} beats {baseline}"
    if row["verdict"] in (BETTER, WORSE):
        claim = f"{subject[0].upper()}{subject[1:]} is {row['verdict']} than {baseline}"
        claim = ", ".join([claim, *row["assumptions"]])
    return (
        f"{claim}: its gain is {row['gain']:+.4g}, with a 95% interval of {row['gain_low']:+.4g} "
        f"to {row['gain_high']:+.4g}."
    )
