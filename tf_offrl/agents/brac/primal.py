"""BRAC in primal form: the divergence is measured against a cloned behaviour policy."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.brac.base import BRACAgent, BRACSettings, likelihood_loss
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase
from tf_offrl.core.batches import Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import GaussianActor
from tf_offrl.ops.divergences import squared_mmd
from tf_offrl.ops.gaussians import SquashedGaussian


@dataclasses.dataclass(frozen=True, kw_only=True)
class BRACPrimal(BRACSettings):
    """Behaviour-regularised actor-critic with a behaviour model (arXiv 1911.11361)."""

    train_steps: int = fields.train_steps(800_000)
    behavior_steps: int = fields.phase_steps(300_000, "First updates, which clone the behaviour.")
    behavior_run: str | None = setting(None, "A BC run to take the behaviour from instead.")
    behavior_layers: tuple[int, ...] = fields.layers(200, 200)
    behavior_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    behavior_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    behavior_weight_decay: float = fields.weight_decay()
    divergence_name: str = setting("kl", "kl or mmd.", choices=("kl", "mmd"))
    n_div_samples: int = setting(4, "Actions drawn to estimate the divergence.", at_least=1)
    mmd_sigma: float = setting(20.0, "Bandwidth of MMD's Laplacian kernel.", above=0)
    use_sqrt: bool = setting(False, "Use the root of the squared MMD.")

    @property
    def cloning_steps(self) -> int:
        return 0 if self.behavior_run else self.behavior_steps

    def check(self) -> None:
        super().check()
        if not self.behavior_run and not self.behavior_steps:
            raise InputError(
                "BRACPrimal would have a random behaviour model. "
                "Set behavior_steps or behavior_run."
            )
        both = self.cloning_steps + self.warm_start_steps
        self.require_within_run("behavior_steps + warm_start_steps", both)

    def build(self, task: Task, seed: int) -> "BRACPrimalAgent":
        return BRACPrimalAgent(self, task, np.random.default_rng(seed))


class BRACPrimalAgent(BRACAgent):
    def __init__(self, settings: BRACPrimal, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task, rng, settings.train_steps - settings.cloning_steps)
        self.behavior = GaussianActor(settings, task, settings.behavior_layers, rng)
        self.behavior_optimizer = settings.optimizer_for("behavior", self.behavior, epsilon=1e-7)

    def phases(self) -> list[Phase]:
        settings = self.settings
        request = settings.transitions()
        return [
            Phase("behavior", settings.cloning_steps, request, self.update_behavior),
            *self.brac_phases(request),
        ]

    def borrowed_variables(self) -> dict[str, tuple[str, str]]:
        return (
            {"behavior": (self.settings.behavior_run, "actor")}
            if self.settings.behavior_run
            else {}
        )

    def update_behavior(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.behavior_optimizer, lambda: self.behavior_loss(batch))

    def behavior_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        return likelihood_loss(self.behavior, batch)

    def divergence(
        self,
        observation: tf.Tensor,
        policy: SquashedGaussian,
        sample: tf.Tensor,
        logged: Any,
        key: Key,
    ) -> tf.Tensor:
        settings, behavior = self.settings, self.behavior(observation)
        policy_key, behavior_key = key.split(2)
        raw = policy.sample_raw(policy_key, settings.n_div_samples)
        if settings.divergence_name == "kl":
            # Both densities are taken before tanh: the Jacobians cancel, and nothing is clipped.
            return tf.reduce_mean(policy.raw_log_prob(raw) - behavior.raw_log_prob(raw), axis=1)
        cloned = behavior.sample(behavior_key, settings.n_div_samples)
        mmd = squared_mmd(tf.tanh(raw), cloned, "laplacian", settings.mmd_sigma)
        return tf.sqrt(tf.maximum(mmd, 0.0) + 1e-8) if settings.use_sqrt else mmd
