"""Ranking entrants by what the estimators found, and saying what that means."""

from collections.abc import Sequence
from pathlib import Path

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.evaluation import differences
from tf_offrl.evaluation.off_policy import estimates
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.evaluation.off_policy.verdicts import BETTER, LEAST_BLOCKS, WORSE, Scales
from tf_offrl.plots.selection import draw_selection
from tf_offrl.runs.directory import Row
from tf_offrl.workflows.selection.entrants import Entrant
from tf_offrl.workflows.selection.judged_data import JudgedData

_TITLES = {
    "fqe": "fitted Q evaluation",
    "model": "rollouts in learned dynamics",
    "weighted": "doubly robust weighting",
}
_ROWS_COMPARED = 5000


class Selection:
    """`rows` and `entrants` are best first, with those that are set aside last.

    Gains are over `baseline`, or without one, over the logging policy, which `log` describes.
    """

    def __init__(
        self,
        entrants: Sequence[Entrant],
        data: JudgedData,
        fqe: FQE,
        judging: Judging,
        *,
        baseline: Entrant | None = None,
        seed: int = 0,
        n_looks: int = 1,
    ) -> None:
        """`n_looks` counts how often these rows have been judged on, this time included."""
        if not entrants:
            raise InputError("There is no candidate, or no checkpoint could be read.")
        self.data, self.baseline = data, baseline
        self.baseline_label = baseline.label if baseline else "the logging policy"
        objective = Objective.fitting(data.whole, fqe)
        everyone = [entrant.candidate for entrant in (*entrants, baseline) if entrant]
        self.evidence = estimates.gather(data.part, objective, everyone, fqe, judging, seed)
        if baseline and baseline.candidate not in self.evidence.unsupported:
            raise InputError(f"The baseline {baseline.label} gives actions that are not finite.")
        self._scales, self._n_compared = Scales(self.evidence, judging), n_looks * len(entrants)
        self.log, ranked = self._scales.logging_policy(), []
        for entrant in (e for e in entrants if e.candidate in self.evidence.unsupported):
            if row := self.compare(entrant, baseline):
                ranked.append((entrant, row))
            else:
                console.warn(f"{entrant.label} has no finite estimate, and is not ranked.")
        if not ranked:
            raise TrainingError("No candidate has a finite estimate.")
        ranked.sort(key=lambda pair: (pair[1]["set_aside"], -pair[1]["estimate"]))
        self.entrants, self.rows = [pair[0] for pair in ranked], [pair[1] for pair in ranked]

    def compare(self, entrant: Entrant, other: Entrant | None) -> Row | None:
        """The entrant's row, with its gain over `other` or over the logging policy."""
        is_unseen = entrant.run not in self.data.seen_by
        against = other.candidate if other else None
        row = self._scales.row(entrant.candidate, against, self._n_compared, is_unseen)
        return row and entrant.name | row | {"logging_policy": self.log["estimate"]}

    def beats(self, entrant: Entrant, other: Entrant | None) -> bool:
        is_ranked = entrant in self.entrants and other in (None, self.baseline, *self.entrants)
        return is_ranked and (self.compare(entrant, other) or {}).get("verdict") == BETTER

    def verdict(self) -> list[str]:
        """Sentences on the first row."""
        best = self.rows[0]
        if best["set_aside"]:
            return ["Cannot tell which is best: every candidate is set aside.", *cautions(best)]
        lines = [sentence(best, "rank 1", self.baseline_label), *cautions(best)]
        if self.entrants[0].run in self.data.seen_by:
            lines.append(
                "It was trained on the judged data, so it cannot be called better. Train with "
                "--holdout=0.2, or pass other data as --dataset."
            )
        if len(self.rows) > 1 and not self.rows[1]["set_aside"]:
            if (self.compare(*self.entrants[:2]) or {}).get("gain_low", 0) <= 0:
                lines.append("Cannot tell rank 1 from rank 2.")
        return lines

    def method(self) -> list[str]:
        """Sentences on how the figures were reached."""
        found, view = self.evidence, self.evidence.view
        used = [title for name, title in _TITLES.items() if name not in found.unused]
        lines = [
            f"Judged on {self.data.describe()}, by {' and '.join(used)}.",
            f"A value is {found.objective.describe()}.",
            *(f"Not used: {_TITLES[name]}, because {why}." for name, why in found.unused.items()),
        ]
        if view.log.n_transitions < self.data.part.n_transitions:
            lines.append(f"FQE.n_train keeps {view.log.n_transitions:,} of those steps.")
        if view.history.frames > 1:
            lines.append(f"The estimators see the last {view.history.frames} steps.")
        if found.weighting and not found.weighting.is_logged:
            lines.append("The log has no propensities, so the weights use fitted ones.")
        if found.model and self.log["earned"] is not None:
            lines.append(
                f"As a control, a clone of the logging policy is worth "
                f"{found.model[None].values.mean():.4g} in the model, and the log earned "
                f"{self.log['earned']:.4g}. The intervals allow for the difference."
            )
        if view.n_blocks < LEAST_BLOCKS:
            lines.append(f"A verdict needs at least {LEAST_BLOCKS} episodes.")
        return lines

    def differences(self, entrant: Entrant) -> differences.Differences:
        view = self.evidence.view
        steps = view.rng().permutation(len(view.actions))[:_ROWS_COMPARED]
        entrant.candidate.load()
        return differences.compare(
            view.log.observations[view.positions[steps]],
            view.actions[steps],
            entrant.candidate.actions_at(view.positions[steps]),
            view.log.observation_layout,
            view.log.action_layout,
        )

    def draw(self, path: Path) -> None:
        rows = [row | {"label": e.label} for row, e in zip(self.rows, self.entrants, strict=True)]
        draw_selection(path, rows, self.baseline_label)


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
