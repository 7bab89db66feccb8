"""Starting weights, drawn from a NumPy generator so that the seed alone decides them."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

# From the generator and the kernel's shape, (inputs, outputs), to values.
Draw = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]


@dataclasses.dataclass(frozen=True)
class Init:
    kernel: Draw
    bias: Draw = lambda rng, shape: np.zeros(shape[1])


def glorot(gain: float = 1.0) -> Init:
    return Init(lambda rng, shape: gain * math.sqrt(6 / sum(shape)) * rng.uniform(-1, 1, shape))


def uniform(limit: float) -> Init:
    return Init(
        lambda rng, shape: rng.uniform(-limit, limit, shape),
        lambda rng, shape: rng.uniform(-limit, limit, shape[1]),
    )


def fan_in(bias: float | None = None) -> Init:
    """PyTorch's default, U(-1/sqrt(inputs), 1/sqrt(inputs)), unless the bias is a constant."""

    def draw_bias(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        if bias is not None:
            return np.full(shape[1], bias)
        return rng.uniform(-1, 1, shape[1]) / math.sqrt(shape[0])

    return Init(lambda rng, shape: rng.uniform(-1, 1, shape) / math.sqrt(shape[0]), draw_bias)


def orthogonal(gain: float) -> Init:
    def draw(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
        basis, triangle = np.linalg.qr(rng.normal(size=(max(shape), min(shape))))
        basis *= np.sign(np.diag(triangle))
        return gain * (basis if shape[0] >= shape[1] else basis.T)

    return Init(draw)


GLOROT, FAN_IN = glorot(), fan_in()
