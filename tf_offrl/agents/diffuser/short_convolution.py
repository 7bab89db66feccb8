"""Convolving short sequences with fewer products, by way of the discrete Fourier transform."""

import contextlib
import contextvars
import functools
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.base import scopes

_graph_for_kernels: contextvars.ContextVar[Any] = contextvars.ContextVar("graph", default=None)


def fixed_kernels() -> contextlib.AbstractContextManager[None]:
    """For loops that move no weights: kernels are transformed before them, not at each turn."""
    graph = tf.compat.v1.get_default_graph() if tf.inside_function() else None
    return scopes.holding(_graph_for_kernels, graph)


def convolve(inputs: tf.Tensor, kernel: Any) -> tf.Tensor:
    """[batch, length, in] with [taps * in, out], for an odd number of taps and zero padding.

    Five taps over four rows take 8 matrix products this way, where shifted copies take 20.
    """
    batch, length, n_in = inputs.shape
    taps, n_out = kernel.shape[0] // n_in, kernel.shape[1]
    of_inputs, of_kernel, to_outputs = transforms(length, taps)
    graph = _graph_for_kernels.get()
    with graph.as_default() if graph else contextlib.nullcontext():
        kernels = tf.matmul(of_kernel, tf.reshape(kernel, (taps, -1)))
        kernels = tf.reshape(kernels, (-1, n_in, n_out))
    rows = tf.reshape(tf.transpose(inputs, (1, 0, 2)), (length, -1))
    products = tf.matmul(tf.reshape(tf.matmul(of_inputs, rows), (-1, batch, n_in)), kernels)
    outputs = tf.matmul(to_outputs, tf.reshape(products, (-1, batch * n_out)))
    return tf.transpose(tf.reshape(outputs, (length, batch, n_out)), (1, 0, 2))


@functools.cache
def transforms(length: int, taps: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A, B and C, for which C @ ((A @ x) * (B @ w)) is the convolution of x with w."""
    period = length + taps // 2  # What wraps around meets only padding.
    positions, lags = np.arange(length), taps // 2 - np.arange(taps)
    terms = []
    for frequency in range(period // 2 + 1):
        x, w = (np.exp(-2j * np.pi * frequency * n / period) for n in (positions, lags))
        if 2 * frequency % period == 0:
            terms.append((x.real, w.real, x.real / period))
            continue
        # A complex product from three real ones. Its conjugate doubles its share of the output.
        real, imaginary = 2 * x.real / period, 2 * x.imag / period
        terms.append((x.real, w.real, real - imaginary))
        terms.append((x.imag, w.imag, -real - imaginary))
        terms.append((x.real + x.imag, w.real + w.imag, imaginary))
    a, b, c = (np.array(rows, np.float32) for rows in zip(*terms, strict=True))
    return a, b, c.T
