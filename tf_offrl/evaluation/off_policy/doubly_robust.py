"""Weighting a log's episodes for each candidate, with FQE's critics as the control."""

import functools
from typing import Any

import numpy as np
from scipy import special, stats

from tf_offrl.evaluation.off_policy import importance, periods
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.clone import LEAST_PROPENSITY, Clone
from tf_offrl.evaluation.off_policy.fqe import FittedQ
from tf_offrl.evaluation.off_policy.importance import ImportanceWeights
from tf_offrl.evaluation.off_policy.intervals import Estimate, Interval
from tf_offrl.evaluation.off_policy.settings import Judging

LEAST_EFFECTIVE_SIZE = 30
_N_DRAWS, _N_RESAMPLES, _MOST_COUNTS = 4, 2000, 4 * 10**7
_HEAVIEST = 10  # For a guaranteed bound, terms are capped at this many ranges of return.


class DoublyRobust:
    """Propensities are the log's own, or else those of `clone`."""

    def __init__(self, critics: FittedQ, clone: Clone | None, settings: Judging) -> None:
        self._critics, self._eval_set, self._settings = critics, critics.eval_set, settings
        log, layout = self._eval_set.log, self._eval_set.task.actions
        self.is_logged, self.floored = clone is None, 0.0
        if clone is None:
            units = 0 if layout.discrete else np.log(layout.half_width[~layout.is_choice]).sum()
            self._logged = np.log(log.extras["propensity"].astype(float)) + units
        else:
            fitted = clone.log_propensities()
            self._logged = np.maximum(fitted, np.log(LEAST_PROPENSITY))
            self.floored = float(np.mean(fitted < self._logged))
        self._weights: dict[Candidate, ImportanceWeights] = {}
        self._terms: dict[Candidate, np.ndarray] = {}  # [members, episodes].
        self._weigh()

    @functools.cached_property
    def _counts(self) -> np.ndarray:
        eval_set = self._eval_set
        n_resamples = int(np.clip(_MOST_COUNTS // eval_set.log.n_episodes, 200, _N_RESAMPLES))
        return importance.bootstrap_counts(eval_set.n_blocks, n_resamples, eval_set.rng())[
            :, eval_set.block[eval_set.log.starts]
        ]

    def ratios(self, candidate: Candidate) -> np.ndarray:
        """pi(a|s) / b(a|s) at each logged step."""
        return self._weights[candidate].ratios

    def estimate(self, candidate: Candidate, baseline: Candidate | None, n: int) -> Estimate:
        ours, theirs = self._weights[candidate], self._weights.get(baseline)  # type: ignore[arg-type]
        details = self._figures(ours)
        details["reliable"] &= theirs is None or self._figures(theirs)["reliable"]
        if self._critics.objective.is_one_step:
            value, gain, gains = self._self_normalised(ours, theirs, details["effective_size"], n)
        else:
            value, gain, gains = self._one_ratio(candidate, baseline, n)
        if not self.is_logged:
            gain = gain.union(periods.interval(gains, self._eval_set.period, n))
            excess_ratios = ours.excess_ratios - (0 if theirs is None else theirs.excess_ratios)
            residuals = ours.returns - ours.first_values
            gain = gain.widened(-periods.covariance(self._eval_set.log, excess_ratios, residuals))
        return Estimate(value, gain, details)

    def _self_normalised(
        self,
        ours: ImportanceWeights,
        theirs: ImportanceWeights | None,
        effective_size: float,
        n: int,
    ) -> tuple[Interval, Interval, np.ndarray]:
        """The value, the gain, and each episode's part in the gain, by WDR."""
        bootstrapped, terms, df = ours.bootstrapped(self._counts), ours.terms(), effective_size - 1
        if theirs is None:
            base, gains = (
                self._counts @ ours.returns / self._counts.sum(axis=1),
                terms - ours.returns,
            )
        else:
            base, gains = theirs.bootstrapped(self._counts), terms - theirs.terms()
        value = Interval.around(terms.mean(), max(bootstrapped.std(), ours.pooled_error()), df)
        error = max((bootstrapped - base).std(), ours.pooled_error(theirs))
        return value, Interval.around(gains.mean(), error, df, n), gains

    def _one_ratio(
        self, candidate: Candidate, baseline: Candidate | None, n: int
    ) -> tuple[Interval, Interval, np.ndarray]:
        """The same with one ratio a step. The members' spread stands for the bias that is left."""
        eval_set, ours = self._eval_set, self._terms[candidate]
        gains = ours - (self._terms[baseline] if baseline else self._weights[candidate].returns)
        blocks = eval_set.block[eval_set.log.starts]

        def interval(terms: np.ndarray, n_compared: int) -> Interval:
            sums, sizes = np.bincount(blocks, self._unseen(terms)), np.bincount(blocks)
            members = Interval.of_members(terms.mean(axis=1), eval_set.n_blocks, n_compared)
            return Interval.of_blocks(sums, sizes, n_compared).plus_error_of(members)

        return interval(ours, 1), interval(gains, n), self._unseen(gains)

    def _weigh(self) -> None:
        eval_set, critics = self._eval_set, self._critics
        log, discount, steps = (
            eval_set.log,
            critics.objective.discount,
            np.arange(len(eval_set.actions)),
        )
        logged = np.repeat(eval_set.actions[:, None], len(critics.candidates), axis=1)
        q, values = critics.values_at(steps, logged)[:, :-1], self._state_values(steps, 0)
        # What follows a step is the next step's state, but for each episode's last.
        following, lasts = np.roll(values, -1, axis=-1), log.starts + log.lengths - 1
        goes_on = ~critics.dataset.terminated & (not critics.objective.is_one_step)
        following[..., lasts] = 0
        if goes_on.any():
            following[..., lasts[goes_on]] = self._state_values(lasts[goes_on], 1)
        all_errors = log.rewards + discount * following - q
        for index, candidate in enumerate(critics.candidates):
            ratios = self._log_probabilities(candidate) - self._logged
            first, errors = values[:, index, log.starts], all_errors[:, index]
            unseen = self._unseen(first), self._unseen(errors, steps)
            weighted = ImportanceWeights(log.lengths, ratios, log.rewards, *unseen, discount)
            self._weights[candidate] = weighted
            self._terms[candidate] = weighted.one_ratio_terms(first, errors)

    def _figures(self, weighted: ImportanceWeights) -> dict[str, Any]:
        ratios = weighted.ratios
        size, mean = ratios.sum() ** 2 / (ratios @ ratios or 1), float(ratios.mean())
        # A mean far from 1 shows actions that the logging policy never takes.
        least = 0.5 if self._critics.objective.is_one_step else 0.8
        found: dict[str, Any] = {
            "propensities": "logged" if self.is_logged else "fitted",
            "floored": self.floored,
            "effective_size": float(size),
            "mean_weight": mean,
            "reliable": bool(size >= LEAST_EFFECTIVE_SIZE and least < mean < 1 / least),
            **{k: v if np.isfinite(v) else None for k, v in weighted.estimates().items()},
        }
        if self._settings.return_range and self.is_logged and len(weighted.lengths) > 1:
            least, most = self._settings.return_range
            cap = _HEAVIEST * (most - least)
            terms = np.clip(weighted.weights[:, -1] * (weighted.returns - least), 0, cap)
            bounds = importance.lower_bounds(terms, cap, 0.05 / len(self._critics.candidates))
            found["lower_bounds"] = {name: least + bound for name, bound in bounds.items()}
        return found

    def _log_probabilities(self, candidate: Candidate) -> np.ndarray:
        eval_set = self._eval_set
        candidate.load()
        if eval_set.task.actions.discrete:
            with np.errstate(divide="ignore"):
                return np.log(
                    candidate.probabilities_of(eval_set.actions, eval_set.positions).astype(float)
                )
        # One draw of a random policy serves, as the kernel is then right on average.
        noise, chosen = self._settings.action_noise, candidate.actions_at(eval_set.positions)
        # The noise is reflected at the bounds, where half of it would otherwise find no evidence.
        centres = np.array([chosen, 2 - chosen, -2 - chosen], float)
        kernels = stats.norm.logpdf(eval_set.actions, centres, noise)
        kernels[1:, np.abs(chosen) > 1 + noise] = -np.inf
        matches = np.where(np.abs(eval_set.actions - chosen) < 1e-4, 0, -np.inf)
        is_choice = eval_set.task.actions.is_choice
        return np.where(is_choice, matches, special.logsumexp(kernels, axis=0)).sum(axis=1)

    def _state_values(self, steps: np.ndarray, ahead: int) -> np.ndarray:
        """[members, candidates, steps]."""
        drawn = self._critics.draw_actions(self._eval_set.positions[steps] + ahead, _N_DRAWS)
        if not self._eval_set.task.actions.discrete:
            noise = self._eval_set.rng().normal(size=(len(steps), _N_DRAWS, *drawn.shape[2:]))
            noisy = (
                drawn + self._settings.action_noise * noise * ~self._eval_set.task.actions.is_choice
            )
            bounds = np.maximum(np.abs(drawn), 1)
            drawn = (2 * noisy.clip(-bounds, bounds) - noisy).astype(np.float32)
        draws = drawn.swapaxes(0, 1)
        return np.mean([self._critics.values_at(steps, each, ahead)[:, :-1] for each in draws], 0)

    def _unseen(self, values: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """For each episode, or each of `steps`, the mean of the members that never saw it."""
        unseen = (
            self._eval_set.weights[self._eval_set.log.starts if steps is None else steps].T == 0
        )
        return (values * unseen).sum(axis=0) / np.maximum(unseen.sum(axis=0), 1)
