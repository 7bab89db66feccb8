"""QGPO's continuous-time noise schedule, and its sampler, DPM-Solver++ (arXiv 2211.01095)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

EARLIEST_TIME = 1e-3


def schedule(time: Any, math: Any = tf.math) -> tuple[Any, Any]:
    """The scales of the signal and of the noise. Pass `np` as `math` to work in float64."""
    log_signal = -0.25 * (20 - 0.1) * time**2 - 0.5 * 0.1 * time
    return math.exp(log_signal), math.sqrt(-math.expm1(2 * log_signal))


def contrastive_energy_loss(energies: tf.Tensor, tilts: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """-sum_j softmax(beta Q)_j log softmax(f)_j over [batch, n], and its least possible value."""
    tilts.shape.assert_is_compatible_with(energies.shape)
    log_labels = tf.nn.log_softmax(tilts)
    loss, entropy = (
        -tf.reduce_mean(tf.reduce_sum(tf.exp(log_labels) * logs, axis=-1))
        for logs in (tf.nn.log_softmax(energies), log_labels)
    )
    return loss, entropy


def packed(time: Any, power: float) -> Any:
    """Moves evenly spread times towards the earliest, keeping both ends. A power of 1 is none."""
    span = 1 - EARLIEST_TIME
    return time if power == 1 else EARLIEST_TIME + span * ((time - EARLIEST_TIME) / span) ** power


def solver_times(n_evaluations: int, power: float = 1.0) -> np.ndarray:
    """The times at which the sampler evaluates the networks."""
    return packed(np.linspace(1, EARLIEST_TIME, n_evaluations + 1), power)[:-1]


def solve(
    predict_noise: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    start: tf.Tensor,
    n_evaluations: int,
    power: float = 1.0,
) -> tf.Tensor:
    """Turns unit noise into a sample. `predict_noise(x, i)` is called at `solver_times[i]`.

    Every evaluation is one turn of a loop, so the networks are compiled once.
    """
    table = tf.constant(_coefficients(n_evaluations, power), tf.float32)

    def turn(index: tf.Tensor, x: tf.Tensor, earlier: tf.Tensor, earlier_clean: tf.Tensor) -> Any:
        signal, noise, *weights = tf.unstack(table[index])
        clean = (x - noise * predict_noise(x, index)) / signal
        terms = zip(weights, (x, clean, earlier, earlier_clean), strict=True)
        return index + 1, tf.add_n([weight * term for weight, term in terms]), x, clean

    state = (tf.constant(0), start, start, start)
    return tf.while_loop(lambda index, *_: index < n_evaluations, turn, state)[1]


def _coefficients(n: int, power: float) -> np.ndarray:
    """For each turn: the two scales, then the weights of x, its clean estimate, and both before."""
    signal, noise = schedule(np.append(solver_times(n, power), EARLIEST_TIME), np)
    log_ratio = np.log(signal / noise)

    def move(source: int, target: int) -> tuple[float, float]:
        change = np.expm1(log_ratio[source] - log_ratio[target])
        return noise[target] / noise[source], -signal[target] * change

    rows: list[tuple[float, ...]] = []
    for i in range(n):
        # Odd turns finish a second-order move, whose midpoint was the turn before.
        if i % 2 and i < n - 1:
            keep, gain = move(i - 1, i + 1)
            share = (log_ratio[i + 1] - log_ratio[i - 1]) / (2 * (log_ratio[i] - log_ratio[i - 1]))
            rows.append((signal[i], noise[i], 0, gain * share, keep, gain * (1 - share)))
        else:
            rows.append((signal[i], noise[i], *move(i, i + 1), 0, 0))
    return np.array(rows)
