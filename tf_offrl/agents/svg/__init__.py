"""Stochastic value gradients: a policy that learns by gradients through the twin."""

from tf_offrl.agents.svg.settings import SVG

__all__ = ["SVG"]
