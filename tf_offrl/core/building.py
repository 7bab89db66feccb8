"""From an algorithm's settings to the agent that the library runs."""

import dataclasses

from tf_offrl.base import keras_objects
from tf_offrl.core import agent_checks
from tf_offrl.core.agent import Agent
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.history import History
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The settings that the library carries out around an agent."""

    history: History = History()
    default_policy: str | None = None
    dtype_policy: str | None = None
    evaluate_alternatives: bool = True

    @classmethod
    def of(cls, agent: Agent) -> "RunOptions":
        return getattr(agent, "run_options", cls())


def make_agent(settings: AgentSettings, task: Task, seed: int) -> Agent:
    """Seeded, given its history, and checked."""
    history = History.of(settings, task)
    with keras_objects.seeded(seed):
        agent = settings.build(history.seen_task(task), seed)
    vars(agent)["run_options"] = RunOptions(
        history, settings.default_policy, settings.dtype_policy, settings.evaluate_alternatives
    )
    agent_checks.check(agent, settings)
    return agent
