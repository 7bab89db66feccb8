"""Fitted Q evaluation (arXiv 1903.08738, 2007.09055), as an agent on the usual trainer."""

import dataclasses
import itertools
from collections.abc import Sequence

import keras
import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.batches import DerivedColumn, TransitionRequest, Transitions
from tf_offrl.core.optimize import blend, minimize
from tf_offrl.core.optimizers import Optimizer
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.evaluation.off_policy.settings import FQE
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops.backups import pick

ACTIONS_COLUMN = "candidates' actions"


class StackedCritics(Network):
    """A critic for each candidate and member. Member k starts alike for every candidate."""

    def __init__(
        self, n_candidates: int, n_members: int, sizes: Sequence[int], rng: np.random.Generator
    ) -> None:
        super().__init__()
        kernels: list[keras.Variable] = []
        biases = []
        for n_in, n_out in itertools.pairwise(sizes):
            limit = (0.173 if len(kernels) == len(sizes) - 2 else 1) / np.sqrt(n_in)
            drawn = rng.uniform(-limit, limit, (n_members, n_in, n_out))
            kernels.append(self.weight("kernel", np.tile(drawn, (n_candidates, 1, 1, 1))))
            biases.append(self.weight("bias", np.zeros((n_candidates, n_members, 1, n_out))))
        self.kernels, self.biases = kernels, biases

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        """From [candidates, rows, size] to [candidates, members, rows]."""
        hidden = tf.tile(inputs[:, None], [1, self.kernels[0].shape[1], 1, 1])
        for kernel, bias in zip(self.kernels[:-1], self.biases[:-1], strict=True):
            hidden = tf.nn.relu(tf.matmul(hidden, kernel) + bias)
        return (tf.matmul(hidden, self.kernels[-1]) + self.biases[-1])[..., 0]


@dataclasses.dataclass(frozen=True)
class Problem:
    """With `values_log`, one more candidate follows the others: it takes the logged actions."""

    task: Task
    n_candidates: int
    n_draws: int
    values_log: bool
    episode_weights: np.ndarray  # [members, episodes], shared so that differences are paired.
    reward_range: tuple[float, float]


class FQEAgent(Agent):
    def __init__(self, settings: FQE, problem: Problem, rng: np.random.Generator) -> None:
        self.settings, self.problem = settings, problem
        self.reward_size = max(map(abs, problem.reward_range)) or 1.0
        self.low, self.high = (reward / (1 - settings.discount) for reward in problem.reward_range)
        self.n_stacked = problem.n_candidates + problem.values_log
        sizes = [
            problem.task.observations.size + problem.task.actions.size,
            *settings.critic_layers,
            1,
        ]
        self.critics, self.target_critics = with_target(
            lambda: StackedCritics(self.n_stacked, settings.n_members, sizes, rng)
        )
        # Errors are multiplied by 1 / (1 - discount), so the steps' own noise must die down.
        rate, n_steps = settings.critic_learning_rate, settings.train_steps
        self.critic_optimizer = Optimizer(
            "adam", self.critics, rate, decay_steps=n_steps, decay_floor=0.03
        )

    def phases(self) -> list[Phase]:
        problem, settings = self.problem, self.settings
        shape = (problem.n_candidates, problem.n_draws, problem.task.actions.size)
        request = TransitionRequest(
            settings.batch_size,
            settings.discount,
            next_action=problem.values_log,
            episode_index=True,
            derived=DerivedColumn(ACTIONS_COLUMN, shape),
        )
        return [Phase("fitting", settings.train_steps, request, self.update)]

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, key))
        blend(self.target_critics, self.critics, self.settings.update_rate)
        return metrics

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        problem, n_rows = self.problem, batch.reward.shape[0]
        weights = tf.transpose(
            tf.gather(problem.episode_weights.T.astype("f4"), batch.episode_index)
        )
        weights = tf.tile(weights[None], [self.n_stacked, 1, 1])
        # One of the stored draws at a time has the mean of them all, at a quarter of the cost.
        draws = tf.transpose(batch.next_derived, (0, 2, 1, 3))
        following = tf.transpose(pick(draws, key.integers([n_rows], problem.n_draws)), (1, 0, 2))
        if problem.values_log:
            following = tf.concat([following, self.encode(batch.next_action)[None]], axis=0)
            weights = tf.concat([weights[:-1], weights[-1:] * batch.next_action_weight], axis=0)
        target = batch.reward + batch.bootstrap * self.q(
            self.target_critics, batch.next_observation, following
        )
        logged = tf.tile(self.encode(batch.action)[None], [self.n_stacked, 1, 1])
        errors = self.q(self.critics, batch.observation, logged) - tf.clip_by_value(
            target, self.low, self.high
        )
        weighted = tf.reduce_sum(weights * tf.square(errors / self.reward_size), axis=-1)
        loss = tf.reduce_sum(tf.math.divide_no_nan(weighted, tf.reduce_sum(weights, axis=-1)))
        outside = tf.cast(self.is_outside(target) & (batch.bootstrap > 0), tf.float32)
        return loss, {"critic_loss": loss, "outside": tf.reduce_mean(outside, axis=(1, 2))}

    def q(self, critics: StackedCritics, observation: tf.Tensor, actions: tf.Tensor) -> tf.Tensor:
        """`actions` is [candidates, rows, size]."""
        inputs = tf.concat([tf.tile(observation[None], [self.n_stacked, 1, 1]), actions], axis=-1)
        return critics(inputs) * (self.reward_size / (1 - self.settings.discount))

    def is_outside(self, values: tf.Tensor) -> tf.Tensor:
        slack = 0.01 * max(self.high - self.low, self.reward_size)
        return (values < self.low - slack) | (values > self.high + slack)

    def encode(self, action: tf.Tensor) -> tf.Tensor:
        layout = self.problem.task.actions
        return tf.one_hot(action, layout.size) if layout.discrete else action
