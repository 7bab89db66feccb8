"""Weighing the estimators' evidence: an interval, warnings and a verdict for each candidate."""

import dataclasses
from typing import Any

import numpy as np

from tf_offrl.base.errors import listed
from tf_offrl.evaluation.off_policy import limits
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.estimates import Evidence
from tf_offrl.evaluation.off_policy.intervals import Estimate

BETTER, WORSE, CANNOT_TELL = "better", "worse", "cannot_tell"
DRIFTING = "drifting"
LEAST_BLOCKS = 4
_MOST_OUTSIDE, _MOST_BEYOND = 0.05, 0.15
_MOST_UNSUPPORTED, _MOST_OUT_OF_RANGE, _FARTHEST = 0.2, 0.01, 10
_Z = 1.96


def judge(
    evidence: Evidence,
    candidate: Candidate,
    baseline: Candidate | None,
    n_compared: int,
    *,
    is_unseen: bool,
) -> dict[str, Any] | None:
    """Its row, with its gain over `baseline` or the logging policy. None if that is not finite."""
    estimates = evidence.estimates(candidate, baseline, n_compared)
    deciding = next(iter(estimates))
    value, gain = estimates[deciding].value, estimates[deciding].gain
    if not np.isfinite([*dataclasses.astuple(value), *dataclasses.astuple(gain)]).all():
        return None
    outcomes = limits.judge(evidence, candidate, n_compared)
    grounds = _grounds_to_set_aside(evidence, candidate, deciding)
    grounds += [
        f"breaks a limit: {each['limit']}"
        for each in outcomes["limits"]
        if each["verdict"] == limits.BROKEN
    ]
    doubts = _few_matches(evidence, estimates)
    if missing := _share_without_evidence(evidence, candidate, deciding):
        charge = missing * max(value.mean - _worst_value(evidence), 0)
        value, gain = value.widened(-charge), gain.widened(-charge)
        if missing >= 0.01 and not grounds:
            doubts.append(
                f"no evidence: the log lacks {missing:.0%} of its decisions, so the interval "
                "allows for their earning the least logged reward"
            )
    if deciding == "model" and (charge := _cost_of_leaving_the_data(evidence, candidate)):
        value, gain = value.widened(-charge), gain.widened(-charge)
    for name, other in estimates.items():
        is_sound = other.details.get("reliable", True)
        if deciding == "model" and is_sound and other.gain.high < 0 < gain.low:
            value, gain = value.union(other.value), gain.union(other.gain)
            doubts.append(f"disagreement: the twin finds a gain, and {name} a loss")
    objections = _objections(evidence, candidate, outcomes, is_unseen) if gain.mean > 0 else []
    verdict = CANNOT_TELL
    if evidence.eval_set.n_blocks >= LEAST_BLOCKS:
        if gain.low > 0 and not grounds and not objections:
            verdict = BETTER
        elif gain.high < 0:
            verdict = WORSE
    return Estimate(value, gain).figures() | {
        "verdict": verdict,
        "assumptions": _assumptions(evidence, deciding),
        "set_aside": bool(grounds),
        "warnings": grounds + objections + doubts,
        "estimators": {
            name: each.figures() | {"used": name == deciding} for name, each in estimates.items()
        },
        **outcomes,
    }


def logging_policy(evidence: Evidence) -> dict[str, Any]:
    """Its value by the same estimators, beside what the log itself earned."""
    value = (
        evidence.replays.logged_value() if evidence.replays else evidence.critics[None].value(None)
    )
    return {
        "estimate": value.mean,
        "low": value.low,
        "high": value.high,
        "std": value.std,
        "earned": evidence.objective.logged(evidence.eval_set.log),
        "warnings": [],
    }


def _twin_covers_distance(evidence: Evidence, deciding: str) -> bool:
    """It allows for an amount's distance from the log. A choice that was never made has none."""
    return deciding == "model" and not evidence.eval_set.task.actions.discrete


def _share_without_evidence(evidence: Evidence, candidate: Candidate, deciding: str) -> float:
    """The share of its decisions that the log surely lacks."""
    robust, unsupported = evidence.doubly_robust.get(None), evidence.unsupported[candidate]
    if _twin_covers_distance(evidence, deciding):
        return 0.0
    share, error = unsupported.share, unsupported.standard_error
    # A fitted density is too rough for its ratios to have a mean of 1.
    are_fine = evidence.objective.is_one_step and evidence.eval_set.task.actions.discrete
    if robust and (robust.is_logged or are_fine) and not candidate.stateful:
        ratios = robust.ratios(candidate)
        share, error = 1 - ratios.mean(), ratios.std() / np.sqrt(len(ratios))
    return float(max(share - _Z * error, 0))


def _cost_of_leaving_the_data(evidence: Evidence, candidate: Candidate) -> float:
    """Out there the reward may fall by its whole logged range, and again with each width."""
    log, replay = evidence.eval_set.log, evidence.replays and evidence.replays.of[candidate]
    if not replay or replay.beyond <= _MOST_BEYOND:
        return 0.0
    reach = float(np.ptp(log.rewards)) * evidence.objective.counted_steps(log)
    return (replay.beyond + replay.overshoot) * reach


def _worst_value(evidence: Evidence) -> float:
    """A convention and no bound, since what was never tried may be worse than all that was."""
    log, objective = evidence.eval_set.log, evidence.objective
    worst = float(log.rewards.min()) * objective.counted_steps(log)
    may_end_early = log.terminated.any() and not objective.is_one_step
    return min(worst, float(log.rewards.min())) if may_end_early else worst


def _assumptions(evidence: Evidence, deciding: str) -> list[str]:
    """Clauses for the verdict's own sentence."""
    clauses = []
    if evidence.objective.kind == "per_step":
        by_twin = evidence.replays and deciding == "model"
        horizon = evidence.replays.horizon if by_twin else evidence.objective.horizon  # type: ignore[union-attr]
        clauses.append(f"over the next {horizon:,} steps")
    if deciding != "weighted" or not evidence.doubly_robust[None].is_logged:
        clauses.append("if nothing unlogged swayed the actions")
    return clauses


def _grounds_to_set_aside(evidence: Evidence, candidate: Candidate, deciding: str) -> list[str]:
    grounds, unsupported = [], evidence.unsupported[candidate]
    replay = evidence.replays.of[candidate] if evidence.replays else None
    if candidate.diverged:
        grounds.append("diverged: in training, its Q values left the range that rewards allow")
    if (
        None in evidence.critics
        and evidence.critics[None].outside.get(candidate, 0) > _MOST_OUTSIDE
    ):
        grounds.append("diverging: FQE's targets left the range that the rewards allow")
    if unsupported.out_of_range > _MOST_OUT_OF_RANGE:
        grounds.append(
            f"unsupported: {unsupported.out_of_range:.0%} of its actions lie beyond the log's, "
            f"which are of {evidence.eval_set.task.actions.describe()}"
        )
    elif not _twin_covers_distance(evidence, deciding) and unsupported.share > _MOST_UNSUPPORTED:
        grounds.append(
            f"unsupported: {unsupported.share:.0%} of its actions are unlike any logged in "
            "similar states"
        )
    elif replay and replay.distance > _FARTHEST:
        grounds.append(
            f"unsupported: it departs from the logging policy by over {_FARTHEST} times as much as "
            "that ever varied, so the log cannot show what follows"
        )
    if replay and replay.beyond > _MOST_BEYOND:
        grounds.append(
            f"beyond the data: {replay.beyond:.0%} of its replayed steps leave the range of the "
            "logged states"
        )
    return grounds


def _objections(
    evidence: Evidence, candidate: Candidate, outcomes: dict[str, Any], is_unseen: bool
) -> list[str]:
    """Why a gain is still not called better."""
    objections = [
        f"limit in doubt: the log cannot tell whether it keeps {each['limit']}"
        for each in outcomes["limits"]
        if each["verdict"] == limits.CANNOT_TELL
    ]
    if not is_unseen:
        objections.append("seen: it may only look better because it was trained on this data")
    if evidence.replays and evidence.objective.kind == "per_step":
        if drifting := evidence.replays.names(evidence.replays.of[candidate].drifts):
            objections.append(
                f"{DRIFTING}: {listed(drifting)} is still moving away from the log's when the "
                "replay ends, so its gain may be borrowed from the future"
            )
    return objections


def _few_matches(evidence: Evidence, estimates: dict[str, Estimate]) -> list[str]:
    weighted = estimates.get("weighted")
    if not weighted or weighted.details["reliable"] or not evidence.objective.is_one_step:
        return []
    return [
        f"few matches: its weights amount to {weighted.details['effective_size']:.3g} logged "
        "decisions, so its estimate is only a regression"
    ]
