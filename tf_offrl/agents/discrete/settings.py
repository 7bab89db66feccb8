"""What the settings of these agents share."""

import dataclasses
from typing import ClassVar

from tf_offrl.core import fields
from tf_offrl.core.critic_agent import CriticSettings


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteSettings(CriticSettings):
    takes_continuous_actions: ClassVar[bool] = False
    takes_discrete_actions: ClassVar[bool] = True
    takes_action_masks: ClassVar[bool] = True


@dataclasses.dataclass(frozen=True, kw_only=True)
class BehaviorSettings(DiscreteSettings):
    """For an agent that also fits the logging policy."""

    behavior_layers: tuple[int, ...] = fields.layers(256, 256)
    behavior_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    behavior_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    behavior_weight_decay: float = fields.weight_decay()
