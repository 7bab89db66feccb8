"""Fitted Q evaluation (arXiv 1903.08738, 2007.09055), as an agent on the usual trainer."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.memory import require_memory
from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.devices import cached
from tf_offrl.core.layouts import ObservationLayout, Part
from tf_offrl.core.random import Key
from tf_offrl.core.updates.optimize import blend, minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.data import arrays
from tf_offrl.data.dataset import Dataset
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.eval_set import WEIGHTS, EvalSet
from tf_offrl.evaluation.off_policy.intervals import Estimate, Interval
from tf_offrl.evaluation.off_policy.objective import Objective
from tf_offrl.evaluation.off_policy.settings import FQE, Judging
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import pick

_FOLLOWING = "following_actions"
_DRAWS_A_ROW, _DRAWS_A_START, _MOST_STARTS, _CHUNK_ROWS = 4, 16, 4096, 512


class SharedCritics(Network):
    """For each member, one body with layer norm and a head for each policy.

    All policies are fitted at the same logged actions, so that pass is made once. Their errors are
    then alike too, and cancel in a gain.
    """

    def __init__(
        self, n_members: int, n_heads: int, sizes: Sequence[int], rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.kernels, self.biases = [], []
        for n_in, n_out in itertools.pairwise(sizes):
            kernel, bias = (rng.uniform(-1, 1, (n_members, n, n_out)) for n in (n_in, 1))
            self.kernels.append(self.weight("kernel", kernel / np.sqrt(n_in)))
            self.biases.append(self.weight("bias", bias / np.sqrt(n_in)))
        self.heads = self.weight("heads", np.zeros((n_members, n_heads, sizes[-1])))
        self.offsets = self.weight("offsets", np.zeros((n_members, n_heads, 1)))

    def call(self, states: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """[members, heads, rows], from actions of [heads, rows, size], or one set for all."""
        (n_sets, n_rows, size), n_members = actions.shape, self.heads.shape[0]
        of_states, of_actions = tf.split(self.kernels[0], [states.shape[1], size], axis=1)
        hidden = tf.reshape(actions, (1, -1, size)) @ of_actions
        hidden = tf.reshape(hidden, (n_members, n_sets, n_rows, -1))
        hidden += (states[None] @ of_states + self.biases[0])[:, None]
        hidden = _activated(tf.reshape(hidden, (n_members, n_sets * n_rows, -1)))
        for kernel, bias in zip(self.kernels[1:], self.biases[1:], strict=True):
            hidden = _activated(tf.matmul(hidden, kernel) + bias)
        if n_sets == 1:
            return tf.matmul(self.heads, hidden, transpose_b=True) + self.offsets
        hidden = tf.reshape(hidden, (n_members, n_sets, n_rows, -1))
        return tf.reduce_sum(hidden * self.heads[:, :, None], axis=-1) + self.offsets


def _activated(hidden: tf.Tensor) -> tf.Tensor:
    centred = hidden - tf.reduce_mean(hidden, axis=-1, keepdims=True)
    variance = tf.reduce_mean(tf.square(centred), axis=-1, keepdims=True)
    return tf.nn.relu(centred * tf.math.rsqrt(variance + 1e-5))


class FittedQ(Agent):
    """Values each candidate and, with the last head, the logged actions in the same way."""

    def __init__(
        self,
        eval_set: EvalSet,
        objective: Objective,
        candidates: Sequence[Candidate],
        settings: FQE,
        judging: Judging,
    ) -> None:
        self.eval_set, self.objective, self.candidates = eval_set, objective, candidates
        self.settings, self.n_heads = settings, len(candidates) + 1
        self.dataset = (
            _with_clock(eval_set.dataset, objective) if objective.clock else eval_set.dataset
        )
        rewards, discount = eval_set.log.rewards, objective.critic_discount
        ending = self.dataset.terminated.sum() / len(rewards)
        life = min(1 / max(1 - discount * (1 - ending), 1e-9), 2 * objective.horizon)
        longest = 1 / (1 - discount) if discount < 1 else objective.horizon
        # After a termination the rewards are 0, so the range must then hold 0.
        extremes = [rewards.min(), rewards.max(), *([0] if ending > 0 else [])]
        self.low, self.high = longest * float(min(extremes)), longest * float(max(extremes))
        # Starting from the log's own value, a fit that is cut short understates every gain.
        self.centre = float(rewards.mean()) * life
        spread = float(rewards.std() + abs(rewards.mean()) * ending * life)
        self.scale = (spread or abs(float(rewards[0])) / life or 1.0) * life ** (2 / 3)
        self._slack = (
            judging.tolerance * float(rewards.std()) * objective.counted_steps(eval_set.log)
        )
        reach = min(longest, 4 * life)
        n_passes = 10 * len(rewards) // settings.batch_size
        usual = (
            np.clip(n_passes, 300, 2000)
            if objective.is_one_step
            else np.clip(30 * reach, 2000, 8000)
        )
        self.n_updates = settings.train_steps or math.ceil(judging.effort * usual)
        n_inputs = self.dataset.observation_layout.size + eval_set.task.actions.size
        sizes, rng = [n_inputs, *settings.critic_layers], eval_set.rng()
        self.critics, self.target_critics = with_target(
            lambda: SharedCritics(eval_set.n_members, self.n_heads, sizes, rng)
        )
        # Errors add up along an episode, so the steps' own noise must die down.
        rate = settings.critic_learning_rate
        self.critic_optimizer = Optimizer(
            "adam", self.critics, rate, decay_steps=self.n_updates, decay_floor=0.02
        )
        self._values = cached(lambda rows, actions: self.q(self.target_critics, rows, actions))

    def fit(self) -> None:
        eval_set, extras = self.eval_set, dict(self.dataset.extras)
        if not self.objective.is_one_step:
            extras[_FOLLOWING] = self.draw_actions(eval_set.positions + 1, _DRAWS_A_ROW)
        metrics = eval_set.fit(
            self, dataclasses.replace(self.dataset, extras=extras)
        ).take_metrics()
        self.outside = dict(zip(self.candidates, np.ravel(metrics["outside"]), strict=False))
        starts = eval_set.steps_to_start_from(self.objective.from_all_states)
        starts = np.sort(eval_set.rng().permutation(starts)[:_MOST_STARTS])
        drawn = self.draw_actions(eval_set.positions[starts], _DRAWS_A_START)
        values = np.mean([self.values_at(starts, draw) for draw in drawn.swapaxes(0, 1)], axis=0)
        weights = eval_set.start_weights(starts)[:, None]
        means = ((values * weights).sum(axis=-1) / weights.sum(axis=-1)).T
        if self.objective.kind == "per_step":
            means *= 1 - self.objective.critic_discount
        self._members = dict(zip([*self.candidates, None], means, strict=True))

    def value(self, candidate: Candidate | None) -> Interval:
        """None stands for the logging policy."""
        return Interval.of_members(self._members[candidate], self.eval_set.n_blocks, 1, self._slack)

    def estimate(self, candidate: Candidate, baseline: Candidate | None, n: int) -> Estimate:
        gains = self._members[candidate] - self._members[baseline]
        return Estimate(
            self.value(candidate),
            Interval.of_members(gains, self.eval_set.n_blocks, n, self._slack),
        )

    def draw_actions(self, positions: np.ndarray, most_draws: int) -> np.ndarray:
        """[rows, draws, candidates, ...]. A random policy is asked once, not in every update."""
        are_random = []
        for candidate in self.candidates:
            candidate.load()
            are_random.append(candidate.is_random())
        n_draws, like = most_draws if any(are_random) else 1, self.eval_set.actions
        shape = (len(positions), n_draws, len(self.candidates), *like.shape[1:])
        require_memory(4 * float(np.prod(shape)), "The candidates' actions", "Lower FQE.n_train.")
        table = arrays.aligned_zeros(shape, like.dtype)
        with console.Progress("drawing actions", len(self.candidates), "candidates") as progress:
            for index, candidate in enumerate(self.candidates):
                candidate.load()
                draws = range(n_draws if are_random[index] else 1)
                drawn = np.stack([candidate.actions_at(positions, draw) for draw in draws], axis=1)
                table[:, :, index] = np.nan_to_num(drawn)
                progress.update(1)
        return table

    def values_at(self, steps: np.ndarray, actions: np.ndarray, ahead: int = 0) -> np.ndarray:
        """[members, heads, steps]: Q at each candidate's action, and then at the logged one.

        With `ahead` 1, it is Q at the observation that followed each step.
        """
        actions = np.concatenate([actions, self.eval_set.actions[steps, None]], axis=1)
        chunks = []
        for start in range(0, len(steps), _CHUNK_ROWS):
            chunk = np.minimum(np.arange(start, start + _CHUNK_ROWS), len(steps) - 1)
            rows = self.dataset.observations[self.eval_set.positions[steps[chunk]] + ahead]
            chunks.append(self._values(rows, actions[chunk].swapaxes(0, 1))[0].numpy())
        return np.concatenate(chunks, axis=-1)[..., : len(steps)]

    def phases(self) -> list[Phase]:
        request = TransitionRequest(
            self.settings.batch_size,
            self.objective.critic_discount,
            next_action=not self.objective.is_one_step,
            extras=(WEIGHTS,) if self.objective.is_one_step else (WEIGHTS, _FOLLOWING),
        )
        return [Phase("fitting critics", self.n_updates, request, self.update)]

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        target, weights = self.targets(batch, key)
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, target, weights))
        blend(self.target_critics, self.critics, self.settings.update_rate)
        slack = 0.1 * max(self.high - self.low, abs(self.high))
        outside = tf.cast((target < self.low - slack) | (target > self.high + slack), tf.float32)
        return metrics | {"outside": tf.reduce_mean(outside, axis=(0, 2))}

    def targets(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """y = r + bootstrap Qbar(s', b'), with b' from each policy, and each row's weight."""
        weights = tf.tile(tf.transpose(batch.extras[WEIGHTS])[:, None], [1, self.n_heads, 1])
        if self.objective.is_one_step:
            return batch.reward + tf.zeros_like(weights), weights
        drawn = batch.extras[_FOLLOWING]
        # One of the stored draws at a time has the mean of them all, at a quarter of the cost.
        chosen = pick(drawn, key.integers([drawn.shape[0]], drawn.shape[1]))
        following = tf.stack([*tf.unstack(chosen, axis=1), batch.next_action])
        value = self.q(self.target_critics, batch.next_observation, following)
        weights = tf.concat([weights[:, :-1], weights[:, -1:] * batch.next_action_weight], axis=1)
        return batch.reward + batch.bootstrap * value, weights

    def critic_loss(
        self, batch: Transitions, target: tf.Tensor, weights: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """mean w ((Q(s, a) - clip(y)) / scale)^2."""
        values = self.q(self.critics, batch.observation, batch.action[None])
        errors = (values - tf.clip_by_value(target, self.low, self.high)) / self.scale
        loss = tf.reduce_mean(weights * tf.square(errors))
        return loss * self.eval_set.n_members, {"critic_loss": loss}

    def q(self, critics: SharedCritics, rows: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        size = len(self.eval_set.mean)
        states = tf.concat([self.eval_set.standardized(rows[:, :size]), rows[:, size:]], axis=1)
        return self.centre + self.scale * critics(states, self.eval_set.features(actions))


def _with_clock(dataset: Dataset, objective: Objective) -> Dataset:
    """For a task that ends at a fixed step: the critic sees the time, and nothing follows."""
    horizon = objective.horizon
    steps = arrays.spans(np.zeros_like(dataset.lengths), dataset.lengths + 1)
    clock = 4 * steps / horizon - 2
    observations = np.column_stack([dataset.observations, clock]).astype(np.float32)
    # A format with no final observation keeps one step fewer of an episode that reached the end.
    reached = dataset.lengths >= min(horizon, max(dataset.lengths.max(), horizon - 1))
    return dataclasses.replace(
        dataset,
        observations=observations,
        observation_layout=ObservationLayout((Part((), observations.shape[1:]),)),
        terminated=dataset.terminated | reached,
    )
