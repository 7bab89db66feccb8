"""Goal-conditioned implicit Q-learning, as in OGBench (Park and others, arXiv 2410.20092)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.agents.goals import base
from tf_offrl.base.settings import setting, with_default
from tf_offrl.core import devices, fields, units
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize_together
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import tanh_gelu, with_target
from tf_offrl.ops.backups import td_loss
from tf_offrl.ops.expectiles import advantage_weights, expectile_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class GCIQL(base.GoalValueSettings):
    """Learns how far each goal is by IQL, and a policy that climbs Q while it clones."""

    expectile: float = with_default(base.GoalValueSettings, "expectile", 0.9)
    alpha: float = setting(0.3, "Weight of cloning against Q; beta serves for choices.", at_least=0)
    value_layers: tuple[int, ...] = fields.layers(*base.WIDE)
    value_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    value_optimizer: fields.OptimizerChoice = fields.network_optimizer()

    def build(self, task: Task, seed: int) -> "GCIQLAgent":
        return GCIQLAgent(self, task, np.random.default_rng(seed))


class GCIQLAgent(base.GoalValueAgent):
    def __init__(self, settings: GCIQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        n_goal, n_action = len(task.goal_columns), task.actions.size
        self.actor = base.goal_actor(settings, task, (n_goal, n_action), rng)
        self.critics, self.target_critics = with_target(
            lambda: Critics(
                settings, task, rng, GLOROT, action_size=n_goal + n_action, activation=tanh_gelu
            )
        )
        layers, norm = settings.value_layers, settings.critic_layer_norm
        self.value = base.goal_mlp(settings, task, layers, (n_goal, 1), rng, layer_norm=norm)
        self.actor_optimizer = settings.optimizer_for_actors(self.actor)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.value_optimizer = settings.optimizer_for("value", self.value)

    def phases(self) -> list[Phase]:
        return [Phase("main", self.settings.train_steps, self.settings.with_goals(), self.update)]

    def policies(self) -> dict[str, Policy]:
        return base.goal_policies(self.task, self.actor)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        discrete = self.task.actions.discrete
        q_scale = None if discrete else devices.global_mean(lambda: tf.abs(self._actor_q(batch)))
        metrics = minimize_together(
            {
                self.value_optimizer: lambda: self.value_loss(batch),
                self.critic_optimizer: lambda: self.critic_loss(batch),
                self.actor_optimizer: lambda: (
                    self.weighted_cloning_loss(batch)
                    if discrete
                    else self.actor_loss(batch, q_scale)
                ),
            }
        )
        self.move_targets(step)
        return metrics

    def value_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """The expectile loss of u = min_k Qbar_k(s, g, a) - V(s, g)."""
        advantage = self._advantage(self.target_critics, batch, batch.goals.value)
        loss = expectile_loss(advantage, self.settings.expectile)
        return loss, {"value_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, g, a) - y)^2, with the value network's V(s', g)."""
        goal = batch.goals.value
        target = self.backup(batch, self.value(batch.next_observation, goal)[:, 0])
        return td_loss(self.critics(batch.observation, self._beside(goal, batch.action)), target)

    def actor_loss(self, batch: Transitions, q_scale: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """-mean Q / mean |Q| - alpha mean log pi(a | s, g), with Q = min_k Q_k(s, g, clip mu)."""
        mean = self.actor(batch.observation, batch.goals.policy)
        cloning = tf.reduce_mean(base.surprise(mean, batch.action))
        q = tf.reduce_mean(self._actor_q(batch, mean))
        loss = self.settings.alpha * cloning - q / (q_scale + 1e-6)
        return loss, {"actor_loss": loss, "cloning_loss": cloning}

    def weighted_cloning_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """For choices: -mean min(exp(beta u), max_weight) log pi(a | s, g), by the online Q."""
        settings, goal = self.settings, batch.goals.policy
        advantage = self._advantage(self.critics, batch, goal)
        weight = advantage_weights(advantage, settings.beta, settings.max_weight)
        logits = self.actor(batch.observation, goal)
        loss = tf.reduce_mean(weight * base.surprise(logits, batch.action, batch.action_mask))
        return loss, {"actor_loss": loss}

    def _advantage(self, critics: Critics, batch: Transitions, goal: tf.Tensor) -> tf.Tensor:
        q = critics.lowest(batch.observation, self._beside(goal, batch.action))
        return q - self.value(batch.observation, goal)[:, 0]

    def _actor_q(self, batch: Transitions, mean: tf.Tensor | None = None) -> tf.Tensor:
        goal = batch.goals.policy
        mean = self.actor(batch.observation, goal) if mean is None else mean
        return self.critics.lowest(batch.observation, self._beside(goal, mean))

    def _beside(self, goal: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.concat([goal, units.action_features(self.task.actions, action)], axis=-1)
