"""What FQL and best-of-N share: a flow that clones the log, and critics of whole chunks.

Chunks follow Li, Zhou and Levine (arXiv 2507.07969).
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.flow.chunks import chunk_policy
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.critic_agent import CriticAgent, CriticSettings
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import Loss, minimize_together
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import MLP, tanh_gelu, with_target
from tf_offrl.ops import flows
from tf_offrl.ops.backups import td_loss

WIDE = (512, 512, 512, 512)


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlowSettings(CriticSettings):
    train_steps: int = fields.train_steps(1_000_000)
    chunk_size: int = setting(
        1, "Actions chosen together, and then played without looking.", at_least=1, at_most=100
    )
    n_flow_steps: int = setting(
        10,
        "Euler steps from noise to an action. With few, some draws land between the modes.",
        at_least=1,
        at_most=100,
    )
    flow_layers: tuple[int, ...] = fields.layers(*WIDE)
    flow_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    flow_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    flow_weight_decay: float = fields.weight_decay()
    n_critics: int = fields.n_critics()
    critic_layers: tuple[int, ...] = fields.layers(*WIDE)
    q_aggregation: str = setting("mean", "How critics are joined.", choices=("mean", "min"))

    def check(self) -> None:
        if self.chunk_size > 1:
            self.refuse("n_step", because="a backup already spans the chunk_size")


class Flow(Network):
    """The velocity v(s, x, u)."""

    def __init__(
        self, settings: FlowSettings, task: Task, size: int, rng: np.random.Generator
    ) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        n_in = size + 1 + self.encoder.size
        self.mlp = MLP(n_in, settings.flow_layers, size, rng, GLOROT, activation=tanh_gelu)

    def call(self, observation: tf.Tensor) -> flows.Velocity:
        """The field at these observations, for points of [batch, size] or [batch, n, size]."""
        features = self.encoder(observation)

        def velocity(point: tf.Tensor, time: tf.Tensor) -> tf.Tensor:
            if point.shape.rank == 2:
                return self.mlp(tf.concat([point, time, features], axis=-1))
            return self.mlp.call_shared(tf.concat([point, time], axis=-1), features)

        return velocity


class FlowAgent(CriticAgent):
    """Here an action is a chunk, flattened in time order."""

    def __init__(self, settings: FlowSettings, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.size = settings.chunk_size * task.actions.size
        self.flow = Flow(settings, task, self.size, rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(
                settings, task, rng, GLOROT, chunk_size=settings.chunk_size, activation=tanh_gelu
            )
        )
        self.flow_optimizer = settings.optimizer_for("flow", self.flow)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)

    def phases(self) -> list[Phase]:
        settings = self.settings
        span, is_chunked = max(settings.chunk_size, settings.n_step), settings.chunk_size > 1
        request = TransitionRequest(settings.batch_size, settings.discount, span, chunk=is_chunked)
        return [Phase("main", settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        """The policy's own noise explores. `behavior` is the flow alone, which only imitates."""
        return {
            "main": self.policy(self.choose),
            "behavior": self.policy(self.imitate, evaluated=()),
            "explore": self.policy(self.choose, evaluated=()),
        }

    def policy(self, choose: Callable[[tf.Tensor, Key], tf.Tensor], **options: Any) -> Policy:
        return chunk_policy(choose, self.settings.chunk_size, self.task.actions.size, **options)

    def choose(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        raise NotImplementedError

    def choose_in_training(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        return self.choose(observation, key)

    def other_losses(self, batch: Transitions, key: Key) -> dict[Optimizer, Loss]:
        return {}

    def imitate(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        return self.transport(observation, self.noise(observation, key))

    def noise(self, observation: tf.Tensor, key: Key, *n: int) -> tf.Tensor:
        return key.normal([shape_of(observation)[0], *n, self.size])

    def transport(self, observation: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return flows.integrate(self.flow(observation), noise, self.settings.n_flow_steps)

    def joined(self, values: tf.Tensor) -> tf.Tensor:
        join = tf.reduce_min if self.settings.q_aggregation == "min" else tf.reduce_mean
        return join(values, axis=0)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        flow_key, critic_key, other_key = key.split(3)
        metrics = minimize_together(
            {
                self.flow_optimizer: lambda: self.flow_loss(batch, flow_key),
                self.critic_optimizer: lambda: self.critic_loss(
                    batch, *self.critic_inputs(batch, critic_key)
                ),
                **self.other_losses(batch, other_key),
            }
        )
        self.move_targets(step)
        return metrics

    def flow_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """avg (v(s, (1 - u) z + u a, u) - (a - z))^2, with no weight past an episode's end."""
        (noise_key, time_key), (action, real) = key.split(2), self.logged(batch)
        noise, time = self.noise(action, noise_key), time_key.uniform([action.shape[0], 1])
        loss = flows.flow_loss(self.flow(batch.observation), noise, action, time, real)
        return loss, {"flow_loss": loss}

    def critic_inputs(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """The logged chunk, and y = r + bootstrap agg_k Qbar_k(s', b') with b' from the policy."""
        (next_key, filler_key), (action, real) = key.split(2), self.logged(batch)
        following = self.choose_in_training(batch.next_observation, next_key)
        value = self.joined(self.target_critics(batch.next_observation, following))
        if batch.chunk is not None:  # Padding would tell the critics that the episode ends.
            action += (1 - real) * self.choose_in_training(batch.observation, filler_key)
        return tf.stop_gradient(action), self.backup(batch, value)

    def critic_loss(
        self, batch: Transitions, action: tf.Tensor, target: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """mean_k mean (Q_k(s, a) - y)^2, leaving out chunks that a time limit cut short."""
        weight = tf.ones_like(target) / self.settings.n_critics
        if batch.chunk_real is not None:
            weight = tf.where(batch.chunk_real[:, -1] | (batch.bootstrap == 0), weight, 0.0)
        return td_loss(self.critics(batch.observation, action), target, weight)

    def logged(self, batch: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        """The logged chunk, and 1 for each of its coordinates that lies within the episode."""
        if batch.chunk is None or batch.chunk_real is None:
            return batch.action, tf.ones_like(batch.action)
        real = tf.cast(batch.chunk_real, tf.float32)[..., None] * tf.ones_like(batch.chunk)
        return tf.reshape(batch.chunk, (-1, self.size)), tf.reshape(real, (-1, self.size))
