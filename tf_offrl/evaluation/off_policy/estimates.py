"""Running the estimators that suit a log on every candidate."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.core.history import History
from tf_offrl.core.limits import Outcome
from tf_offrl.data import hidden_state
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.clone import Clone
from tf_offrl.evaluation.off_policy.doubly_robust import DoublyRobust
from tf_offrl.evaluation.off_policy.eval_set import EvalSet
from tf_offrl.evaluation.off_policy.fqe import FittedQ
from tf_offrl.evaluation.off_policy.intervals import Estimate
from tf_offrl.evaluation.off_policy.model import TwinModel
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.replays import Replays
from tf_offrl.evaluation.off_policy.settings import ESTIMATORS, FQE, Judging
from tf_offrl.evaluation.off_policy.support import Support, Unsupported

_WIDE_STATE = 10
_MOST_FLAGS = 64


@dataclasses.dataclass
class Evidence:
    """What the estimators found. `critics` and `doubly_robust` have one for each column valued.

    A column is None for the reward, or else an outcome's.
    """

    eval_set: EvalSet
    objective: Objective
    outcomes: Sequence[Outcome]
    unsupported: dict[Candidate, Unsupported]
    unused: dict[str, str]  # Why each other estimator was not used.
    replays: Replays | None = None
    critics: dict[str | None, FittedQ] = dataclasses.field(default_factory=dict)
    doubly_robust: dict[str | None, DoublyRobust] = dataclasses.field(default_factory=dict)

    def estimates(
        self,
        candidate: Candidate,
        baseline: Candidate | None,
        n_compared: int,
        column: str | None = None,
    ) -> dict[str, Estimate]:
        """By each estimator that can value both, with the one that decides first.

        No `baseline` means the logging policy.
        """
        found, pair = {}, (candidate, baseline, n_compared)
        if self.replays:
            found["model"] = self.replays.estimate(*pair, column)
        if column in self.critics and not any(each and each.stateful for each in pair[:2]):
            found["fqe"] = self.critics[column].estimate(*pair)
            if robust := self.doubly_robust.get(column):
                found["weighted"] = weighted = robust.estimate(*pair)
                # Only logged propensities undo a hidden cause. Fitted ones are one more model.
                if weighted.details["reliable"] and (robust.is_logged or not self.replays):
                    found = {"weighted": weighted} | found
        return found


def gather(
    log: Dataset,
    objective: Objective,
    candidates: Sequence[Candidate],
    outcomes: Sequence[Outcome],
    fqe: FQE,
    settings: Judging,
    seed: int,
) -> Evidence:
    require_judgeable(log)
    log = log.subsample(max(fqe.n_train, int(log.lengths.max())), seed)
    eval_set = EvalSet(log, _history(log, candidates, settings), fqe.n_members, seed)
    layers, n_updates = _model_size(eval_set, settings)
    model = None
    if not (unfit := _against_a_twin(eval_set, objective, settings)):
        model = TwinModel(eval_set, objective, outcomes, layers, n_updates)
        if model.moves_mostly_flags and "model" not in (settings.estimators or ()):
            model, unfit = None, "what the actions move is mostly categories"
    unused = _unused(eval_set, objective, settings, unfit)
    for candidate in candidates:
        candidate.join(eval_set)
        if candidate.stateful and unfit:
            raise InputError(
                f"{candidate.label} keeps a plan between steps, so only a twin can value it, but "
                f"{unfit}. Leave it out."
            )
    needs_propensities = "weighted" not in unused and "propensity" not in log.extras
    clone = None
    if needs_propensities or log.action_layout.discrete:
        eval_set.fit(clone := Clone(eval_set, layers[:2], n_updates // 2 + 1))
    found = Evidence(
        eval_set, objective, outcomes, _unsupported(eval_set, clone, candidates), unused
    )
    if model:
        model.fit()
        found.replays = Replays(model, list(found.unsupported), settings)
    stateless = [candidate for candidate in found.unsupported if not candidate.stateful]
    if "fqe" in unused or not stateless:
        return found
    needs_sums = not model or ("weighted" not in unused and not needs_propensities)
    summed = [each.column for each in outcomes if each.kind != "never" and needs_sums]
    for column in dict.fromkeys([None, *summed]):
        paid = eval_set if column is None else eval_set.with_rewards_from(column)
        found.critics[column] = critics = FittedQ(paid, objective, stateless, fqe, settings)
        critics.fit()
        if "weighted" not in unused:
            found.doubly_robust[column] = DoublyRobust(
                critics, clone if needs_propensities else None, settings
            )
    return found


def require_judgeable(log: Dataset) -> None:
    if not log.has_rewards:
        raise InputError(
            "Policies cannot be judged without rewards. Set TableColumns.reward or reward_formula."
        )
    if log.observation_layout.has_images:
        raise InputError("Policies can be judged only on vector observations, not on images.")


def _history(log: Dataset, candidates: Sequence[Candidate], settings: Judging) -> History:
    """All that any candidate sees, and more if the log hides part of its state."""
    own = settings.frame_stack or hidden_state.frames_needed(log)
    return History(
        max(own, *(candidate.history.frames for candidate in candidates)),
        own > 1 or any(candidate.history.actions for candidate in candidates),
    )


def _against_a_twin(eval_set: EvalSet, objective: Objective, settings: Judging) -> str | None:
    chosen, is_flag = settings.estimators, eval_set.newest(eval_set.is_flag[None])
    if objective.is_one_step:
        return "nothing follows a decision"
    if eval_set.masks is not None:
        return "it cannot predict action masks"
    if chosen:
        return None if "model" in chosen else "Judging.estimators leaves it out"
    if is_flag.all() or is_flag.sum() > max(_MOST_FLAGS, is_flag.size / 2):
        return "the observations are mostly categories"
    return None


def _unused(
    eval_set: EvalSet, objective: Objective, settings: Judging, unfit: str | None
) -> dict[str, str]:
    reasons, chosen = {"model": unfit} if unfit else {}, settings.estimators
    if not objective.is_short:
        reasons["weighted"] = "it needs short episodes that truly end"
    elif not eval_set.task.actions.discrete and eval_set.log.lengths.mean() > 3:
        reasons["weighted"] = "with continuous actions it needs episodes of at most three steps"
    elif eval_set.task.actions.levels and "propensity" not in eval_set.log.extras:
        reasons["weighted"] = "with amounts and choices together it needs logged propensities"
    if not chosen and not unfit and "weighted" in reasons:
        reasons["fqe"] = "the twin is sharper"
    for name in set(ESTIMATORS) - set(chosen or ESTIMATORS):
        reasons[name] = "Judging.estimators leaves it out"
    if "fqe" in reasons:
        if unfit:
            raise InputError(f"The model cannot be used, because {unfit}. Add 'fqe'.")
        reasons.setdefault("weighted", "it needs FQE's critics")
    return reasons


def usual_model_size(n_readings: int, n_steps: int) -> tuple[tuple[int, ...], int]:
    """The layers and updates. A small log is not gone over more than 100 times."""
    layers, most = ((128, 128, 128), 12_000) if n_readings > _WIDE_STATE else ((64, 64), 6000)
    return layers, int(np.clip(n_steps // 4, 1500, most))


def _model_size(eval_set: EvalSet, settings: Judging) -> tuple[tuple[int, ...], int]:
    n_readings = int(eval_set.newest(~eval_set.is_flag[None]).sum())
    layers, n_updates = usual_model_size(n_readings, eval_set.log.n_transitions)
    return settings.model_layers or layers, settings.model_steps or math.ceil(
        settings.effort * n_updates
    )


def _unsupported(
    eval_set: EvalSet, clone: Clone | None, candidates: Sequence[Candidate]
) -> dict[Candidate, Unsupported]:
    """Leaves out the broken candidates, so that they do not stop the rest."""
    support, shares = Support(eval_set, clone), {}
    for candidate in candidates:
        if share := support.unsupported(candidate):
            shares[candidate] = share
        else:
            console.warn(f"{candidate.label} gives actions that are not finite, and is not ranked.")
    if not shares:
        raise TrainingError("No candidate has a finite estimate.")
    return shares
