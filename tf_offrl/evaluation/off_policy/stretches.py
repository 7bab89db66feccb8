"""Which logged steps the twin replays, and how they add up to a value."""

import dataclasses

import numpy as np

from tf_offrl.data import statistics
from tf_offrl.evaluation.off_policy.eval_set import EvalSet
from tf_offrl.evaluation.off_policy.objective import Objective

_LONGEST, _FEWEST = 4000, 16


@dataclasses.dataclass(frozen=True)
class Stretches:
    """Each array is [steps, stretches].

    A replay may outlive an episode that terminated, and then borrows that one's earlier `rows`.
    `weights` is each step's part in a value, `counts` its part in the number of values, and
    `blocks` numbers the steps that count as independent, from 0.
    """

    rows: np.ndarray
    is_logged: np.ndarray
    weights: np.ndarray
    counts: np.ndarray
    blocks: np.ndarray

    @classmethod
    def of(
        cls, eval_set: EvalSet, objective: Objective, most_steps: int, most: int | None
    ) -> "Stretches":
        """At most `most` stretches, or else about `most_steps` in all."""
        firsts, lengths, may_outlive = _spans(eval_set, objective)
        horizon = objective.horizon if may_outlive.any() else lengths.max()
        kept = eval_set.rng().permutation(len(firsts))[
            : most or max(most_steps // horizon, _FEWEST)
        ]
        firsts, lengths, may_outlive = (x[np.sort(kept)] for x in (firsts, lengths, may_outlive))
        steps = np.arange(horizon)[:, None]
        rows, is_logged = firsts + steps % lengths, steps < lengths
        weights = (is_logged | may_outlive) * objective.discount**steps
        if objective.kind == "discounted":
            # What a time limit hid is taken to go on as the last quarter did, to any true end.
            is_cut = ~_terminates(eval_set, firsts + lengths)
            last = is_cut & is_logged & (4 * (steps + 1) > 3 * lengths)
            after_end = objective.discount**objective.horizon if objective.clock else 0
            tail = (objective.discount**lengths - after_end) / (1 - objective.discount)
            weights = weights + tail * last / np.maximum(last.sum(axis=0), 1)
        counts, owners = weights, rows
        if objective.kind != "per_step":
            counts, owners = (steps == 0) * np.ones(len(firsts)), firsts + 0 * steps
        blocks = np.unique(eval_set.resampled_block[owners], return_inverse=True)[1]
        return cls(rows, is_logged, weights, counts, blocks.reshape(rows.shape))

    @property
    def sizes(self) -> np.ndarray:
        """How many values each block holds."""
        return np.bincount(self.blocks.ravel(), self.counts.ravel())

    def sums(self, values: np.ndarray) -> np.ndarray:
        """From [steps, members, stretches, size] to weighted sums of [members, blocks, size]."""
        weighted = values * self.weights[: len(values), None, :, None]
        sums = np.zeros((self.blocks.max() + 1, values.shape[1], values.shape[3]))
        np.add.at(sums, self.blocks[: len(values)], weighted.swapaxes(1, 2))
        return sums.swapaxes(0, 1)


def _spans(eval_set: EvalSet, objective: Objective) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's first row and length, and whether a better policy could have made it longer."""
    log = eval_set.log
    firsts, lengths, may_outlive = log.starts, log.lengths, statistics.early_endings(log)
    if objective.kind == "per_step":
        spans = zip(firsts, lengths, -(-lengths // _LONGEST), strict=True)
        firsts = np.concatenate([first + np.arange(n) * length // n for first, length, n in spans])
        return firsts, np.diff(firsts, append=log.n_transitions), np.zeros(len(firsts), bool)
    if objective.from_all_states:
        firsts = np.arange(log.n_transitions)
        lengths = np.repeat(log.starts + log.lengths, log.lengths) - firsts
        may_outlive = np.repeat(may_outlive, log.lengths)
    # An unfinished episode would understate every value.
    is_long = lengths >= min(objective.horizon, lengths.max()) - 1
    is_whole = is_long | _terminates(eval_set, firsts + lengths)
    kept = is_whole if is_whole.sum() >= min(_FEWEST, len(firsts) / 2) else lengths > 0
    return firsts[kept], np.minimum(lengths[kept], objective.horizon), may_outlive[kept]


def _terminates(eval_set: EvalSet, ends: np.ndarray) -> np.ndarray:
    return np.isin(ends, (eval_set.log.starts + eval_set.log.lengths)[eval_set.log.terminated])
