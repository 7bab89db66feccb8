"""The `model` estimator: a twin that is fitted to the judged rows, and replays them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.devices import cached
from tf_offrl.core.limits import Outcome
from tf_offrl.core.random import Key
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.data import statistics
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.eval_set import WEIGHTS, EvalSet
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.stretches import Stretches
from tf_offrl.twin.twin import Quantity, Steps, Twin, paired_ending

_BATCH_SIZE, _ROWS_MEASURED = 192, 2048
_NEGLIGIBLE = 1e-3  # The chance of being alive below which a replay stops.
_NOISY, _NOISELESS = 0.15, 0.3  # The members' variance, as a share of their squared error.


class Trace(NamedTuple):
    """A replay's steps, each [steps, members, stretches, size]."""

    following: Any
    values: Any
    ending: Any  # The chance that the step terminates.
    outside: Any  # How far the state lies beyond the logged range, in that range's widths.
    action: Any
    shift: Any  # The action, less the clone's.
    direct: Any  # The values of this action, had the states been the logged ones.


class TwinModel(Agent):
    """One twin for all candidates. It gives the reward, and then each of `outcomes`."""

    def __init__(
        self,
        eval_set: EvalSet,
        objective: Objective,
        outcomes: Sequence[Outcome],
        layers: Sequence[int],
        n_updates: int,
    ) -> None:
        self.eval_set, self.objective, self.n_updates, log = (
            eval_set,
            objective,
            n_updates,
            eval_set.log,
        )
        self.columns = tuple(each.column for each in outcomes)
        quantities = [Quantity(statistics.reward_formula(log))]
        quantities += [Quantity(each.formula, each.kind == "never") for each in outcomes]
        may_end, sizes = bool(statistics.early_endings(log).any()), (eval_set.n_members, layers)
        self.twin = Twin(
            eval_set.task, eval_set.history, quantities, *sizes, eval_set.rng(), may_end=may_end
        )
        self.optimizer = Optimizer("adam", self.twin, 6e-3, decay_steps=n_updates)
        ended = np.zeros((log.n_transitions, 1), np.float32)
        ended[log.starts + log.lengths - 1, 0] = log.terminated
        self.logged = Steps(
            eval_set.rows[eval_set.positions],
            np.asarray(eval_set.features(eval_set.actions)),
            eval_set.newest(eval_set.rows[eval_set.positions + 1]),
            np.column_stack([log.rewards, *(log.extras[name] for name in self.columns)]),
            ended,
        )
        self.twin.prepare(Steps(*map(tf.constant, self.logged)), eval_set.weights)
        self._is_flag, self._step = (
            eval_set.newest(eval_set.is_flag[None])[0],
            cached(self._replayed_step),
        )

    @property
    def moves_mostly_flags(self) -> bool:
        """A residual adds to a number. For a category it gives only the change on average."""
        moved = self._is_flag[self.twin.is_moved.numpy() > 0]
        return bool(2 * moved.sum() > len(moved))

    def fit(self) -> None:
        twin, eval_set = self.twin, self.eval_set
        eval_set.fit(self)
        sample = eval_set.rng().permutation(len(eval_set.actions))[:_ROWS_MEASURED]
        steps = Steps(*(twin.for_members(column[sample]) for column in self.logged))
        moved = twin.move(steps.stack, steps.action, 0.0, steps.following)
        self.noise_share = _noise_share(moved, twin.dynamics.error())
        clones, error = twin.clones(steps.stack[0]), twin.behavior.error()
        # What the logging policy really varied, which a poor clone would overstate.
        self.dither = error.numpy() * np.sqrt(_noise_share(clones, error))

    def phases(self) -> list[Phase]:
        request = TransitionRequest(_BATCH_SIZE, extras=(WEIGHTS, *self.columns))
        return [Phase("fitting the twin", self.n_updates, request, self.update)]

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        steps = self.twin.steps_of(batch, self.columns)
        metrics = minimize(self.optimizer, lambda: self.twin.loss(steps, batch.extras[WEIGHTS]))
        self.twin.project()
        return metrics

    def replay(self, candidate: Candidate, stretches: Stretches) -> Trace:
        """Every stretch is replayed in every member, and every candidate meets the same luck."""
        candidate.load()
        eval_set, state, found, logged = self.eval_set, None, [], np.hstack(self.logged)
        stack = np.tile(self.logged.stack[stretches.rows[0]], (eval_set.n_members, 1))
        width, n_actions, size, n_values, _ = (column.shape[1] for column in self.logged)
        edges = np.cumsum(Trace(size, n_values, 1, 1, n_actions, n_actions, n_values))
        alive = np.ones(len(stack))
        for step, rows in enumerate(stretches.rows):
            seen = np.where(eval_set.is_flag, stack.round().clip(0, 1), stack)
            actions, state = candidate.step(seen, None, step, state)
            inputs = stack, actions, logged[rows], stretches.is_logged[step], self.noise_share
            stack, traced = map(np.array, np.split(self._step(*inputs)[0].numpy(), [width], axis=1))
            found.append(traced)
            state = candidate.rewarded(state, traced[:, edges[0]].copy())
            alive *= 1 - traced[:, edges[1]]
            if not alive.max() > _NEGLIGIBLE:
                break
        table = np.reshape(found, (len(found), eval_set.n_members, -1, edges[-1]))
        return Trace(*np.split(table, edges[:-1], axis=-1))

    def _replayed_step(
        self,
        stack: tf.Tensor,
        action: tf.Tensor,
        logged: tf.Tensor,
        is_logged: tf.Tensor,
        noise_share: tf.Tensor,
    ) -> tf.Tensor:
        """The next stack and a step of a `Trace`, in one array, as each output has its cost."""
        twin, widths = self.twin, [column.shape[1] for column in self.logged]
        steps = Steps(*tf.split(twin.for_members(logged), widths, axis=-1))
        residuals, action = twin.explain(steps), self.eval_set.features(action)
        shift = action - twin.clone(stack)
        stack, action, shift = (
            tf.reshape(x, (*steps.stack.shape[:2], -1)) for x in (stack, action, shift)
        )
        # A residual that is only the model's error belongs to the logged state. Far from there it
        # would be noise that the plant does not have, and would topple every robot.
        gap = twin.bounds.logged.standardized(twin.stacks.frame(stack))
        gap -= twin.bounds.logged.standardized(twin.stacks.frame(steps.stack))
        nearness = tf.exp(-4 * tf.reduce_sum(tf.square(gap), axis=-1, keepdims=True))
        noise = residuals.noise * (noise_share + (1 - noise_share) * nearness)
        following = twin.move(stack, action, noise, residuals.following)
        chance = twin.ending(stack, action, following)
        if twin.endings is not None:
            paired = paired_ending(chance, residuals.ending, steps.ended)
            chance = tf.where(is_logged[:, None], paired, chance)
        outside = tf.where(self._is_flag, 0.0, twin.bounds.beyond(following))
        trace = Trace(
            following,
            twin.quantities(stack, action, following) + residuals.values,
            chance,
            tf.reduce_max(outside, axis=-1, keepdims=True),
            action,
            shift,
            twin.quantities(steps.stack, action, residuals.following) + residuals.values,
        )
        parts = [twin.stacks.advanced(stack, action, following), *trace]
        return tf.reshape(tf.concat(parts, axis=-1), (-1, sum(part.shape[-1] for part in parts)))


def _noise_share(predictions: Any, error: Any) -> np.ndarray:
    """For each column, 1 if its errors are noise, and 0 if the members differ by as much."""
    ratio = np.var(predictions, axis=0, ddof=1).mean(axis=0) / (np.square(error) + 1e-30)
    return np.interp(ratio, [_NOISY, _NOISELESS], [1, 0]).astype(np.float32)
