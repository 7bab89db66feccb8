"""An ensemble that predicts the next observation, the reward and whether the episode ends."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import units
from tf_offrl.core.agent import Metrics
from tf_offrl.core.batches import Transitions
from tf_offrl.core.history import History
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.layers import Network
from tf_offrl.ops import dynamics

_ENDING_LAYERS = (64, 64)
_BOUNDS_WEIGHT = 0.01
_KERNEL_DECAY = 5e-5
_USUAL_SPREAD = 0.135  # Keeps the weighted misfit in proportion to the penalties.


class StackedMLP(Network):
    """Several MLPs with swish, run as one product a layer on [members, batch, size]."""

    def __init__(
        self,
        n_members: int,
        sizes: Sequence[int],
        rng: np.random.Generator,
        *,
        from_zero: bool = False,
    ) -> None:
        """With `from_zero`, its outputs start at 0."""
        super().__init__()
        self.kernels, self.biases = [], []
        for depth, (n_in, n_out) in enumerate(itertools.pairwise(sizes), 2):
            draws = rng.normal(size=(n_members, n_in, n_out)).clip(-2, 2)
            gain = 0 if from_zero and depth == len(sizes) else 1
            self.kernels.append(self.weight("kernel", gain * draws / np.sqrt(n_in)))
            self.biases.append(self.weight("bias", np.zeros((n_members, 1, n_out))))

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return run_stacked(self.kernels, self.biases, inputs)


def run_stacked(kernels: Sequence[Any], biases: Sequence[Any], inputs: tf.Tensor) -> tf.Tensor:
    ones = tf.ones_like(inputs[..., :1])  # See `add_bias`.
    for depth, (kernel, bias) in enumerate(zip(kernels, biases, strict=True)):
        inputs = inputs * tf.sigmoid(inputs) if depth else inputs
        inputs = tf.matmul(inputs, kernel) + tf.matmul(ones, bias)
    return inputs


class Extent(Network):
    """The mean, spread and range of each coordinate in the data."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean, self.std, self.low, self.high = (
            self.weight(name, np.full(size, start), trainable=False)
            for name, start in (("mean", 0), ("std", 1), ("low", -1), ("high", 1))
        )

    def measure(self, blocks: Iterator[np.ndarray]) -> None:
        """Skips entries that are NaN."""
        n, total, squares, low, high = np.zeros((5, self.mean.shape[0]))
        low, high = low + np.inf, high - np.inf
        for block in blocks:
            n += np.isfinite(block).sum(axis=0)
            total += np.nansum(block, axis=0, dtype=float)
            squares += np.nansum(np.square(block, dtype=float), axis=0)
            low, high = np.fmin(low, np.fmin.reduce(block)), np.fmax(high, np.fmax.reduce(block))
        mean = total / np.maximum(n, 1)
        variance = np.maximum(squares / np.maximum(n, 1) - mean**2, 0)
        self.mean.assign(mean)
        self.std.assign(np.where(low < high, np.sqrt(variance), 0))
        self.low.assign(np.where(n > 0, low, 0))
        self.high.assign(np.where(n > 0, high, 0))

    def standardized(self, values: tf.Tensor) -> tf.Tensor:
        return tf.math.divide_no_nan(values - self.mean, self.std)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """Each member's Gaussian over [s' - s, r], [members, batch, size + 1], in the agent's units."""

    mean: tf.Tensor
    std: tf.Tensor


@dataclasses.dataclass(frozen=True)
class Step:
    """One imagined step a row, within the range of the data."""

    next_observation: tf.Tensor
    reward: tf.Tensor
    ending: tf.Tensor  # The probability that the episode terminates.
    clipped: tf.Tensor  # bool: whether the mean prediction lay well outside the data's range.
    prediction: Prediction


class Dynamics(Network):
    """Gaussian members as in MOPO (arXiv 2005.13239), each with a classifier of endings.

    `task` describes what the agent sees, which must be a vector. With a `history` that is a stack:
    only its newest observation is predicted, and the rest is shifted along. Call `scan_data` first.
    """

    def __init__(
        self,
        task: Task,
        rng: np.random.Generator,
        n_members: int,
        hidden: Sequence[int],
        history: History,
    ) -> None:
        super().__init__()
        self._actions, self._history, self.n_members = task.actions, history, n_members
        n_past = self._history.n_actions * task.actions.size
        self.size = size = (task.observations.size - n_past) // self._history.frames
        n_in = task.observations.size + task.actions.size
        self.members = StackedMLP(n_members, [n_in, *hidden, 2 * (size + 1)], rng)
        self.enders = StackedMLP(n_members, [n_in + size, *_ENDING_LAYERS, 1], rng)
        self.low = self.weight("low", np.full(size + 1, -10.0))
        self.high = self.weight("high", np.full(size + 1, 0.5))
        self.inputs, self.changes, self.outcomes = Extent(n_in), Extent(size + 1), Extent(size + 1)
        self.ending_share = self.weight("ending_share", 0.0, trainable=False)
        # A classifier that saw stand-ins for the last observation would learn to spot them.
        self.sees_outcome = self.weight("sees_outcome", 1.0, trainable=False)

    def scan_data(self, batches: Callable[[], Iterator[Transitions]]) -> None:
        """Takes its scales and ranges from the data, as `Agent.scan_data` is given it."""
        counts = np.zeros(3)

        def columns(batch: Transitions, before: Any) -> np.ndarray:
            following = self.newest(batch.next_observation) - before
            following = np.where(self._is_filler(batch)[:, None], np.nan, following)
            return np.column_stack([following, batch.reward])

        def inputs(batch: Transitions) -> np.ndarray:
            ends, fillers = batch.bootstrap.numpy() == 0, self._is_filler(batch).numpy()
            counts[:] += len(ends), ends.sum(), fillers.sum()
            return self._joined(batch.observation, batch.action).numpy()

        self.inputs.measure(map(inputs, batches()))
        self.changes.measure(columns(b, self.newest(b.observation)) for b in batches())
        self.outcomes.measure(columns(batch, 0) for batch in batches())
        self.ending_share.assign(counts[1] / counts[0])
        self.sees_outcome.assign(float(counts[2] == 0))

    def call(self, observation: tf.Tensor, action: tf.Tensor) -> Prediction:
        mean, log_variance = self._standard_gaussians(self._standard_inputs(observation, action))
        scale = tf.convert_to_tensor(self.changes.std)
        return Prediction(self.changes.mean + scale * mean, scale * tf.exp(log_variance / 2))

    def loss(self, batch: Transitions, weight: Any = 1.0) -> tuple[tf.Tensor, Metrics]:
        """The members' summed Gaussian misfit and cross-entropy, on one-step transitions.

        `weight` scales each row's loss, and broadcasts to [members, batch]. Among the metrics,
        `errors` is [members, batch, size + 1]: the squared errors, of which predicting the data's
        mean scores 1. `endings` is [members, batch]. Take both out before logging the rest.
        """
        inputs = self._standard_inputs(batch.observation, batch.action)
        mean, log_variance = self._standard_gaussians(inputs)
        following = self.newest(batch.next_observation)
        change = tf.concat([following - self.newest(batch.observation), batch.reward[:, None]], -1)
        is_reward = tf.range(self.size + 1) == self.size
        known = tf.cast(is_reward | ~self._is_filler(batch)[:, None], tf.float32)
        error = known * (mean - self.changes.standardized(change))
        misfit = known * dynamics.spread_weighted_misfit(error, log_variance) / _USUAL_SPREAD
        misfit = tf.reduce_mean(misfit, axis=-1)
        logits = self._ending_logits(inputs, following)
        ended = tf.cast(batch.bootstrap == 0, tf.float32)
        surprise = tf.nn.softplus(logits) - ended * logits
        losses = {
            name: tf.reduce_mean(weight * rows)
            for name, rows in (("dynamics_loss", misfit), ("ending_loss", surprise))
        }
        penalties = _BOUNDS_WEIGHT * tf.reduce_sum(self.high - self.low)
        penalties += _KERNEL_DECAY / 2 * self.members.kernel_norm()
        rows = {"errors": tf.square(error), "endings": self._probability(logits)}
        return self.n_members * sum(losses.values()) + penalties, losses | rows

    def step(
        self, observation: tf.Tensor, action: tf.Tensor, member: tf.Tensor, key: Key | None
    ) -> Step:
        """Each row follows its `member`, an int32 [batch]. Without a key, it takes the mean."""
        prediction, chosen = self(observation, action), tf.one_hot(member, self.n_members, axis=0)
        mean, std = (
            tf.reduce_sum(chosen[..., None] * each, axis=0)
            for each in (prediction.mean, prediction.std)
        )
        drawn = mean if key is None else mean + std * key.normal(shape_of(mean))
        following, reward = self.outcome(observation, action, drawn)
        logits = self._ending_logits(
            self._standard_inputs(observation, action), self.newest(following)
        )
        expected = mean + tf.pad(self.newest(observation), [[0, 0], [0, 1]])
        low, high = (tf.convert_to_tensor(v) for v in (self.outcomes.low, self.outcomes.high))
        excess = tf.maximum(low - expected, expected - high)
        return Step(
            following,
            reward,
            tf.reduce_sum(chosen * self._probability(logits), axis=0),
            tf.reduce_any(excess > 0.05 * (high - low) + 1e-5 * tf.abs(high), axis=-1),
            prediction,
        )

    def outcome(
        self, observation: tf.Tensor, action: tf.Tensor, change: tf.Tensor
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """What the agent sees next, and the reward, from one draw of [s' - s, r] a row."""
        moved = change + tf.pad(self.newest(observation), [[0, 0], [0, 1]])
        moved = tf.minimum(tf.maximum(moved, self.outcomes.low), self.outcomes.high)
        stacked = self._history.frames * self.size
        parts = [observation[:, self.size : stacked], moved[:, :-1]]
        if self._history.actions:
            parts += [observation[:, stacked + self._actions.size :]]
            parts += [units.action_features(self._actions, action)]
        return tf.concat(parts, axis=-1), moved[:, -1]

    def newest(self, seen: tf.Tensor) -> tf.Tensor:
        """The latest observation of a stack."""
        return seen[:, (self._history.frames - 1) * self.size : self._history.frames * self.size]

    def _is_filler(self, batch: Transitions) -> tf.Tensor:
        """Where a log lacks an episode's last observation, the one before it stands in."""
        same = self.newest(batch.next_observation) == self.newest(batch.observation)
        return (batch.bootstrap == 0) & tf.reduce_all(same, axis=-1)

    def _joined(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.concat([observation, units.action_features(self._actions, action)], axis=-1)

    def _standard_inputs(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self.inputs.standardized(self._joined(observation, action))

    def _for_each_member(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.tile(rows[None], [self.n_members, 1, 1])

    def _standard_gaussians(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, raw = tf.split(self.members(self._for_each_member(inputs)), 2, axis=-1)
        return mean, dynamics.bounded_log_variance(raw, self.low, self.high)

    def _ending_logits(self, inputs: tf.Tensor, following: tf.Tensor) -> tf.Tensor:
        """The network gives the odds against the data's share, which saves it learning that."""
        outcome = self.outcomes.standardized(tf.pad(following, [[0, 0], [0, 1]]))[:, :-1]
        seen = tf.concat([inputs, self.sees_outcome * outcome], axis=-1)
        share = tf.clip_by_value(self.ending_share, 1e-7, 1 - 1e-7)
        return self.enders(self._for_each_member(seen))[..., 0] + tf.math.log(share / (1 - share))

    def _probability(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.where(self.ending_share > 0, tf.sigmoid(logits), 0.0)
