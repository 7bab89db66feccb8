"""What an agent written outside this package may rely on. See docs/custom_agents.md."""

from tf_offrl.base.settings import setting
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions, WindowRequest, Windows
from tf_offrl.core.optimize import blend, minimize
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task

__all__ = [
    "Agent",
    "AgentSettings",
    "Key",
    "Metrics",
    "Phase",
    "Policy",
    "Task",
    "TransitionRequest",
    "Transitions",
    "WindowRequest",
    "Windows",
    "blend",
    "minimize",
    "setting",
]
