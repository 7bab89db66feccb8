"""QGPO's settings."""

import dataclasses

import numpy as np

from tf_offrl.agents.qgpo.agent import QGPOAgent
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.critic_agent import CriticSettings
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class QGPO(CriticSettings):
    """A diffusion model of the behaviour, steered towards high Q by a learned energy."""

    train_steps: int = fields.train_steps(1_600_000)
    behavior_steps: int = fields.phase_steps(
        600_000, "First updates, which train the diffusion model."
    )
    behavior_run: str | None = setting(None, "A QGPO run to take the diffusion model from instead.")
    q_steps: int = fields.phase_steps(
        500_000, "Next updates, which train critics beside the guidance."
    )
    n_critics: int = fields.n_critics()
    behavior_batch_size: int = fields.batch_size(4096)
    behavior_layers: tuple[int, ...] = setting(
        (512, 256, 128), "The score network's three widths.", at_least=1
    )
    context_size: int = setting(128, "Width of the score network's conditioning.", at_least=1)
    critic_layers: tuple[int, ...] = fields.layers(256, 256, 256)
    guidance_layers: tuple[int, ...] = fields.layers(256, 256, 256, 256)
    behavior_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    behavior_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    guidance_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    guidance_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    cosine_decay: bool = setting(
        False, "Decay the behaviour and guidance rates to 0, for short runs."
    )
    beta: float = setting(3.0, "The policy is the behaviour times exp(beta Q).", at_least=0)
    beta_q: float = setting(1.0, "How far the backup leans to the best support action.", at_least=0)
    n_support: int = setting(16, "Behaviour actions drawn for each observation.", at_least=2)
    solver_evaluations: int = setting(15, "Network evaluations in one sample.", at_least=1)
    time_power: float = setting(
        1.0, "Above 1, packs all times towards low noise. Not in the paper.", at_least=1, at_most=4
    )
    guidance_form: str = setting(
        "energy",
        "energy, or residual, a correction to the finished critics, which is not in the paper.",
        choices=("energy", "residual"),
    )
    relative_beta: bool = setting(
        False, "Divide beta and beta_q by Q's spread over the support. Not in the paper."
    )
    action_spread: float | None = setting(
        0.2, "The behaviour's spread, the unit of a shift; None measures it.", above=0
    )
    max_shift: float | None = setting(
        None, "How many action_spreads the critics may steer by. Not in the paper.", above=0
    )
    max_energy_shift: float | None = setting(
        None, "How many action_spreads the energy may steer by. Not in the paper.", above=0
    )
    sampling_noise: float = fields.sampling_noise()
    guidance_scale: float = fields.guidance_scale(1.0)
    guidance_scales: tuple[float, ...] = fields.guidance_scales(0, 1, 2, 3, 5, 8, 10)

    @property
    def cloning_steps(self) -> int:
        return 0 if self.behavior_run else self.behavior_steps

    def check(self) -> None:
        self.require_within_run("behavior_steps + q_steps", self.cloning_steps + self.q_steps)
        if len(self.behavior_layers) != 3:
            raise InputError(
                f"QGPO.behavior_layers must hold three widths, not {self.behavior_layers}."
            )
        if not self.guidance_layers:
            raise InputError("QGPO.guidance_layers must hold at least one width.")

    def require_within_run(self, name: str, steps: int) -> None:
        if name != "behavior_steps" or not self.behavior_run:  # A borrowed model takes no steps.
            super().require_within_run(name, steps)

    def build(self, task: Task, seed: int) -> QGPOAgent:

        return QGPOAgent(self, task, np.random.default_rng(seed))
