"""The settings of SVG."""

import dataclasses
from typing import ClassVar

import numpy as np

from tf_offrl.agents.svg.agent import SVGAgent
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class SVG(AgentSettings):
    """Fits a twin, and then replays logged stretches in it, backpropagating through time.

    It trains three policies side by side: `main`, and a `cautious` and a `bold` one.
    """

    takes_discrete_actions: ClassVar[bool] = True
    needs_episodes: ClassVar[bool] = True
    handles_limits: ClassVar[bool] = True

    train_steps: int = fields.train_steps(2750)
    batch_size: int = fields.batch_size(12)
    horizon: int = setting(80, "Steps in a replayed stretch.", at_least=1, at_most=2000)
    discount: float = setting(0.9995, "Discount per step.", above=0, at_most=1)
    beta: float = setting(
        0.02, "Weight of the squared distance from the clone, in units of its error.", above=0
    )
    beta_ratio: float = setting(
        6.0, "Multiplies beta for cautious, and divides it for bold.", at_least=1
    )
    range_penalty: float = setting(10.0, "Weight of leaving the logged range.", at_least=0)
    limit_penalty: float = setting(30.0, "Weight of coming near a Limits.never.", at_least=0)
    max_gradient_ratio: float | None = setting(
        4.0,
        "Clips a stretch's gradient to this multiple of the usual one on its device.",
        at_least=1,
    )
    actor_layers: tuple[int, ...] = fields.layers(64, 64)
    actor_learning_rate: fields.Rate = fields.learning_rate(5e-3)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    twin_steps: int = fields.phase_steps(2500, "Updates that fit the twin, first.")
    twin_batch_size: int = fields.batch_size(192)
    twin_layers: tuple[int, ...] = fields.layers(64, 64)
    twin_learning_rate: fields.Rate = fields.learning_rate(6e-3)
    twin_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    n_models: int = setting(3, "Members of the twin.", at_least=1)

    def check(self) -> None:
        if not self.twin_steps or not self.twin_layers:
            raise InputError("SVG needs twin_steps above 0, and at least one of twin_layers.")

    def build(self, task: Task, seed: int) -> SVGAgent:
        if task.episodes is None:
            raise InputError("SVG replays logged episodes, so it cannot be trained online.")
        return SVGAgent(self, task, np.random.default_rng(seed))
