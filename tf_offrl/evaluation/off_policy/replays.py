"""What candidates' replays in the twin add up to, and how far that can be trusted."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tf_offrl.base import console
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.intervals import Estimate, Interval
from tf_offrl.evaluation.off_policy.model import Trace, TwinModel
from tf_offrl.evaluation.off_policy.settings import Judging
from tf_offrl.evaluation.off_policy.stretches import Stretches

_NUMBERS_REPLAYED = 400_000
_LEAST_BIAS, _BIAS_A_DISTANCE, _BIAS_IF_RARE = 0.05, 0.04, 0.25
_LEAST_DITHER = 1e-3  # Of half an action's range. Less is rounding.
_NEGLIGIBLE = 0.002  # Of a quantity's spread, a step. A copy of the controller is no gain.
_CLIFF = 0.5  # At the edge of the logged states, something worse may begin that no fit has seen.
_TAIL = 30
_MARGIN, _FARTHEST = 0.05, 100  # In widths of the logged range.


@dataclasses.dataclass(frozen=True)
class Replay:
    """The first two are [members, blocks, quantities], and the next two [members, quantities]."""

    sums: np.ndarray
    direct: np.ndarray
    breaches: np.ndarray  # The share of steps at which a quantity is positive.
    peaks: np.ndarray  # What a quantity would reach in thirty times as many steps.
    beyond: float  # The share of steps outside the logged range.
    overshoot: float  # How far outside it they are on average, in its widths.
    rare: float  # The most that any column's share of rare values is above the log's.
    distance: float  # From the clone, as a multiple of what the logging policy varied.
    drifts: np.ndarray  # For each column, whether it is still moving away from the log's.
    example: Trace  # The first stretch, as the members' mean.

    @property
    def bias_share(self) -> float:
        """The part of a change that may be a bias of all the members."""
        return _LEAST_BIAS + _BIAS_A_DISTANCE * self.distance + _BIAS_IF_RARE * self.rare


class Replays:
    def __init__(
        self, model: TwinModel, candidates: Sequence[Candidate], settings: Judging
    ) -> None:
        self.model, eval_set = model, model.eval_set
        most_steps = _NUMBERS_REPLAYED // max(eval_set.log.observation_layout.size, 4)
        self.stretches = stretches = Stretches.of(
            eval_set, model.objective, most_steps, settings.n_rollouts
        )
        logged = model.logged.values[stretches.rows] * stretches.is_logged[..., None]
        self.horizon, self._logged = len(stretches.rows), stretches.sums(logged[:, None])
        self.of: dict[Candidate, Replay] = {}
        with console.Progress("replaying the log", len(candidates), "candidates") as progress:
            for candidate in candidates:
                self.of[candidate] = self._summary(model.replay(candidate, stretches))
                progress.update(1)

    @property
    def lacks_variation(self) -> bool:
        """Whether the logging policy had no noise, so that no other can be judged."""
        return bool(self.model.dither.max() < 3 * _LEAST_DITHER)

    def logged_value(self) -> Interval:
        return Interval.of_blocks(self._logged[0, :, 0], self.stretches.sizes)

    def estimate(
        self, candidate: Candidate, baseline: Candidate | None, n_compared: int, column: str | None
    ) -> Estimate:
        """The episodes' spread is the sampling error, and the members' the model's.

        The members also share a bias, which a policy that was trained in a twin seeks out. So the
        intervals are widened by a share of the change, which grows with the distance from the log.
        """
        ours, index = self.of[candidate], self._index(column)
        theirs = self.of[baseline] if baseline else None
        gains = (ours.sums - (theirs.sums if theirs else self._logged))[..., index]
        bias = self._bias(ours, None, index)
        value = self._interval(ours.sums[..., index], n_compared if index else 1).widened(
            -bias, bias
        )
        bias = self._bias(ours, theirs, index)
        details = {
            "beyond_the_data": ours.beyond,
            "distance": ours.distance,
            "unexplained": self.model.twin.unexplained().numpy().tolist(),
        }
        return Estimate(value, self._interval(gains, n_compared).widened(-bias, bias), details)

    def breaches(self, candidate: Candidate, column: str) -> tuple[np.ndarray, float]:
        """Each member's share of steps that break a limit, and the most that its margin may be."""
        replay, index = self.of[candidate], self._index(column)
        peaks = Interval.of_members(replay.peaks[:, index], self.model.eval_set.n_blocks)
        rise = max(peaks.mean - float(self.model.logged.values[:, index].max()), 0)
        return replay.breaches[:, index], peaks.high + replay.bias_share * rise

    def names(self, flags: np.ndarray) -> list[str]:
        """Of the observation's columns that are flagged."""
        names = self.model.eval_set.log.observation_layout.names
        return [
            names[index] if names else f"observation {index}" for index in np.flatnonzero(flags)
        ]

    def _index(self, column: str | None) -> int:
        return [None, *self.model.columns].index(column)

    def _interval(self, sums: np.ndarray, n_compared: int) -> Interval:
        sizes, n_blocks = self.stretches.sizes, self.model.eval_set.n_blocks
        members = Interval.of_members(sums.sum(axis=1) / sizes.sum(), n_blocks, n_compared)
        return Interval.of_blocks(sums.mean(axis=0), sizes, n_compared).plus_error_of(members)

    def _bias(self, ours: Replay, theirs: Replay | None, index: int) -> float:
        """What an action saves at once may be sure, while what that costs later is not."""
        sums, direct = (theirs.sums, theirs.direct) if theirs else (self._logged, self._logged)
        total, at_once = (
            change[..., index].mean(axis=0).sum() / self.stretches.sizes.sum()
            for change in (ours.sums - sums, ours.direct - direct)
        )
        share = max(ours.bias_share, theirs.bias_share if theirs else 0)
        is_computed = self.model.twin.computes(index)
        spread = float(self.model.logged.values[:, index].std())
        spread *= self.model.objective.counted_steps(self.model.eval_set.log)
        modelled = max(abs(total - at_once), 0 if is_computed else abs(total))
        rare = max(ours.rare, theirs.rare if theirs else 0)
        return share * modelled + (_NEGLIGIBLE + _CLIFF * rare**2) * spread

    def _summary(self, trace: Trace) -> Replay:
        stretches, model, n_steps = self.stretches, self.model, len(trace.values)
        survives = np.concatenate([np.ones_like(trace.ending[:1]), 1 - trace.ending[:-1]])
        alive = np.cumprod(survives, axis=0) * (stretches.weights[:n_steps, None, :, None] > 0)
        is_logged, is_counted = stretches.is_logged[:n_steps], alive[..., 0] > 0.5

        def mean(values: np.ndarray) -> np.ndarray:
            return (alive * values).sum(axis=(0, 2)) / alive.sum(axis=(0, 2))

        shift = np.sqrt(mean(trace.shift**2).mean(axis=0))
        distance = float((shift / np.maximum(model.dither, _LEAST_DITHER)).max())
        gaps = trace.following.mean(axis=1) - model.logged.following[stretches.rows[:n_steps]]
        spread = model.twin.bounds.logged.std.numpy()
        peaks = [_peak(trace.values[:, k][is_counted[:, k]]) for k in range(alive.shape[1])]
        first = (column[is_counted[:, 0, 0], :, 0].mean(axis=1) for column in trace)
        return Replay(
            stretches.sums(alive * trace.values),
            stretches.sums(trace.direct * is_logged[:, None, :, None]),
            mean((trace.values > 0) & is_counted[..., None]),
            np.array(peaks),
            float(mean(trace.outside > _MARGIN).mean()),
            float(mean(np.fmin(trace.outside, _FARTHEST)).mean()),
            max(
                float(mean(model.twin.bounds.rarity(trace.following).numpy() > 0.01).mean(0).max())
                - 0.02,
                0,
            ),
            1.0 if model.eval_set.task.actions.discrete else distance,
            _drifts(gaps / np.where(spread > 0, spread, 1), is_logged),
            Trace(*first),
        )


def _peak(values: np.ndarray) -> np.ndarray:
    """By an exponential tail: as far beyond the highest, as that is beyond the thirtieth."""
    highest = np.sort(values, axis=0)[-_TAIL:]
    return 2 * highest[-1] - highest[0]


def _drifts(gaps: np.ndarray, is_logged: np.ndarray) -> np.ndarray:
    """Whether a column's distance from the log grows in each quarter, the last by a tenth."""
    quarter = np.where(is_logged, 4 * np.arange(len(gaps))[:, None] // is_logged.sum(axis=0), -1)
    if not (quarter == 3).any():
        return np.zeros(gaps.shape[-1], bool)
    means = np.array([gaps[quarter == index].mean(axis=0) for index in range(4)])
    rises = np.diff(means * np.sign(means[-1]), axis=0)
    return (rises > 0).all(axis=0) & (rises[-1] > np.maximum(0.1 * np.abs(means[-1]), 0.03))
