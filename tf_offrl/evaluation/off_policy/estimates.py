"""Running the estimators that suit a log on every candidate."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.core.history import History
from tf_offrl.data import hidden_state
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.clone import Clone
from tf_offrl.evaluation.off_policy.fqe import FittedQ
from tf_offrl.evaluation.off_policy.model import Rollouts, WorldModel
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.settings import ESTIMATORS, FQE, Judging
from tf_offrl.evaluation.off_policy.support import Support, Unsupported
from tf_offrl.evaluation.off_policy.view import View
from tf_offrl.evaluation.off_policy.weighting import Weighting
from tf_offrl.evaluation.off_policy.weights import Weighted

_LONGEST_FOR_FQE = 300  # Beyond this, its errors pile up over more backups than a model's do.
_WIDE_STATE = 8


@dataclasses.dataclass
class Evidence:
    """What each estimator found, by candidate. A candidate that it cannot value is missing."""

    view: View
    objective: Objective
    unsupported: dict[Candidate, Unsupported]
    unused: dict[str, str]  # Why each other estimator was not used.
    fqe: dict[Candidate | None, np.ndarray] = dataclasses.field(default_factory=dict)
    outside: dict[Candidate, float] = dataclasses.field(default_factory=dict)
    model: dict[Candidate | None, Rollouts] = dataclasses.field(default_factory=dict)
    unexplained: list[float] = dataclasses.field(default_factory=list)
    weighting: Weighting | None = None
    weighted: dict[Candidate, Weighted] = dataclasses.field(default_factory=dict)


def gather(
    log: Dataset,
    objective: Objective,
    candidates: Sequence[Candidate],
    fqe: FQE,
    settings: Judging,
    seed: int,
) -> Evidence:
    """In the estimators' results, the key None stands for the logging policy."""
    require_judgeable(log)
    log = log.subsample(max(fqe.n_train, int(log.lengths.max())), seed)
    view = View(log, _history(log, candidates, settings), fqe.n_members, seed)
    unused = _unused(view, objective, settings)
    for candidate in candidates:
        candidate.join(view)
        if candidate.stateful and "model" in unused:
            raise InputError(
                f"{candidate.label} keeps a plan between steps, so only a dynamics model can value "
                f"it, but {unused['model']}. Leave it out."
            )
    layers, n_updates, n_rollouts = _model_sizes(view, objective, settings)
    needs_propensities = "weighted" not in unused and "propensity" not in log.extras
    clone = None
    if "model" not in unused or needs_propensities or log.action_layout.discrete:
        view.fit(clone := Clone(view, layers[:2], n_updates // 2 + 1))
    found = Evidence(view, objective, _shares_unsupported(view, clone, candidates), unused)
    if "model" not in unused:
        assert clone is not None
        _play(found, WorldModel(view, objective, layers, n_updates, n_rollouts), clone)
    stateless = [candidate for candidate in found.unsupported if not candidate.stateful]
    if "fqe" not in unused and stateless:
        critics = FittedQ(view, objective, stateless, fqe, settings.effort)
        found.fqe = dict(zip([*stateless, None], critics.fit(), strict=True))
        found.outside = dict(zip(stateless, critics.outside, strict=False))
        if "weighted" not in unused:
            found.weighting = Weighting(critics, clone if needs_propensities else None, settings)
            found.weighted = dict(zip(stateless, found.weighting.of_candidates(), strict=True))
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
    own = settings.frame_stack or (hidden_state.FRAMES if hidden_state.history_helps(log) else 1)
    return History(
        max(own, *(candidate.history.frames for candidate in candidates)),
        own > 1 or any(candidate.history.actions for candidate in candidates),
    )


def _unused(view: View, objective: Objective, settings: Judging) -> dict[str, str]:
    reasons, chosen = {}, settings.estimators
    if objective.is_one_step:
        reasons["model"] = "nothing follows a decision"
    elif view.masks is not None:
        reasons["model"] = "it cannot predict action masks"
    elif view.newest(view.is_flag[None]).mean() > 0.5 and not (chosen and "model" in chosen):
        reasons["model"] = "the observations are mostly categories"
    elif not chosen and objective.horizon > _LONGEST_FOR_FQE and objective.kind == "return":
        reasons["fqe"] = "the episodes are too long for it"
    if not objective.is_short:
        reasons["weighted"] = "it needs short episodes that truly end"
    elif not view.task.actions.discrete and view.log.lengths.mean() > 3:
        reasons["weighted"] = "with continuous actions it needs episodes of at most three steps"
    for name in set(ESTIMATORS) - set(chosen or ESTIMATORS):
        reasons[name] = "Judging.estimators leaves it out"
    if "fqe" in reasons:
        if "model" in reasons:
            raise InputError(f"The model cannot be used, because {reasons['model']}. Add 'fqe'.")
        reasons.setdefault("weighted", "it needs FQE's critics")
    return reasons


def _model_sizes(view: View, objective: Objective, settings: Judging) -> tuple[Any, int, int]:
    """The layers, updates and rollouts. A small log is not gone over more than 100 times."""
    is_wide = view.newest(~view.is_flag[None]).sum() >= _WIDE_STATE
    layers, n_updates = ((128, 128, 128), 16_000) if is_wide else ((64, 64), 3000)
    n_updates = min(n_updates, max(1000, 100 * view.log.n_transitions // 256))
    n_rollouts = int(np.clip(8000 // objective.horizon, 8, 64))
    return (
        settings.model_layers or layers,
        settings.model_steps or math.ceil(settings.effort * n_updates),
        settings.n_rollouts or n_rollouts,
    )


def _shares_unsupported(
    view: View, clone: Clone | None, candidates: Sequence[Candidate]
) -> dict[Candidate, Unsupported]:
    """Leaves out the broken candidates, so that they do not stop the rest."""
    support, shares = Support(view, clone), {}
    for candidate in candidates:
        if share := support.unsupported(candidate):
            shares[candidate] = share
        else:
            console.warn(f"{candidate.label} gives actions that are not finite, and is not ranked.")
    if not shares:
        raise TrainingError("No candidate has a finite estimate.")
    return shares


def _play(found: Evidence, model: WorldModel, clone: Clone) -> None:
    found.unexplained = list(found.view.fit(model).take_metrics()["unexplained"])
    with console.Progress("imagining episodes", len(found.unsupported), "candidates") as progress:
        found.model[None] = model.calibrate(clone)
        for candidate in found.unsupported:
            found.model[candidate] = model.play(candidate)
            progress.update(1)
