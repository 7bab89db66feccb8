"""Whether a candidate keeps each limit, and what becomes of the outcomes that are only reported."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import formula_tensors
from tf_offrl.core.limits import Outcome
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.estimates import Evidence
from tf_offrl.trials.statistics import rare_mean_bound

HELD, ESTIMATED, BROKEN, CANNOT_TELL = "held", "estimated", "broken", "cannot_tell"
_FEW_EVENTS = 30


def judge(
    evidence: Evidence, candidate: Candidate, n_compared: int
) -> dict[str, list[dict[str, Any]]]:
    """A row's `limits` and `report`."""
    limits, report = [], []
    for outcome in evidence.outcomes:
        if outcome.kind == "never":
            limits.append({"limit": outcome.label} | _never(evidence, candidate, outcome))
        elif outcome.kind == "mean":
            limits.append(
                {"limit": outcome.label} | _mean(evidence, candidate, outcome, n_compared)
            )
        else:
            figures = _mean(evidence, candidate, outcome, 1)
            del figures["verdict"]
            report.append({"outcome": outcome.label} | figures)
    return {"limits": limits, "report": report}


def are_kept(row: dict[str, Any]) -> bool:
    return all(limit["verdict"] in (HELD, ESTIMATED) for limit in row["limits"])


def _mean(evidence: Evidence, candidate: Candidate, outcome: Outcome, n: int) -> dict[str, Any]:
    name, estimate = next(iter(evidence.estimates(candidate, None, n, outcome.column).items()))
    value, logged, log = (
        estimate.value,
        evidence.eval_set.log.extras[outcome.column],
        evidence.eval_set.log,
    )
    high, steps = value.high, evidence.objective.counted_steps(log)
    doubly_robust = evidence.doubly_robust[outcome.column] if name == "weighted" else None
    if logged.min() >= 0 and np.count_nonzero(logged) < _FEW_EVENTS:
        # With few events the usual interval is too narrow, and with none it has no width.
        ratios = doubly_robust.ratios(candidate) if doubly_robust else np.ones(1)
        mean = max(float(np.mean(ratios * logged)), value.mean / steps)
        most = float(ratios.max() * (logged.max() or 1))
        high = max(high, steps * rare_mean_bound(mean, len(logged), most))
    verdict = CANNOT_TELL
    if high <= outcome.bound:
        verdict = HELD if doubly_robust and doubly_robust.is_logged else ESTIMATED
    elif value.low > outcome.bound:
        verdict = BROKEN
    figures = {"estimate": value.mean, "low": value.low, "high": high, "logged": outcome.logged}
    return figures | {"verdict": verdict}


def _never(evidence: Evidence, candidate: Candidate, outcome: Outcome) -> dict[str, Any]:
    """Its figures are the share of steps that break it."""
    eval_set, logged = evidence.eval_set, evidence.eval_set.log.extras[outcome.column] > 0
    layouts, n = (eval_set.log.observation_layout, eval_set.log.action_layout), len(logged)
    is_readable = formula_tensors.is_readable(outcome.formula, *layouts, ((0,), (0,)))
    if evidence.replays:
        shares, highest = evidence.replays.breaches(candidate, outcome.column)
        share, is_broken, is_kept = float(shares.mean()), bool(shares.min() > 0), highest < 0
    elif is_readable and evidence.objective.is_one_step:
        share = float((_margins_at_logged_states(evidence, candidate, outcome) > 0).mean())
        is_broken, is_kept = share > 0, share == 0
    elif (doubly_robust := evidence.doubly_robust.get(None)) and not candidate.stateful:
        ratios = doubly_robust.ratios(candidate)
        share, n = float(np.mean(ratios * logged)), int(ratios.sum() ** 2 / max(ratios @ ratios, 1))
        is_broken, is_kept = bool((logged & (ratios > 1)).any()), share == 0 and n >= _FEW_EVENTS
    else:
        share, n, is_broken, is_kept = float(logged.mean()), 0, False, False
    verdict = BROKEN if is_broken else CANNOT_TELL
    if is_kept:
        verdict = HELD if is_readable and evidence.objective.is_one_step else ESTIMATED
    low, high = 1 - rare_mean_bound(max(1 - share, 0), n), rare_mean_bound(share, n)
    figures = {"estimate": share, "low": low, "high": high, "logged": float(logged.mean())}
    return figures | {"verdict": verdict}


def _margins_at_logged_states(
    evidence: Evidence, candidate: Candidate, outcome: Outcome
) -> np.ndarray:
    eval_set, layout = evidence.eval_set, evidence.eval_set.task.actions
    candidate.load()
    actions = eval_set.features(tf.constant(candidate.actions_at(eval_set.positions)))
    taken = {0: actions if layout.discrete else layout.centre + layout.half_width * actions}
    frames = {0: tf.constant(eval_set.log.observations[eval_set.positions])}
    layouts = eval_set.log.observation_layout, layout
    return formula_tensors.on_tensors(
        outcome.formula, *layouts, frames, taken, as_margin=True
    ).numpy()
