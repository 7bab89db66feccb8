"""The settings of judging a policy from a log. None lets the log decide."""

import dataclasses

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.core import fields
from tf_offrl.core.limits import Outcome

ESTIMATORS = ("fqe", "model", "weighted")


@dataclasses.dataclass(frozen=True, kw_only=True)
class FQE(Settings):
    """Fitted Q evaluation. The other estimators follow its first two and last two settings."""

    discount: float | None = setting(
        None, "Value a discounted sum, rather than what fits the episodes.", at_least=0, at_most=1
    )
    horizon: int | None = setting(
        None, "The step at which the task truly ends, if any.", at_least=1
    )
    train_steps: int | None = setting(
        None, "Updates; None takes more for longer episodes.", at_least=1, at_most=fields.MAX_STEPS
    )
    batch_size: int = fields.batch_size(128)
    critic_layers: tuple[int, ...] = fields.layers(64, 64)
    critic_learning_rate: float = fields.learning_rate(2e-3)
    update_rate: float = fields.update_rate(0.1)
    n_members: int = setting(5, "Fits of each estimator, each to resampled episodes.", at_least=2)
    n_train: int = setting(200_000, "Use random whole episodes up to this size.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Judging(Settings):
    estimators: tuple[str, ...] | None = setting(
        None, "Which to use; None takes those that suit the log.", choices=ESTIMATORS
    )
    frame_stack: int | None = setting(
        None,
        "Steps that the estimators see; None takes as many as help to predict.",
        at_least=1,
        at_most=32,
    )
    effort: float = setting(1.0, "Scales the numbers of updates that are left at None.", above=0)
    model_steps: int | None = setting(
        None, "Updates of the twin; None takes more for a wider state.", at_least=1
    )
    model_layers: tuple[int, ...] | None = setting(
        None, "Hidden sizes of the twin, and of the logging policy's clone.", at_least=1
    )
    n_rollouts: int | None = setting(
        None, "Episodes that the twin replays; None takes fewer of long ones.", at_least=1
    )
    action_noise: float = setting(
        0.1, "Weights value a continuous policy with this noise, in half ranges.", above=0
    )
    tolerance: float = setting(
        0.01, "The bias allowed FQE, in standard deviations of reward a step.", at_least=0
    )
    return_range: tuple[float, ...] | None = setting(
        None, "The least and most that an episode can return, for a guaranteed bound."
    )
    report: tuple[str, ...] = setting((), "Formulas of further outcomes to estimate and show.")

    def outcomes(self) -> tuple[Outcome, ...]:
        return tuple(Outcome(formula, "report") for formula in dict.fromkeys(self.report))

    def check(self) -> None:
        for outcome in self.outcomes():
            outcome.references()
        if self.estimators is not None and not {"fqe", "model"} & set(self.estimators):
            raise InputError("Judging.estimators must hold 'fqe' or 'model'.")
        bounds = self.return_range
        if bounds is not None and (len(bounds) != 2 or bounds[0] >= bounds[1]):
            raise InputError(f"Judging.return_range must be (least, most), not {bounds}.")
