"""The forward scheme for one-step logs: each fifth judges a policy trained on all before it.

Four fifths of the log then judge, where a holdout has under a third. Cross-fitting would use as
much, but doubles the false gains, since each fold trains the others' policies.
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from tf_offrl.data import holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.eval_set import EvalSet

HOLDOUTS = (0.8, 0.6, 0.4, 0.2)
_TURN = "turn"


def judged_part(whole: Dataset) -> Dataset:
    """With a column that says, for each step, which of the runs is the last not to have seen it."""
    numbered = dataclasses.replace(whole, extras={_TURN: np.arange(whole.n_transitions)})
    turns = np.full(whole.n_transitions, -1, np.float32)
    for turn, share in enumerate(HOLDOUTS):
        turns[holdout.split(numbered, share)[1].extras[_TURN]] = turn
    marked = dataclasses.replace(whole, extras={**whole.extras, _TURN: turns})
    return holdout.split(marked, HOLDOUTS[0])[1]


class InTurn(Candidate):
    """Acts on each logged decision by the candidate whose turn it is."""

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self._candidates, last = candidates, candidates[-1]
        self.label, self.history, self.stateful = last.label, last.history, last.stateful
        self.diverged = any(each.diverged for each in candidates)

    def join(self, eval_set: EvalSet) -> None:
        self.eval_set, self._turns = (
            eval_set,
            np.repeat(eval_set.log.extras[_TURN], 2),
        )  # Of each observation.
        for candidate in self._candidates:
            candidate.join(eval_set)

    def actions_at(self, positions: np.ndarray, draw: int = 0) -> np.ndarray:
        return self._in_turn(positions, lambda each, own: each.actions_at(positions[own], draw))

    def probabilities_of(self, choices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return self._in_turn(
            positions, lambda each, own: each.probabilities_of(choices[own], positions[own])
        )

    def _in_turn(self, positions: np.ndarray, answer: Callable[..., np.ndarray]) -> np.ndarray:
        turns, answers = self._turns[positions], []
        for turn, candidate in enumerate(self._candidates):
            if (turns == turn).any():
                candidate.load()
                answers.append(answer(candidate, turns == turn))
        return np.concatenate(answers)[turns.argsort(kind="stable").argsort()]
