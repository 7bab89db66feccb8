"""The settings of the three quantile agents."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np

from tf_offrl.agents.quantile.agent import QuantileAgent
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.critic_agent import CriticSettings
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class QuantileSettings(CriticSettings):
    takes_continuous_actions: ClassVar[bool] = False
    takes_discrete_actions: ClassVar[bool] = True
    takes_action_masks: ClassVar[bool] = True
    fractions: ClassVar[str] = "even"

    train_steps: int = fields.train_steps(100_000)
    batch_size: int = fields.batch_size(64)
    update_rate: float = fields.update_rate(1.0)
    update_freq: int = fields.update_freq(500)
    n_quantiles: int = setting(32, "Quantiles in the loss.", at_least=2)
    encoder_layers: tuple[int, ...] = setting(
        (128, 128, 64), "Widths, for vector observations.", at_least=1
    )
    critic_layers: tuple[int, ...] = fields.layers(64)
    critic_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    cosine_decay: bool = setting(
        False, "Decay the critic's rate to 0, so that nearly tied actions stop swapping places."
    )
    kappa: float = setting(1.0, "Where the Huber loss turns linear.", above=0)
    double_q: bool = setting(True, "Choose the backup's action with the online network.")
    cql_alpha: float = setting(
        1.0, "Weight of the conservative penalty; unused online.", at_least=0
    )
    prioritized_replay: bool = setting(False, "Draw rows in proportion to their loss.")
    priority_exponent: float = setting(0.6, "Flattens the priorities.", at_least=0, at_most=1)
    replay_beta: float = setting(
        0.4, "First exponent of the importance weights.", at_least=0, at_most=1
    )
    replay_beta_updates: int = setting(100_000, "Updates until that exponent is 1.", at_least=1)
    cvar_level: float = setting(0.25, "The worst share that cvar averages.", above=0, at_most=1)
    epsilon_start: float = setting(0.95, "First chance of a random action.", at_least=0, at_most=1)
    epsilon_end: float = setting(0.1, "Last chance of a random action.", at_least=0, at_most=1)
    epsilon_decay: int = setting(10_000, "Environment steps in the schedule.", at_least=1)
    epsilon_schedule: str = setting("exp", "exp or linear.", choices=("exp", "linear"))
    eval_epsilon: float = setting(
        0.0, "Chance of a random action in greedy.", at_least=0, at_most=1
    )

    def epsilon(self, env_step: Any, ops: Any = math) -> Any:
        """`ops` is `math` for numbers, or `tf` for tensors."""
        progress = env_step / self.epsilon_decay
        left = (
            ops.exp(-progress)
            if self.epsilon_schedule == "exp"
            else (1 - progress + abs(1 - progress)) / 2
        )
        return self.epsilon_end + (self.epsilon_start - self.epsilon_end) * left

    def build(self, task: Task, seed: int) -> QuantileAgent:

        return QuantileAgent(self, task, np.random.default_rng(seed))


def _n_cosines() -> Any:
    return setting(64, "Cosines that embed a fraction.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class QRDQN(QuantileSettings):
    """Fixed, evenly spaced fractions (Dabney et al., arXiv 1710.10044)."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class IQN(QuantileSettings):
    """Fractions drawn at random (Dabney et al., arXiv 1806.06923)."""

    fractions: ClassVar[str] = "random"

    n_cosines: int = _n_cosines()
    n_target_quantiles: int = setting(32, "Quantiles in the backup.", at_least=1)
    n_policy_quantiles: int = setting(32, "Quantiles averaged to choose an action.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FQF(QuantileSettings):
    """Fractions proposed by a network (Yang et al., arXiv 1911.02140)."""

    fractions: ClassVar[str] = "proposed"

    n_cosines: int = _n_cosines()
    proposal_learning_rate: fields.Rate = fields.learning_rate(1e-6)
    proposal_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    ent_coef: float = setting(0.001, "Weight of the entropy of the fractions.", at_least=0)
    target_weighting: str = setting(
        "mass",
        "Weigh the backup's atoms by mass, or uniform as in the paper.",
        choices=("mass", "uniform"),
    )
    target_fractions: str = setting(
        "current",
        "Back up at the current state's fractions, as in the paper, or the next's, as in its code.",
        choices=("current", "next"),
    )
    flip_crossed_slopes: bool = setting(
        False, "Where quantiles cross, flip the fraction loss's slopes, as DI-engine does."
    )
