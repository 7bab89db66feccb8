"""Diffuser's denoiser and value network."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.agents.diffuser.temporal_layers import (
    Conv1D,
    ConvBlock,
    LinearAttention,
    ResidualBlock,
    Upsample,
    mish,
)
from tf_offrl.networks.layers import Dense, Network
from tf_offrl.networks.mlp import MLP
from tf_offrl.ops.slopes import slope


@dataclasses.dataclass(frozen=True)
class Architecture:
    n_channels: int  # Of a plan: its actions and observations.
    width: int
    multipliers: Sequence[int]
    taps: int
    groups: int

    def levels(self) -> list[tuple[int, int]]:
        widths = [self.width * multiplier for multiplier in self.multipliers]
        return list(itertools.pairwise([self.n_channels, *widths]))

    def block(self, n_in: int, n_out: int, rng: np.random.Generator) -> ResidualBlock:
        return ResidualBlock(n_in, n_out, self.width, self.taps, self.groups, rng)


def sinusoids(k: tf.Tensor, size: int) -> tf.Tensor:
    frequencies = 10_000.0 ** (-np.arange(size // 2) / (size // 2 - 1))
    angles = tf.cast(tf.reshape(k, (-1, 1)), tf.float32) * frequencies.astype(np.float32)
    return tf.concat([tf.sin(angles), tf.cos(angles)], axis=-1)


class _Stage(Network):
    """Residual blocks, then attention and a change of length, each if given."""

    def __init__(
        self,
        blocks: list[ResidualBlock],
        attention: Network | None = None,
        resize: Network | None = None,
    ) -> None:
        super().__init__()
        self.blocks, self.attention, self.resize = blocks, attention, resize

    def call(self, hidden: tf.Tensor, embedding: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """The result after the change of length, and before it."""
        for block in self.blocks:
            hidden = block(hidden, embedding)
        if self.attention is not None:
            hidden = self.attention(hidden)
        return hidden if self.resize is None else self.resize(hidden), hidden


class Denoiser(Network):
    """A U-Net along the horizon. The step k is one number, or one for each plan."""

    def __init__(
        self, shape: Architecture, rng: np.random.Generator, *, attention: bool, takes_return: bool
    ) -> None:
        super().__init__()
        width, levels = shape.width, shape.levels()

        def stage(n_in: int, n_out: int, resize: Network | None) -> _Stage:
            blocks = [shape.block(n_in, n_out, rng), shape.block(n_out, n_out, rng)]
            return _Stage(blocks, LinearAttention(n_out, rng) if attention else None, resize)

        self.width, deepest = width, levels[-1][1]
        self.step_embedding = MLP(width, [4 * width], width, rng, activation=mish)
        self.return_embedding = (
            MLP(1, [width, 4 * width], width, rng, activation=mish) if takes_return else None
        )
        self.down = [stage(a, b, Conv1D(b, b, 3, rng, stride=2)) for a, b in levels[:-1]]
        self.down.append(stage(*levels[-1], None))
        self.middle = [
            _Stage(
                [shape.block(deepest, deepest, rng)],
                LinearAttention(deepest, rng) if attention else None,
            ),
            _Stage([shape.block(deepest, deepest, rng)]),
        ]
        self.up = [stage(2 * b, a, Upsample(a, rng)) for a, b in reversed(levels[1:])]
        self.final = ConvBlock(width, width, shape.taps, shape.groups, rng)
        self.last = Dense(width, shape.n_channels, rng)

    def call(
        self,
        plans: tf.Tensor,
        k: tf.Tensor,
        returns: tf.Tensor | None = None,
        return_mask: tf.Tensor | float = 1.0,
    ) -> tf.Tensor:
        embedding = self.step_embedding(sinusoids(k, self.width))
        if returns is not None and self.return_embedding is not None:
            embedding += return_mask * self.return_embedding(tf.reshape(returns, (-1, 1)))
        embedding, hidden, skips = mish(embedding), plans, []
        for stage in self.down:
            hidden, skip = stage(hidden, embedding)
            skips.append(skip)
        for stage in self.middle:
            hidden, _ = stage(hidden, embedding)
        for stage in self.up:
            hidden, _ = stage(tf.concat([hidden, skips.pop()], axis=-1), embedding)
        return self.last(self.final(hidden))


def energy_gradient(denoise: Callable[[tf.Tensor], tf.Tensor], plans: tf.Tensor) -> tf.Tensor:
    """The gradient of each plan's energy, |U(x) - x|^2 / 2, which stands for its noise."""
    return slope(lambda x: tf.reduce_sum(tf.square(denoise(x) - x)) / 2, plans)


class PlanValue(Network):
    """The return that a noisy plan leads to."""

    def __init__(self, shape: Architecture, horizon: int, rng: np.random.Generator) -> None:
        super().__init__()
        width, levels = shape.width, shape.levels()
        deepest = levels[-1][1]
        groups = [[shape.block(a, b, rng), shape.block(b, b, rng)] for a, b in levels]
        groups += [[shape.block(deepest // n, deepest // (2 * n), rng)] for n in (1, 2)]
        widths = [*(b for _, b in levels), deepest // 2, deepest // 4]
        self.width = width
        self.step_embedding = MLP(width, [4 * width], width, rng, activation=mish)
        self.stages = [
            _Stage(blocks, resize=Conv1D(n, n, 3, rng, stride=2))
            for blocks, n in zip(groups, widths, strict=True)
        ]
        self.n_features = widths[-1] * -(-horizon // 2 ** len(self.stages))
        self.head = MLP(
            self.n_features + width, [max(self.n_features // 2, 1)], 1, rng, activation=mish
        )

    def call(self, plans: tf.Tensor, k: tf.Tensor) -> tf.Tensor:
        embedding, hidden = self.step_embedding(sinusoids(k, self.width)), plans
        activated = mish(embedding)
        for stage in self.stages:
            hidden, _ = stage(hidden, activated)
        features = tf.reshape(hidden, (-1, self.n_features))
        embedding += tf.zeros_like(features[:, :1])  # One row for all becomes a row each.
        return self.head(tf.concat([features, embedding], axis=-1))[:, 0]
