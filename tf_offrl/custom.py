"""What an agent written outside this package may rely on. See docs/custom_agents.md."""

from tf_offrl.base.settings import setting, with_default
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions, WindowRequest, Windows
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent, CriticSettings
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import blend, minimize
from tf_offrl.networks.actors import DeterministicActor, GaussianActor
from tf_offrl.networks.convolutions import Conv2D
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.layers import Scalar
from tf_offrl.networks.mlp import MLP, ObservationMLP, with_target
from tf_offrl.ops.backups import td_loss
from tf_offrl.ops.expectiles import advantage_weights, expectile_loss

__all__ = [
    "ActorCriticSettings",
    "Agent",
    "AgentSettings",
    "Conv2D",
    "CriticAgent",
    "CriticSettings",
    "Critics",
    "DeterministicActor",
    "GaussianActor",
    "Key",
    "MLP",
    "Metrics",
    "ObservationMLP",
    "Phase",
    "Policy",
    "Scalar",
    "Task",
    "TransitionRequest",
    "Transitions",
    "WindowRequest",
    "Windows",
    "advantage_weights",
    "blend",
    "expectile_loss",
    "make_encoder",
    "minimize",
    "setting",
    "td_loss",
    "with_default",
    "with_target",
]
