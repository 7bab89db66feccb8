"""What a trial's unit is, and what the old log shows when it is cut into such units."""

import dataclasses
import math

import numpy as np

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.trials.plan import Measure
from tf_offrl.workflows.trials import durations

_FEW_EPISODES, _LEAST_UNITS = 10, 3
_SETTLED = 0.05  # What is left after three time constants.
_MOST_ROWS = 100_000


@dataclasses.dataclass(frozen=True)
class Design:
    """`unit` has each logged step's unit, or -1 in a wash-out."""

    log: Dataset
    clock: durations.Clock
    unit: np.ndarray
    per_step: bool
    block: float | None = None
    wash_out: float = 0.0

    @classmethod
    def of(cls, log: Dataset, block: float | str | None, wash_out: float | str | None) -> "Design":
        clock = durations.Clock(log)
        if block is None and wash_out is None:
            if needs_blocks(log):
                raise InputError(
                    "The log is one plant's, so a unit is a block of time, whose start is left out "
                    "while the last block's effects fade. Give --wash_out as three of the plant's "
                    f"slowest time constants. The log suggests --wash_out={suggest_wash_out(log)}, "
                    "but cannot show an effect that is slow or unlogged."
                )
            unit = np.repeat(np.arange(log.n_episodes), log.lengths)
            return cls(log, clock, unit, bool(holdout.never_stops(log)))._checked()
        length, lead = (
            None if given is None else durations.parse(given, flag, clock.seconds)
            for given, flag in ((block, "block"), (wash_out, "wash_out"))
        )
        length = max(2 * (lead or 0), clock.step) if length is None else length
        lead = length / 2 if lead is None else lead
        if length - lead < clock.step * 0.999:
            raise InputError(
                f"--block must exceed --wash_out by at least one step of the log, which is "
                f"{durations.describe(clock.step, clock.seconds)}. They are "
                f"{durations.describe(length, clock.seconds)} and "
                f"{durations.describe(lead, clock.seconds)}."
            )
        if lead < settling_steps(log) * clock.step / 2:
            console.warn(
                f"The log suggests --wash_out={suggest_wash_out(log)}. With too short a one, a "
                "policy that only borrows from the next block looks better."
            )
        times = clock.step * np.arange(log.n_transitions) if clock.times is None else clock.times
        blocks, within = np.divmod(times - times.min(), length)
        is_counted, unit = within > lead - clock.step / 2, np.full(len(times), -1)
        unit[is_counted] = np.unique(blocks[is_counted], return_inverse=True)[1]
        return cls(log, clock, unit, True, length, lead)._checked()

    def outcomes(self, values: np.ndarray) -> np.ndarray:
        unit, counted = self.unit[self.unit >= 0], values[self.unit >= 0].astype(float)
        return np.bincount(unit, counted) / (np.bincount(unit) if self.per_step else 1)

    def measure(self, values: np.ndarray) -> Measure:
        outcomes = self.outcomes(values)
        steps = values.min(), values.max(), values.mean(dtype=float)
        return Measure(*map(float, (outcomes.mean(), *steps, outcomes.max())))

    def seconds_a_unit(self) -> float | None:
        """From one unit's start to the next, if the log's clock tells."""
        if self.clock.seconds is None or (self.block is None and self.clock.times is None):
            return None
        if self.block or self.clock.times is None:
            return (self.block or 0) * self.clock.seconds
        starts = self.clock.times[self.log.starts]
        return float(np.ptp(starts)) / (len(starts) - 1) * self.clock.seconds

    def _checked(self) -> "Design":
        if (n := self.unit.max() + 1) < _LEAST_UNITS:
            raise InputError(
                f"The log holds {n} such units, and planning needs at least {_LEAST_UNITS} to see "
                "how they vary. Pass a longer log as --dataset, or a shorter --block."
            )
        return self


def needs_blocks(log: Dataset) -> bool:
    """A plant's days can be its units, if the log names them."""
    has_ids = bool(log.reading and "episode" in log.reading.columns)
    return bool(holdout.never_stops(log)) and not (has_ids and log.n_episodes >= _FEW_EPISODES)


def suggest_wash_out(log: Dataset) -> str:
    clock = durations.Clock(log)
    return durations.as_flag(settling_steps(log) * clock.step, clock.seconds)


def settling_steps(log: Dataset) -> int:
    """How long an action's effect on the observations lasts, in a linear model of the log."""
    layout, episodes = log.action_layout, np.repeat(np.arange(log.n_episodes), log.lengths)
    steps = np.arange(log.n_transitions)[-_MOST_ROWS:]
    now, later = (log.observations[steps + episodes[steps] + i].astype(float) for i in (0, 1))
    actions = log.actions[steps]
    actions = actions[:, None] == layout.values[:50] if layout.discrete else actions
    inputs = np.column_stack([now, actions])
    scale = np.where(inputs.std(axis=0) > 0, inputs.std(axis=0), 1)
    inputs, size = (inputs - inputs.mean(axis=0)) / scale, now.shape[1]
    ridge = 1e-3 * len(inputs) * np.eye(inputs.shape[1])
    weights = np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ (later - now) / scale[:size])
    onward, effect, sizes = np.eye(size) + weights[:size], weights[size:], []
    onward /= abs(np.linalg.eigvals(onward)).max(initial=1)
    for _ in range(min(math.ceil(log.n_transitions / 40), 5000)):
        sizes.append(np.linalg.norm(effect))
        effect = effect @ onward
    return int(np.flatnonzero(np.array(sizes) >= _SETTLED * max(sizes))[-1]) + 1
