"""The logging policy, fitted by maximum likelihood: a control, and a source of propensities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.devices import cached
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.evaluation.off_policy.candidates import Candidate
from tf_offrl.evaluation.off_policy.eval_set import FOLD, EvalSet
from tf_offrl.networks.dynamics import StackedMLP
from tf_offrl.ops import choices
from tf_offrl.ops.dynamics import bounded_log_variance, gaussian_misfit, spread_weighted_misfit

LEAST_PROPENSITY = 1e-3
_BATCH_SIZE, _MOST_PASSES = 256, 30
_TEMPERATURES = np.geomspace(0.5, 8, 9)


class Clone(Agent, Candidate):
    """Two networks, each fitted to half of the log's blocks, so that each can predict the other."""

    label = "the logging policy's clone"

    def __init__(self, eval_set: EvalSet, layers: Sequence[int], most_updates: int) -> None:
        self.eval_set, self.discrete = eval_set, eval_set.task.actions.discrete
        n_passes = _MOST_PASSES * eval_set.log.n_transitions // _BATCH_SIZE
        self.n_updates = min(most_updates, max(n_passes, 300))
        n_out = eval_set.task.actions.size * (1 if self.discrete else 2)
        self.folds = StackedMLP(2, [len(eval_set.mean), *layers, n_out], eval_set.rng())
        self.optimizer = Optimizer("adam", self.folds, 3e-3, decay_steps=self.n_updates)
        self._outputs, self._sample = cached(self.outputs), cached(self.sample)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(_BATCH_SIZE, extras=(FOLD,))
        return [Phase("cloning the logging policy", self.n_updates, request, self.update)]

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.optimizer, lambda: self.loss(batch))

    def loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean log b(a|s), each network on its own fold."""
        first, second = tf.unstack(self.outputs(batch.observation))
        outputs = tf.where(batch.extras[FOLD][:, None] > 0, second, first)
        if self.discrete:
            loss = choices.cloning_loss(outputs, batch.action, batch.action_mask)
        else:
            mean, log_variance = _gaussian(outputs)
            loss = tf.reduce_mean(spread_weighted_misfit(mean - batch.action, log_variance))
        return loss, {"cloning_loss": loss}

    def outputs(self, rows: tf.Tensor) -> tf.Tensor:
        return self.folds(tf.tile(self.eval_set.standardized(rows)[None], [2, 1, 1]))

    def sample(self, rows: tf.Tensor, counter: tf.Tensor) -> tf.Tensor:
        outputs, key = (
            tf.reduce_mean(self.outputs(rows), 0),
            Key.at(self.eval_set.seed, counter, "clone"),
        )
        if self.discrete:
            return key.categorical(outputs)
        mean, log_variance = _gaussian(outputs)
        return tf.clip_by_value(mean + tf.exp(log_variance / 2) * key.normal(shape_of(mean)), -1, 1)

    def step(
        self, rows: np.ndarray, masks: np.ndarray | None, counter: int, state: Any = None
    ) -> tuple[np.ndarray, Any]:
        return self._sample(rows, np.array(counter))[0].numpy(), None

    def log_probabilities(self, steps: np.ndarray) -> np.ndarray:
        """[steps, choices], from the other fold, at the temperature that predicts it best."""
        logits, masks = (
            self._from_the_other_fold(steps),
            self.eval_set.masks_at(self.eval_set.positions[steps]),
        )
        logits = logits if masks is None else np.where(masks, logits, -np.inf)
        sample = self.eval_set.rng().permutation(len(steps))[:5000]
        taken = np.arange(len(sample)), self.eval_set.actions[steps[sample]]
        temperature = max(
            _TEMPERATURES, key=lambda t: special.log_softmax(logits[sample] / t, 1)[taken].mean()
        )
        return special.log_softmax(logits / temperature, axis=1)

    def log_propensities(self) -> np.ndarray:
        """Of every logged action. For continuous ones it is a density, in the agent's units."""
        steps, actions = np.arange(len(self.eval_set.actions)), self.eval_set.actions
        if self.discrete:
            return self.log_probabilities(steps)[steps, actions]
        mean, log_variance = _gaussian(self._from_the_other_fold(steps))
        misfit = gaussian_misfit(mean - actions, log_variance).numpy()
        return -0.5 * (misfit + np.log(2 * np.pi)).sum(axis=1)

    def _from_the_other_fold(self, steps: np.ndarray) -> np.ndarray:
        both = self._in_chunks(
            self.eval_set.positions[steps],
            lambda rows, *_: self._outputs(rows)[0].numpy().swapaxes(0, 1),
        )
        return both[np.arange(len(steps)), 1 - self.eval_set.block[steps] % 2]


def _gaussian(outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    mean, raw = tf.split(outputs, 2, axis=-1)
    return mean, bounded_log_variance(raw, -12.0, 2.0)
