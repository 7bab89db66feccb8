"""Quantile Q-learning for discrete actions: one agent, with the heads of FQF, IQN and QR-DQN."""

from tf_offrl.agents.quantile.settings import FQF, IQN, QRDQN

__all__ = ["FQF", "IQN", "QRDQN"]
