"""Weighing the estimators' evidence: an interval, warnings and a verdict for each candidate."""

import dataclasses
from typing import Any

import numpy as np

from tf_offrl.evaluation.off_policy import periods
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.estimates import Evidence
from tf_offrl.evaluation.off_policy.intervals import Interval, Members
from tf_offrl.evaluation.off_policy.settings import Judging

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot_tell"
LEAST_BLOCKS = 4
_MOST_OUTSIDE, _MOST_BEYOND = 0.05, 0.2
_MOST_UNSUPPORTED, _MOST_OUT_OF_RANGE = 0.2, 0.01
_Z = 1.96


@dataclasses.dataclass(frozen=True)
class Opinion:
    """One estimator's. It `counts` in the interval, and `leads` if it also gives the estimate."""

    value: Interval
    gain: Interval
    details: dict[str, Any] = dataclasses.field(default_factory=dict)
    counts: bool = True
    leads: bool = True

    def figures(self) -> dict[str, Any]:
        value, gain = self.value, self.gain
        return {
            "estimate": value.mean,
            "low": value.low,
            "high": value.high,
            "gain": gain.mean,
            "gain_low": gain.low,
            "gain_high": gain.high,
            "used": self.counts,
            **self.details,
        }


class Scales:
    """Compares candidates with the logging policy, or with another candidate."""

    def __init__(self, evidence: Evidence, settings: Judging) -> None:
        self._found, view, objective = evidence, evidence.view, evidence.objective
        spread = float(view.log.rewards.std()) * objective.counted_steps(view.log)
        self._members = Members(view.n_blocks, settings.tolerance * spread)
        self.logged = objective.logged(view.log, view.weights)
        # How far the model surely misses the one policy whose true value is known.
        self.miss = 0.0
        if evidence.model and self.logged is not None:
            misses = evidence.model[None].values - self.logged
            self.miss = float(np.sign(misses.mean()) * max(abs(misses.mean()) - misses.std(), 0))

    def row(
        self, candidate: Candidate, baseline: Candidate | None, n_compared: int, is_unseen: bool
    ) -> dict[str, Any] | None:
        """None if an estimate is not finite."""
        opinions = self._opinions(candidate, baseline, n_compared)
        counted = [opinion for opinion in opinions.values() if opinion.counts]
        value, gain = (
            Interval.joined(
                [getattr(opinion, name) for opinion in counted if opinion.leads],
                [getattr(opinion, name) for opinion in counted],
            )
            for name in ("value", "gain")
        )
        if not np.isfinite([*dataclasses.astuple(value), *dataclasses.astuple(gain)]).all():
            return None
        grounds = self._grounds_to_set_aside(candidate)
        has_evidence = self._found.view.n_blocks >= LEAST_BLOCKS
        verdict, doubts = CANNOT_TELL, self._doubts(candidate)
        if missing := self._share_without_evidence(candidate):
            charge = missing * max(value.mean - self._worst_value(), 0)
            value, gain = value.stretched(-charge), gain.stretched(-charge)
            if missing >= 0.01 and not grounds:
                doubts.append(
                    f"no evidence: the log lacks {missing:.0%} of its decisions, so the interval "
                    "allows for their earning the least logged reward"
                )
        if gain.low > 0 and not is_unseen:
            doubts.append("seen: it may only look better because it was trained on this data")
        if gain.low > 0 and has_evidence and is_unseen and not grounds:
            verdict = BETTER
        elif gain.high < 0 and has_evidence:
            verdict = WORSE
        return {
            "estimate": value.mean,
            "low": value.low,
            "high": value.high,
            "std": value.std,
            "gain": gain.mean,
            "gain_low": gain.low,
            "gain_high": gain.high,
            "verdict": verdict,
            "assumptions": self._assumptions(opinions),
            "set_aside": bool(grounds),
            "warnings": grounds + doubts,
            "estimators": {name: opinion.figures() for name, opinion in opinions.items()},
        }

    def logging_policy(self) -> dict[str, Any]:
        """Its value by the same estimators, beside what the log itself earned."""
        found, each = self._found, []
        each += [self._members.interval(found.fqe[None])] if found.fqe else []
        each += [self._members.interval(found.model[None].values)] if found.model else []
        value = Interval.joined(each, [])
        earned = found.objective.logged(found.view.log, np.ones((len(found.view.actions), 1)))
        return {
            "estimate": value.mean,
            "low": value.low,
            "high": value.high,
            "std": value.std,
            "earned": None if earned is None else float(earned[0]),
            "warnings": [],
        }

    def _opinions(
        self, candidate: Candidate, baseline: Candidate | None, n_compared: int
    ) -> dict[str, Opinion]:
        found, interval, opinions = self._found, self._members.interval, {}
        if candidate in found.fqe and baseline in found.fqe:
            values = found.fqe[candidate]
            gain = interval(values - found.fqe[baseline], n_compared)
            opinions["fqe"] = Opinion(interval(values), gain)
        if candidate in found.model:
            played = found.model[candidate]
            gain = interval(played.values - found.model[baseline].values, n_compared)
            # A clone that falls short of the log would flatter every candidate by as much.
            gain = gain.stretched(self.miss if baseline is None else 0)
            details = {"beyond_the_data": played.beyond, "unexplained": found.unexplained}
            opinions["model"] = Opinion(
                interval(played.values).stretched(-self.miss), gain, details
            )
        if candidate in found.weighted and baseline in (None, *found.weighted):
            weighted = opinions["weighted"] = self._weighted(candidate, baseline, n_compared)
            if weighted.leads:  # It holds FQE's estimate, and corrects its bias.
                opinions["fqe"] = dataclasses.replace(opinions["fqe"], counts=False)
        return opinions

    def _weighted(self, candidate: Candidate, baseline: Candidate | None, n: int) -> Opinion:
        found, weighting = self._found, self._found.weighting
        assert weighting is not None
        ours, theirs = found.weighted[candidate], found.weighted.get(baseline)  # type: ignore[arg-type]
        details, counts = weighting.figures(ours), weighting.counts
        redrawn, mean = ours.redrawn(counts), details["wdr"]
        if theirs is None:
            base, base_mean = counts @ ours.returns / counts.sum(axis=1), ours.returns.mean()
        else:
            other = weighting.figures(theirs)
            base, base_mean = theirs.redrawn(counts), other["wdr"]
            details["reliable"] &= other["reliable"]
        freedom, floor = details["effective_size"] - 1, ours.pooled_error(theirs)
        value = Interval.around(mean, max(redrawn.std(), ours.pooled_error()), freedom)
        gain = Interval.around(mean - base_mean, max((redrawn - base).std(), floor), freedom, n)
        if not weighting.is_logged:
            gains = ours.terms() - (ours.returns if theirs is None else theirs.terms())
            gain = Interval.joined([gain], [periods.interval(gains, found.view.period, n)])
            agreements = ours.agreements - (0 if theirs is None else theirs.agreements)
            surprises = ours.returns - ours.first_values
            gain = gain.stretched(-periods.covariance(found.view.log, agreements, surprises))
        is_reliable = details["reliable"]
        return Opinion(
            value, gain, details, is_reliable, is_reliable and found.objective.is_one_step
        )

    def _share_without_evidence(self, candidate: Candidate) -> float:
        """The share of its decisions that the log surely lacks."""
        found, weighting = self._found, self._found.weighting
        # A fitted density is too rough for its weights to have a mean of 1.
        are_sound = weighting and (weighting.is_logged or found.view.task.actions.discrete)
        if are_sound and candidate in found.weighted and found.objective.is_one_step:
            weights = found.weighted[candidate].weights[:, 0]
            share, error = 1 - weights.mean(), weights.std() / np.sqrt(len(weights))
        else:
            unsupported = found.unsupported[candidate]
            share, error = unsupported.share, unsupported.standard_error
        return float(max(share - _Z * error, 0))

    def _worst_value(self) -> float:
        """A convention and no bound, since what was never tried may be worse than all that was."""
        log, objective = self._found.view.log, self._found.objective
        worst = float(log.rewards.min()) * objective.counted_steps(log)
        may_end_early = log.terminated.any() and not objective.is_one_step
        return min(worst, float(log.rewards.min())) if may_end_early else worst

    def _assumptions(self, opinions: dict[str, Opinion]) -> list[str]:
        """Clauses for the verdict's own sentence."""
        objective, weighting, clauses = self._found.objective, self._found.weighting, []
        if objective.kind == "per_step":
            clauses.append(f"over the next {objective.horizon:,} steps")
        is_weighted = "weighted" in opinions and opinions["weighted"].counts
        if not (is_weighted and weighting and weighting.is_logged):
            clauses.append("if nothing unlogged swayed the actions")
        return clauses

    def _grounds_to_set_aside(self, candidate: Candidate) -> list[str]:
        grounds, unsupported = [], self._found.unsupported[candidate]
        if candidate.diverged:
            grounds.append("diverged: in training, its Q values left the range that rewards allow")
        if self._found.outside.get(candidate, 0) > _MOST_OUTSIDE:
            grounds.append("diverging: FQE's targets left the range that the rewards allow")
        if unsupported.out_of_range > _MOST_OUT_OF_RANGE:
            grounds.append(
                f"unsupported: {unsupported.out_of_range:.0%} of its actions lie beyond the log's, "
                f"which are of {self._found.view.task.actions.describe()}"
            )
        elif unsupported.share > _MOST_UNSUPPORTED:
            grounds.append(
                f"unsupported: {unsupported.share:.0%} of its actions are unlike any logged in "
                "similar states"
            )
        return grounds

    def _doubts(self, candidate: Candidate) -> list[str]:
        found, doubts = self._found, []
        if candidate in found.model and found.model[candidate].beyond > _MOST_BEYOND:
            doubts.append(
                f"beyond the data: {found.model[candidate].beyond:.0%} of its imagined steps leave "
                "the range of the logged states"
            )
        if found.weighting and candidate in found.weighted and found.objective.is_one_step:
            figures = found.weighting.figures(found.weighted[candidate])
            if not figures["reliable"]:
                doubts.append(
                    f"few matches: its weights amount to {figures['effective_size']:.3g} logged "
                    "decisions, so its estimate is only a regression"
                )
        return doubts
