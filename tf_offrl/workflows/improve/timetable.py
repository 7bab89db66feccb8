"""How `--minutes` is shared between training and judging."""

import dataclasses
import itertools

from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy import estimates
from tf_offrl.evaluation.off_policy.settings import FQE

GRACE_SHARE = 0.1  # Of the whole time. The lengths are estimates, so runs may end a little late.
_TRAINING_SHARE, _FITTING_SHARE = 0.62, 0.2
_MINUTES_FOR_FULL_EFFORT, _LEAST_EFFORT = 2, 0.3
# Rough costs of judging, on two cores.
_SECONDS_A_WEIGHT_AND_UPDATE, _SECONDS_TO_START, _SECONDS_A_STEP = 2.7e-7, 15, 2e-4


@dataclasses.dataclass(frozen=True)
class Timetable:
    seconds_to_train: float
    effort: float  # The share of its usual updates that each estimator gets.

    @classmethod
    def of(cls, minutes: float, judged: Dataset, fqe: FQE) -> "Timetable":
        """On a wide or long log, judging takes minutes, so it is shortened and starts sooner."""
        seconds, n_steps = 60 * minutes, min(judged.n_transitions, fqe.n_train)
        layers, n_updates = estimates.usual_model_size(judged.observation_layout.size, n_steps)
        n_weights = sum(a * b for a, b in itertools.pairwise(layers))
        fitting = _SECONDS_A_WEIGHT_AND_UPDATE * n_weights * n_updates
        effort = min(minutes / _MINUTES_FOR_FULL_EFFORT, _FITTING_SHARE * seconds / fitting, 1)
        effort = max(effort, _LEAST_EFFORT)
        judging = _SECONDS_TO_START + _SECONDS_A_STEP * n_steps + effort * fitting
        return cls(min(_TRAINING_SHARE * seconds, (1 - GRACE_SHARE) * seconds - judging), effort)
