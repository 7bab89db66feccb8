"""Weighting a log's episodes for each candidate, with FQE's critics as the control."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special, stats

from tf_offrl.evaluation.off_policy import weights
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.clone import LEAST_PROPENSITY, Clone
from tf_offrl.evaluation.off_policy.fqe import FittedQ
from tf_offrl.evaluation.off_policy.settings import Judging
from tf_offrl.evaluation.off_policy.weights import Weighted

LEAST_EFFECTIVE_SIZE = 30
_N_DRAWS, _N_REDRAWS, _MOST_COUNTS = 4, 2000, 4 * 10**7
_HEAVIEST = 10  # For a guaranteed bound, terms are capped at this many ranges of return.


class Weighting:
    """Propensities are the log's own, or else those of `clone`."""

    def __init__(self, critics: FittedQ, clone: Clone | None, settings: Judging) -> None:
        self._critics, self._view, self._settings = critics, critics.view, settings
        log, layout = self._view.log, self._view.task.actions
        self.is_logged, self.floored = clone is None, 0.0
        if clone is None:
            units = 0 if layout.discrete else np.log(layout.half_width).sum()
            self._logged = np.log(log.extras["propensity"].astype(float)) + units
        else:
            fitted = clone.log_propensities()
            self._logged = np.maximum(fitted, np.log(LEAST_PROPENSITY))
            self.floored = float(np.mean(fitted < self._logged))
        n_redraws = int(np.clip(_MOST_COUNTS // log.n_episodes, 200, _N_REDRAWS))
        counts = weights.redraws(self._view.n_blocks, n_redraws, self._view.rng())
        self.counts = counts[:, self._view.block[log.starts]]

    def of_candidates(self) -> Iterator[Weighted]:
        view, critics = self._view, self._critics
        log, discount, steps = view.log, critics.objective.discount, np.arange(len(view.actions))
        logged = np.repeat(view.actions[:, None], len(critics.candidates), axis=1)
        q, values = self._unseen_values(steps, logged), self._state_values(steps, 0)
        # What follows a step is the next step's state, but for each episode's last.
        following, lasts = np.roll(values, -1, axis=1), log.starts + log.lengths - 1
        goes_on = ~critics.dataset.terminated & (not critics.objective.is_one_step)
        following[:, lasts] = 0
        if goes_on.any():
            following[:, lasts[goes_on]] = self._state_values(lasts[goes_on], 1)
        errors = log.rewards + discount * following - q
        for index, candidate in enumerate(critics.candidates):
            ratios = self._log_probabilities(candidate) - self._logged
            first = values[index, log.starts]
            yield Weighted(log.lengths, ratios, log.rewards, first, errors[index], discount)

    def figures(self, weighted: Weighted) -> dict[str, Any]:
        sizes, mean = weighted.effective_sizes(), float(weighted.weights[:, -1].mean())
        found: dict[str, Any] = {
            "propensities": "logged" if self.is_logged else "fitted",
            "floored": self.floored,
            "effective_size": float(sizes[-1]),
            "first_effective_size": float(sizes[0]),
            "mean_weight": mean,
            # A mean far from 1 shows actions that the logging policy never takes.
            "reliable": bool(sizes[-1] >= LEAST_EFFECTIVE_SIZE and 0.5 < mean < 2),
            **{k: v if np.isfinite(v) else None for k, v in weighted.estimates().items()},
        }
        if self._settings.return_range and self.is_logged and len(weighted.lengths) > 1:
            least, most = self._settings.return_range
            cap = _HEAVIEST * (most - least)
            terms = np.clip(weighted.weights[:, -1] * (weighted.returns - least), 0, cap)
            bounds = weights.lower_bounds(terms, cap, 0.05 / len(self._critics.candidates))
            found["lower_bounds"] = {name: least + bound for name, bound in bounds.items()}
        return found

    def _log_probabilities(self, candidate: Candidate) -> np.ndarray:
        view = self._view
        candidate.load()
        if view.task.actions.discrete:
            with np.errstate(divide="ignore"):
                return np.log(
                    candidate.probabilities_of(view.actions, view.positions).astype(float)
                )
        # One draw of a random policy serves, as the kernel is then right on average.
        noise, chosen = self._settings.action_noise, candidate.actions_at(view.positions)
        # The noise is reflected at the bounds, where half of it would otherwise find no evidence.
        centres = np.array([chosen, 2 - chosen, -2 - chosen], float)
        kernels = stats.norm.logpdf(view.actions, centres, noise)
        kernels[1:, np.abs(chosen) > 1 + noise] = -np.inf
        return special.logsumexp(kernels, axis=0).sum(axis=1)

    def _state_values(self, steps: np.ndarray, ahead: int) -> np.ndarray:
        drawn = self._critics.draw_actions(self._view.positions[steps] + ahead, _N_DRAWS)
        if not self._view.task.actions.discrete:
            noise = self._view.rng().normal(size=(len(steps), _N_DRAWS, *drawn.shape[2:]))
            noisy = drawn + self._settings.action_noise * noise
            bounds = np.maximum(np.abs(drawn), 1)
            drawn = (2 * noisy.clip(-bounds, bounds) - noisy).astype(np.float32)
        values = [self._unseen_values(steps, draw, ahead) for draw in drawn.swapaxes(0, 1)]
        return np.mean(values, axis=0)

    def _unseen_values(self, steps: np.ndarray, actions: np.ndarray, ahead: int = 0) -> np.ndarray:
        """[candidates, steps], from the members that never saw each step's episode."""
        unseen = (self._view.weights[steps].T == 0)[:, None]
        values = self._critics.values_at(steps, actions, ahead)[:, :-1]
        return (values * unseen).sum(axis=0) / np.maximum(unseen.sum(axis=0), 1)
