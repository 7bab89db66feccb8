"""An ensemble of regressions: linear first, and then a network for what is left."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.networks.dynamics import Extent, StackedMLP
from tf_offrl.networks.layers import Network

_RIDGE = 1e-5
_INPUT_PENALTY, _KERNEL_PENALTY = 3e-3, 3e-4
_LEAST_ERROR = 0.01  # Of an output's spread. One that is fitted well must not drown the others.


class Regression(Network):
    """Each member gives linear(x) + trust * scale * mlp(x), on [members, rows, size].

    A member is fitted to the rows that its weights count. The rows that it lacks measure its
    error, and set `trust`, so a network that fits only noise is switched off.
    """

    def __init__(
        self, n_members: int, sizes: Sequence[int], rng: np.random.Generator, spread: bool = False
    ) -> None:
        """With `spread`, it also learns where the errors are larger."""
        super().__init__()
        n_in, *hidden, n_out = sizes
        self.n_members, self._n_out, self._spread = n_members, n_out, spread
        self.inputs = Extent(n_in)
        self.slopes = self.weight("slopes", np.zeros((n_members, n_in, n_out)), trainable=False)
        self.offsets = self.weight("offsets", np.zeros((n_members, 1, n_out)), trainable=False)
        self.scale = self.weight("scale", np.ones(n_out), trainable=False)
        self.floor = self.weight("floor", np.zeros(n_out), trainable=False)
        self.mlp = StackedMLP(n_members, [n_in, *hidden, n_out * (1 + spread)], rng, from_zero=True)
        self.trust = self.weight("trust", np.ones(n_out))
        self.log_error = self.weight("log_error", np.zeros(n_out))

    def fit_linear(self, inputs: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        """Ridge regression, with `weights` of [rows, members]."""
        self.inputs.measure(iter([inputs]))
        standard = np.array(self.standardized(tf.constant(inputs)), float)
        design, centre = np.column_stack([standard, np.ones(len(inputs))]), targets.mean(axis=0)
        fits = []
        for weight in weights.T[: self.n_members]:
            weighted = design.T * weight
            gram = weighted @ design + _RIDGE * len(design) * np.eye(design.shape[1])
            fits.append(np.linalg.solve(gram, weighted @ (targets - centre)))
        self.slopes.assign(np.array(fits)[:, :-1])
        self.offsets.assign(np.array(fits)[:, -1:] + centre)
        self.scale.assign((targets - centre - design @ np.mean(fits, axis=0)).std(axis=0))
        self.floor.assign(_LEAST_ERROR * targets.std(axis=0))

    def standardized(self, inputs: tf.Tensor) -> tf.Tensor:
        """A rare flag, divided by its own spread, would drown the other inputs."""
        extent = self.inputs
        scale = tf.maximum(extent.std, (extent.high - extent.low) / 10)
        return (inputs - extent.mean) * tf.math.divide_no_nan(1.0, scale)

    def error(self) -> tf.Tensor:
        """The root mean square error on rows that a member lacks, for each output."""
        return self.scale * self._relative_error()

    def call(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The mean, and the errors' size here as a multiple of their usual size."""
        linear, bent, log_spread = self._parts(inputs)
        return linear + self.trust * self.scale * bent, tf.exp(log_spread)

    def loss(self, inputs: tf.Tensor, targets: tf.Tensor, weights: tf.Tensor) -> tf.Tensor:
        """`weights` is [members, rows, 1]. A NaN target is left out."""
        linear, bent, log_spread = self._parts(inputs)
        is_known = tf.math.is_finite(targets) & (self.scale > 0)
        known = tf.cast(is_known, tf.float32)
        remainder = tf.math.divide_no_nan(tf.where(is_known, targets - linear, 0.0), self.scale)
        error = self._relative_error()
        unit = tf.stop_gradient(error) + tf.math.divide_no_nan(self.floor, self.scale)
        # Nearly a square, as replays need the mean. A median would be biased by skewed noise.
        fitting = 8 * tf.sqrt(1 + tf.square((remainder - bent) / unit) / 16)
        missed = remainder - self.trust * tf.stop_gradient(bent)
        testing = tf.square(missed / error) / 2 + tf.math.log(error)
        spreading = tf.stop_gradient(tf.abs(missed) / unit) * tf.exp(-log_spread) + log_spread
        lacking = tf.cast(weights == 0, tf.float32)
        rows = weights * 2 * fitting + lacking * testing + spreading
        first = tf.sqrt(tf.reduce_sum(tf.square(self.mlp.kernels[0]), axis=-1) + 1e-8)
        penalty = _INPUT_PENALTY * tf.reduce_sum(first) + _KERNEL_PENALTY * self.mlp.kernel_norm()
        return tf.reduce_sum(tf.reduce_mean(known * rows, axis=1)) + penalty

    def project(self) -> None:
        self.trust.value.assign(tf.clip_by_value(self.trust, 0.0, 1.0))

    def _relative_error(self) -> tf.Tensor:
        return tf.exp(2 * self.log_error) + 1e-4

    def _parts(self, inputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        standard = self.standardized(inputs)
        outputs = self.mlp(standard)
        bent, raw = outputs[..., : self._n_out], outputs[..., self._n_out :]
        log_spread = 1.5 * tf.tanh(raw) if self._spread else tf.zeros_like(bent)
        return tf.matmul(standard, self.slopes) + self.offsets, bent, log_spread
