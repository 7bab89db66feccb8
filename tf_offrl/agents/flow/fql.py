"""Flow Q-learning (Park, Li and Levine, arXiv 2502.02538)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.agents.flow.base import WIDE, FlowAgent, FlowSettings
from tf_offrl.base.settings import setting
from tf_offrl.core import devices, fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import Loss
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import ObservationMLP, tanh_gelu


@dataclasses.dataclass(frozen=True, kw_only=True)
class FQL(FlowSettings):
    """A one-step policy climbs Q while it stays near what a flow makes of the same noise."""

    alpha: float = setting(1.0, "Weight of staying near the flow, against Q.", at_least=0)
    normalize_q: bool = setting(True, "Divide Q by its mean size, so that alpha ignores its units.")
    actor_layers: tuple[int, ...] = fields.layers(*WIDE)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_weight_decay: float = fields.weight_decay()

    def build(self, task: Task, seed: int) -> "FQLAgent":
        return FQLAgent(self, task, np.random.default_rng(seed))


class FQLAgent(FlowAgent):
    def __init__(self, settings: FQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task, rng)
        self.actor = ObservationMLP(
            settings,
            task,
            settings.actor_layers,
            self.size,
            rng,
            GLOROT,
            n_other=self.size,
            activation=tanh_gelu,
        )
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)

    def policies(self) -> dict[str, Policy]:
        """`noiseless` is repeatable, but may fall between the modes that `main` draws from."""

        def noiseless(observation: tf.Tensor, key: Key) -> tf.Tensor:
            return self.act(observation, tf.zeros([shape_of(observation)[0], self.size]))

        return super().policies() | {"noiseless": self.policy(noiseless, evaluated=())}

    def choose(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        return self.act(observation, self.noise(observation, key))

    def act(self, observation: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(self.actor(observation, noise), -1.0, 1.0)

    def runaway_remedy(self, q_mean: float) -> str:
        return "Raise FQL.alpha, or set q_aggregation='min'."

    def other_losses(self, batch: Transitions, key: Key) -> dict[Optimizer, Loss]:
        seen, noise, q_scale = batch.observation, self.noise(batch.observation, key), 1.0
        imitated = devices.fused(lambda: self.transport(seen, noise))
        if self.settings.normalize_q:
            q_scale = devices.global_mean(lambda: tf.abs(self._q(seen, self.actor(seen, noise))))
        return {self.actor_optimizer: lambda: self.actor_loss(seen, noise, imitated, q_scale)}

    def actor_loss(
        self, observation: tf.Tensor, noise: tf.Tensor, imitated: tf.Tensor, q_scale: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """alpha avg (g(s, z) - flow(s, z))^2 - mean Q(s, clip g(s, z)) / q_scale."""
        action = self.actor(observation, noise)
        distillation = tf.reduce_mean(tf.square(action - imitated))
        q = tf.reduce_mean(self._q(observation, action))
        loss = self.settings.alpha * distillation - q / tf.maximum(q_scale, 1e-8)
        return loss, {"actor_loss": loss, "distillation_loss": distillation}

    def _q(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.critics(observation, tf.clip_by_value(action, -1, 1)), axis=0)
