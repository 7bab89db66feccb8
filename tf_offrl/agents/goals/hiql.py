"""Hierarchical implicit Q-learning (Park, Ghosh, Eysenbach and Levine, arXiv 2307.11949)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.agents.goals import base
from tf_offrl.base.settings import setting
from tf_offrl.core import devices
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize_together
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import tanh_gelu, with_target
from tf_offrl.ops.expectiles import advantage_weights


@dataclasses.dataclass(frozen=True, kw_only=True)
class HIQL(base.GoalValueSettings):
    """One policy names a subgoal some steps ahead, and another walks to it.

    Its critics value states, not actions. The critic's settings also cover the subgoals' code, and
    the actor's cover both policies.
    """

    n_subgoal_steps: int = setting(25, "How many steps ahead a subgoal lies.", at_least=1)
    code_size: int = setting(10, "Numbers in the code of a goal.", at_least=1)

    def build(self, task: Task, seed: int) -> "HIQLAgent":
        return HIQLAgent(self, task, np.random.default_rng(seed))


def on_sphere(code: tf.Tensor) -> tf.Tensor:
    """Rescaled to a length of sqrt(size)."""
    return code * tf.math.rsqrt(tf.reduce_mean(tf.square(code), axis=-1, keepdims=True) + 1e-12)


class HIQLAgent(base.GoalValueAgent):
    def __init__(self, settings: HIQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        n_goal, n_code = len(task.goal_columns), settings.code_size
        layers, norm = settings.critic_layers, settings.critic_layer_norm
        self.coder = base.goal_mlp(settings, task, layers, (n_goal, n_code), rng, layer_norm=norm)
        self.critics, self.target_critics = with_target(
            lambda: Critics(settings, task, rng, GLOROT, action_size=n_code, activation=tanh_gelu)
        )
        self.high_actor = base.goal_actor(settings, task, (n_goal, n_code), rng)
        self.low_actor = base.goal_actor(settings, task, (n_code, task.actions.size), rng)
        self.critic_optimizer = settings.optimizer_for("critic", [self.critics, self.coder])
        self.actor_optimizer = settings.optimizer_for_actors(self.high_actor, self.low_actor)

    def phases(self) -> list[Phase]:
        request = self.settings.with_goals(self.settings.n_subgoal_steps)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        def output(observation: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
            return self.low_actor(observation, on_sphere(self.high_actor(observation, goal)))

        return base.goal_policies(self.task, output)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        target, advantage = devices.fused(lambda: self.value_targets(batch))
        metrics = minimize_together(
            {
                self.critic_optimizer: lambda: self.value_loss(batch, target, advantage),
                self.actor_optimizer: lambda: self.actor_loss(batch),
            }
        )
        self.move_targets(step)
        return metrics

    def code(self, observation: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
        """phi(s, g). The targets share it."""
        return on_sphere(self.coder(observation, goal))

    def values(self, critics: Critics, observation: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
        return critics(observation, self.code(observation, goal))

    def value_targets(self, batch: Transitions) -> tuple[tf.Tensor, tf.Tensor]:
        """y_k = r + bootstrap Vbar_k(s', g), and u = min_k y_k - mean_k Vbar_k(s, g)."""
        now, following = (
            self.values(self.target_critics, observation, batch.goals.value)
            for observation in (batch.observation, batch.next_observation)
        )
        target = self.as_target(batch.reward + batch.bootstrap * following)
        return target, tf.reduce_min(target, axis=0) - tf.reduce_mean(now, axis=0)

    def value_loss(
        self, batch: Transitions, target: tf.Tensor, advantage: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean |expectile - 1(u < 0)| (y_k - V_k(s, g))^2."""
        values = self.values(self.critics, batch.observation, batch.goals.value)
        weight = tf.where(advantage >= 0, self.settings.expectile, 1 - self.settings.expectile)
        loss = tf.reduce_mean(weight * tf.reduce_sum(tf.square(target - values), axis=0))
        return loss, {"value_loss": loss, "q_mean": tf.reduce_mean(values)}

    def actor_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """Each level clones, weighted by how much nearer to its own goal the step came."""
        seen, goals = batch.observation, batch.goals
        action = self.low_actor(seen, tf.stop_gradient(self.code(seen, goals.ahead)))
        low = tf.reduce_mean(
            self._weight(seen, batch.next_observation, goals.ahead)
            * base.surprise(action, batch.action, batch.action_mask)
        )
        waypoint = tf.stop_gradient(self.code(seen, goals.waypoint))
        high = tf.reduce_mean(
            self._weight(seen, goals.waypoint_observation, goals.policy)
            * base.surprise(self.high_actor(seen, goals.policy), waypoint)
        )
        return low + high, {"low_actor_loss": low, "high_actor_loss": high}

    def _weight(self, before: tf.Tensor, after: tf.Tensor, goal: tf.Tensor) -> tf.Tensor:
        gain = self.values(self.critics, after, goal) - self.values(self.critics, before, goal)
        settings = self.settings
        return advantage_weights(tf.reduce_mean(gain, axis=0), settings.beta, settings.max_weight)
