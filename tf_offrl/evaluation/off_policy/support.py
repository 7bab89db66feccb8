"""Whether a policy's actions resemble those that were logged in similar states."""

import dataclasses

import numpy as np

from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.clone import Clone
from tf_offrl.evaluation.off_policy.eval_set import EvalSet

_N_ROWS, _N_NEIGHBOURS, _CHUNK, _MOST_SEARCHED = 1024, 10, 128, 50_000
_FAR, _NEAR_ENOUGH = 1.5, 0.05
_RARE = 0.02


@dataclasses.dataclass(frozen=True)
class Unsupported:
    """Shares of a candidate's actions: unlike the log's in similar states, and beyond them all."""

    share: float
    standard_error: float
    out_of_range: float = 0.0


class Support:
    """Asks each candidate at one sample of the logged states."""

    def __init__(self, eval_set: EvalSet, clone: Clone | None) -> None:
        """`clone` is needed for discrete actions."""
        self._eval_set = eval_set
        self._steps = np.sort(eval_set.rng().permutation(len(eval_set.actions))[:_N_ROWS])
        if eval_set.task.actions.discrete:
            assert clone is not None
            rare = min(_RARE, 0.1 / eval_set.task.actions.size)
            self._is_rare = clone.log_probabilities(self._steps) < np.log(rare)
        else:
            self._nearby = eval_set.actions[self._neighbours()]
            usual = np.percentile(self._distances(eval_set.actions[self._steps]), 95)
            self._far = _FAR * usual + _NEAR_ENOUGH

    def unsupported(self, candidate: Candidate) -> Unsupported | None:
        """None if its actions are not finite."""
        candidate.load()
        actions = candidate.actions_at(self._eval_set.positions[self._steps])
        if not np.isfinite(actions).all():
            return None
        if self._eval_set.task.actions.discrete:
            is_far, is_outside = self._is_rare[np.arange(len(actions)), actions], np.zeros(1, bool)
        else:
            is_outside = (np.abs(actions) > 1 + _NEAR_ENOUGH).any(axis=1)
            is_far = is_outside | (self._distances(actions) > self._far)
        error = is_far.std() / np.sqrt(len(is_far))
        return Unsupported(float(is_far.mean()), float(error), float(is_outside.mean()))

    def _neighbours(self) -> np.ndarray:
        """The steps at the nearest states of other blocks."""
        eval_set = self._eval_set
        searched = eval_set.rng().permutation(len(eval_set.actions))[:_MOST_SEARCHED]
        asked, states = (
            eval_set.newest(eval_set.standardized(eval_set.rows[eval_set.positions[steps]]))
            for steps in (self._steps, searched)
        )
        squares, nearest, n = (states**2).sum(axis=1), [], min(_N_NEIGHBOURS, len(searched))
        for start in range(0, len(asked), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            distances = squares - 2 * asked[chunk] @ states.T
            distances[eval_set.block[self._steps[chunk], None] == eval_set.block[searched]] = np.inf
            nearest.append(np.argpartition(distances, n - 1, axis=1)[:, :n])
        return searched[np.concatenate(nearest)]

    def _distances(self, actions: np.ndarray) -> np.ndarray:
        """To the nearest of the neighbours' actions, as a root mean square."""
        return np.sqrt(((self._nearby - actions[:, None]) ** 2).mean(axis=-1)).min(axis=1)
