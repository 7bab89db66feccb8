"""Valuing policies by playing them in an ensemble of learned dynamics."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.devices import cached
from tf_offrl.core.random import Key
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.view import WEIGHTS, View
from tf_offrl.networks.dynamics import Dynamics

_BATCH_SIZE = 256
_NEGLIGIBLE = 1e-3  # The chance of being alive below which rollouts stop.


@dataclasses.dataclass(frozen=True)
class Rollouts:
    values: np.ndarray  # One for each member.
    beyond: float  # The share of live steps that left the data's range.


class WorldModel(Agent):
    """One ensemble for all candidates, fitted only to the judged data."""

    def __init__(
        self, view: View, objective: Objective, layers: Sequence[int], n_updates: int, n: int
    ) -> None:
        """`n` is the number of rollouts in each member."""
        self.view, self.objective, self.n_updates = view, objective, n_updates
        self.dynamics = Dynamics(view.task, view.rng(), view.n_members, layers, view.history)
        self.optimizer = Optimizer(
            "adam", self.dynamics, 4e-3, decay_steps=n_updates, decay_floor=0.01
        )
        steps, rng = view.steps_to_start_from(objective.from_all_states), view.rng()
        chances = view.start_weights(steps)
        starts = np.concatenate([rng.choice(steps, n, p=each / each.sum()) for each in chances])
        self._starts = view.rows[view.positions[starts]]
        self._members = np.repeat(np.arange(view.n_members, dtype=np.int32), n)
        self._noisy, self._calm = (
            cached(functools.partial(self._imagined_step, is_noisy=each)) for each in (True, False)
        )
        self._step = self._noisy

    def scan_data(self, batches: Any) -> None:
        self.dynamics.scan_data(batches)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(_BATCH_SIZE, extras=(WEIGHTS,))
        return [Phase("fitting dynamics", self.n_updates, request, self.update)]

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        weights = tf.transpose(batch.extras[WEIGHTS])
        metrics = minimize(self.optimizer, lambda: self.dynamics.loss(batch, weights))
        del metrics["endings"]
        unseen = tf.cast(weights == 0, tf.float32)[..., None]
        errors = tf.reduce_sum(unseen * metrics.pop("errors"), axis=(0, 1))
        return metrics | {"unexplained": tf.math.divide_no_nan(errors, tf.reduce_sum(unseen))}

    def calibrate(self, clone: Candidate) -> Rollouts:
        """Plays the clone, and drops the predicted noise if it then comes nearer to the log.

        In a deterministic system that noise is only the model's error, and it topples every robot.
        """
        noisy, earned = self.play(clone), self.objective.logged(self.view.log, self.view.weights)
        if earned is None or abs((noisy.values - earned).mean()) <= (noisy.values - earned).std():
            return noisy
        self._step = self._calm
        calm = self.play(clone)
        if abs((calm.values - earned).mean()) < abs((noisy.values - earned).mean()):
            return calm
        self._step = self._noisy
        return noisy

    def play(self, candidate: Candidate) -> Rollouts:
        """Every candidate meets the same starts and noise, and a rollout keeps to one member."""
        candidate.load()
        rows, state, steps = self._starts, None, []
        alive = np.ones(len(rows))
        for step in range(self.objective.horizon):
            actions, state = candidate.step(rows, None, step, state)
            joined = self._step(rows, actions, np.array(step))[0].numpy()
            rows = np.ascontiguousarray(joined[:, :-3])
            state = candidate.rewarded(state, joined[:, -3].copy())
            steps.append(joined[:, -3:].T)
            alive *= 1 - joined[:, -2]
            if not alive.max() > _NEGLIGIBLE:
                break
        rewards, endings, beyond = np.stack(steps, axis=1).astype(float)
        if self.objective.kind == "per_step":
            values = rewards.mean(axis=0)
        else:
            values = expected_returns(rewards, endings, self.objective.discount)
        n_beyond, n_steps = (
            expected_returns(x, endings, 1).sum() for x in (beyond, 1 + 0 * beyond)
        )
        return Rollouts(values.reshape(self.view.n_members, -1).mean(axis=1), n_beyond / n_steps)

    def _imagined_step(
        self, rows: tf.Tensor, actions: tf.Tensor, step: tf.Tensor, *, is_noisy: bool
    ) -> tf.Tensor:
        """One array, since each output costs as much as a small network."""
        key = Key.at(self.view.seed, step, "dynamics") if is_noisy else None
        found = self.dynamics.step(rows, actions, self._members, key)
        following = found.next_observation
        following = tf.where(self.view.is_flag, tf.round(following), following)
        rest = tf.stack([found.reward, found.ending, tf.cast(found.clipped, tf.float32)], axis=1)
        return tf.concat([following, rest], axis=1)


def expected_returns(rewards: np.ndarray, endings: np.ndarray, discount: float) -> np.ndarray:
    """sum_t discount^t alive_t r_t, for [steps, rollouts]. It has less noise than drawing ends."""
    kept = np.cumprod(discount * (1 - endings[:-1]), axis=0)
    return rewards[0] + (kept * rewards[1:]).sum(axis=0)
