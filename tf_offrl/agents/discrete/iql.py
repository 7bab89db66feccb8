"""Implicit Q-learning with a softmax policy (Kostrikov, Nair and Levine, arXiv 2110.06169)."""

import dataclasses
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.agents.discrete.settings import DiscreteSettings
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import ChoiceNetwork, choice_policies
from tf_offrl.networks.critics import ChoiceCritics
from tf_offrl.networks.mlp import ObservationMLP, with_target
from tf_offrl.ops import choices
from tf_offrl.ops.backups import td_loss
from tf_offrl.ops.expectiles import advantage_weights, expectile_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteIQL(DiscreteSettings):
    """Values only logged actions, by expectile regression, and clones the better of them."""

    accepts_constant_returns: ClassVar[bool] = True

    n_critics: int = fields.n_critics()
    actor_layers: tuple[int, ...] = fields.layers(256, 256)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_weight_decay: float = fields.weight_decay()
    value_layers: tuple[int, ...] = fields.layers(256, 256)
    value_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    value_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    expectile: float = fields.expectile()
    beta: float = fields.advantage_beta()
    max_weight: float = fields.max_weight()

    def build(self, task: Task, seed: int) -> "DiscreteIQLAgent":
        return DiscreteIQLAgent(self, task, np.random.default_rng(seed))


class DiscreteIQLAgent(CriticAgent):
    def __init__(self, settings: DiscreteIQL, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.actor = ChoiceNetwork(settings, task, settings.actor_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: ChoiceCritics(settings, task, settings.n_critics, rng)
        )
        self.value = ObservationMLP(settings, task, settings.value_layers, 1, rng)
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=settings.train_steps
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.value_optimizer = settings.optimizer_for("value", self.value)

    def policies(self) -> dict[str, Policy]:
        # Never the largest Q: the entries of actions that were not logged are untrained.
        main, explore = choice_policies(lambda observation, mask: self.actor(observation))
        return {"main": main, "explore": explore}

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        q = tf.reduce_min(
            choices.entry(self.target_critics(batch.observation), batch.action), axis=0
        )
        metrics = minimize(self.value_optimizer, lambda: self.value_loss(batch, q))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, q))
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        self.move_targets(step)
        return metrics

    def value_loss(self, batch: Transitions, q: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """The expectile loss of u = min_k Qbar_k(s, a) - V(s)."""
        loss = expectile_loss(q - self.value(batch.observation)[:, 0], self.settings.expectile)
        return loss, {"value_loss": loss}

    def actor_loss(self, batch: Transitions, q: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """-mean(min(exp(beta u), max_weight) log softmax(l)[a])."""
        settings, advantage = self.settings, q - self.value(batch.observation)[:, 0]
        surprise = choices.surprise(self.actor(batch.observation), batch.action, batch.action_mask)
        loss = tf.reduce_mean(
            advantage_weights(advantage, settings.beta, settings.max_weight) * surprise
        )
        return loss, {"actor_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with the value network's V(s')."""
        target = self.backup(batch, self.value(batch.next_observation)[:, 0])
        return td_loss(choices.entry(self.critics(batch.observation), batch.action), target)
