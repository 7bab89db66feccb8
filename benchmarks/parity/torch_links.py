"""Putting the fixed numbers into PyTorch modules, and reading gradients back in our layout."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.parity import fixed


@dataclasses.dataclass(frozen=True)
class Link:
    """Our variable `name` is `arrange(*parameters)`, which may only move entries about."""

    name: str
    parameters: Sequence[torch.Tensor]
    arrange: Callable[..., np.ndarray] = np.asarray

    def load(self) -> None:
        edges = np.cumsum([0, *(parameter.numel() for parameter in self.parameters)])
        numbered = [
            np.arange(start, stop).reshape(parameter.shape)
            for parameter, start, stop in zip(self.parameters, edges, edges[1:], strict=False)
        ]
        places, flat = self.arrange(*numbered), np.empty(edges[-1], "f4")
        flat[places] = fixed.weights(self.name, places.shape)
        for parameter, own in zip(self.parameters, numbered, strict=True):
            parameter.data.copy_(torch.tensor(flat[own]))

    def gradient(self) -> list[float]:
        found: list[Any] = [parameter.grad for parameter in self.parameters]
        return fixed.summary(self.name, self.arrange(*(each.numpy() for each in found)))


def dense(name: str, *layers: Any, rows: Any = slice(None)) -> list[Link]:
    """Several layers have their outputs side by side. `rows` puts their inputs in our order."""

    def kernel(*matrices: np.ndarray) -> np.ndarray:
        return np.concatenate(matrices).T[rows]

    return [
        Link(f"{name}/kernel", [layer.weight for layer in layers], kernel),
        Link(f"{name}/bias", [layer.bias for layer in layers], lambda *b: np.concatenate(b)),
    ]


def mlp(name: str, module: Any, n_heads: int = 1, rows: Any = slice(None)) -> list[Link]:
    """The module's linear layers in order, of which the last `n_heads` are its outputs."""
    layers = linear_layers(module)
    links = dense(f"{name}/hidden/0", layers[0], rows=rows)
    for depth, layer in enumerate(layers[1:-n_heads], 1):
        links += dense(f"{name}/hidden/{depth}", layer)
    return links + dense(f"{name}/last", *layers[-n_heads:])


def linear_layers(module: Any) -> list[Any]:
    return [each for each in module.modules() if isinstance(each, torch.nn.Linear)]


def load(*groups: Sequence[Link]) -> None:
    for group in groups:
        for link in group:
            link.load()


def gradients(loss: str, links: Sequence[Link]) -> dict[str, list[float]]:
    return {f"{loss}:{link.name}": link.gradient() for link in links}


@contextlib.contextmanager
def drawing(*noise: np.ndarray) -> Iterator[None]:
    """PyTorch's draws give these arrays in turn, and must use them all."""
    left = [torch.tensor(np.ascontiguousarray(each)) for each in noise]

    def draw(*shape: Any, **options: Any) -> torch.Tensor:
        return left.pop(0).reshape(*shape)

    def sample(normal: Any, shape: Sequence[int] = ()) -> torch.Tensor:
        return normal.loc + normal.scale * draw(*shape, *normal.loc.shape)

    with (
        mock.patch.multiple(torch, rand=draw, randn=draw, randn_like=lambda x: draw(x.shape)),
        mock.patch.object(torch.distributions.Normal, "rsample", sample),
    ):
        yield
    if left:
        raise RuntimeError(f"{len(left)} of the draws were not made.")
