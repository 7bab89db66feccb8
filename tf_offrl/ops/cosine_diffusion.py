"""Diffuser's discrete cosine schedule, and its sampler (arXiv 2205.09991)."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.random import Key, shape_of


@dataclasses.dataclass(frozen=True)
class Schedule:
    """Tables in float64, indexed by the step k, where 0 is the least noisy."""

    beta: np.ndarray
    signal_share: np.ndarray
    variance: np.ndarray
    clean_weight: np.ndarray
    noisy_weight: np.ndarray
    following: np.ndarray  # The step that the sampler visits after k, or -1 after the last.

    @classmethod
    def cosine(cls, n_steps: int, n_visited: int | None = None) -> "Schedule":
        """Visiting fewer steps, evenly spread, is DDIM with eta 1 (arXiv 2010.02502)."""
        curve = np.cos(0.5 * np.pi * (np.arange(n_steps + 1) / n_steps + 0.008) / 1.008) ** 2
        share = np.cumprod(1 - np.minimum(1 - curve[1:] / curve[:-1], 0.999))
        visited = np.linspace(0, n_steps - 1, n_visited or n_steps).round().astype(int)
        following = np.append(-1, visited)[np.searchsorted(visited, np.arange(n_steps))]
        before = np.append(1.0, share)[following + 1]
        beta = 1 - share / before
        return cls(
            beta,
            share,
            beta * (1 - before) / (1 - share),
            beta * np.sqrt(before) / (1 - share),
            np.sqrt(1 - beta) * (1 - before) / (1 - share),
            following,
        )

    def scales(self, k: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Of the signal and of the noise, shaped to multiply plans."""
        signal, noise = np.sqrt(self.signal_share), np.sqrt(1 - self.signal_share)
        return _at(signal, k)[..., None, None], _at(noise, k)[..., None, None]

    def sample(
        self,
        start: tf.Tensor,
        key: Key,
        predict_clean: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
        condition: Callable[[tf.Tensor], tf.Tensor],
        guide: Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor] | None = None,
        noise_share: float = 1.0,
    ) -> tuple[tf.Tensor, tf.Tensor]:
        """The finished plans, and the input of the last step. `guide(x, k, variance)` shifts x."""

        def turn(k: tf.Tensor, x: tf.Tensor, _: tf.Tensor) -> Any:
            if guide is not None:  # Before denoising, as the authors' code has it.
                x = guide(x, k, _at(self.variance, k))
            mean = _at(self.clean_weight, k) * predict_clean(x, k) + _at(self.noisy_weight, k) * x
            spread = _at(noise_share * np.sqrt(self.variance), k)
            noise = spread * key.fold(k, len(self.beta)).normal(shape_of(x))
            return (
                tf.gather(tf.constant(self.following, tf.int32), k),
                tf.ensure_shape(condition(mean + noise), start.shape),
                tf.ensure_shape(x, start.shape),
            )

        start = condition(noise_share * start)
        _, plans, last_input = tf.while_loop(
            lambda k, *_: k >= 0, turn, (tf.constant(len(self.beta) - 1), start, start)
        )
        return plans, last_input


def _at(table: np.ndarray, k: tf.Tensor) -> tf.Tensor:
    return tf.gather(tf.constant(table, tf.float32), k)


def loss_weights(
    horizon: int, n_actions: int, conditioned: np.ndarray, action_weight: float, discount: float
) -> np.ndarray:
    """[horizon, size] weights. `conditioned` marks the entries that are given, which weigh 0."""
    rows = discount ** np.arange(horizon)
    weights = np.broadcast_to((rows / rows.mean())[:, None], conditioned.shape).copy()
    weights[0, :n_actions] = action_weight
    return np.where(conditioned, 0, weights).astype(np.float32)
