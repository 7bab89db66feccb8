"""What a policy's value means for a log, given how its episodes end."""

import dataclasses
import functools
import math
from typing import Literal

from tf_offrl.base.errors import InputError
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.off_policy.settings import FQE

_PLANT_HORIZON, _LONGEST_HORIZON = 200, 2000
_SHORT = 50  # Over more steps than this, products of probabilities are useless.


@dataclasses.dataclass(frozen=True)
class Objective:
    """The rewards of `horizon` steps, each `discount` times the last, summed or averaged.

    A critic cannot count steps unless it has a `clock`. It uses `critic_discount` in their place,
    which gives the rewards the same total weight.
    """

    kind: Literal["return", "per_step", "discounted"]
    horizon: int
    discount: float
    critic_discount: float
    clock: bool = False
    from_all_states: bool = False
    is_short: bool = False  # Whether episodes truly end, and soon.

    @classmethod
    def fitting(cls, dataset: Dataset, settings: FQE) -> "Objective":
        longest, never_stops = int(dataset.lengths.max()), holdout.never_stops(dataset)
        if settings.horizon and longest > settings.horizon:
            raise InputError(
                f"FQE.horizon is {settings.horizon}, but an episode has {longest} steps."
            )
        # A log's last episodes are often unfinished.
        terminates = dataset.terminated.mean() >= 0.95 and not never_stops
        is_short = bool(dataset.lengths.mean() <= _SHORT)
        discount = 1.0 if settings.discount is None else settings.discount
        kind: Literal["return", "discounted"] = "return" if discount == 1 else "discounted"
        make = functools.partial(cls, kind=kind, discount=discount, critic_discount=discount)
        if settings.horizon:
            return make(horizon=settings.horizon, clock=True, is_short=is_short)
        if longest == 1 and (terminates or settings.discount is None):
            return make(horizon=1, critic_discount=0.0, is_short=True)
        if discount < 1:
            horizon = min(math.ceil(5 / (1 - discount)), _LONGEST_HORIZON)
            is_short = bool(terminates and is_short)
            return make(horizon=horizon, from_all_states=never_stops, is_short=is_short)
        if never_stops:
            return make(
                kind="per_step",
                horizon=_PLANT_HORIZON,
                critic_discount=1 - 2 / _PLANT_HORIZON,
                from_all_states=True,
            )
        if terminates:
            limit = EnvRecipe(dataset.env_spec).step_limit if dataset.env_spec else None
            return make(horizon=min(max(longest, limit or 0), _LONGEST_HORIZON), is_short=is_short)
        if longest <= _SHORT:
            return make(horizon=longest, clock=True, is_short=True)
        horizon = min(longest, _LONGEST_HORIZON)
        return make(horizon=horizon, critic_discount=1 - 1 / horizon)

    @property
    def is_one_step(self) -> bool:
        return self.horizon == 1

    def describe(self) -> str:
        if self.is_one_step:
            return "the reward of one decision"
        if self.kind == "per_step":
            return "the mean reward a step"
        if self.kind == "return":
            return f"the return of an episode of up to {self.horizon:,} steps"
        start = "any logged state" if self.from_all_states else "an episode's start"
        return f"the rewards from {start}, discounted by {self.discount:g} a step"

    def counted_steps(self, dataset: Dataset) -> float:
        """About how many of the log's rewards add up to one value."""
        if self.kind == "per_step":
            return 1.0
        ending = dataset.terminated.sum() / dataset.n_transitions
        return min(self.horizon, 1 / max(1 - self.discount * (1 - ending), 1e-9))

    def logged(self, dataset: Dataset) -> float | None:
        """What the log itself earned, if it shows that."""
        if self.kind == "per_step":
            return float(dataset.rewards.mean(dtype=float))
        is_whole = dataset.terminated | (dataset.lengths >= self.horizon - 1)
        if self.kind == "discounted" or not is_whole.any():
            return None
        return float(dataset.returns[is_whole].mean())
