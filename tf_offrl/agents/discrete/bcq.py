"""Discrete batch-constrained Q-learning (Fujimoto et al., arXiv 1910.01708)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.agents.discrete.settings import BehaviorSettings
from tf_offrl.base.settings import setting
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import ChoiceNetwork
from tf_offrl.networks.critics import ChoiceCritics
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import choices
from tf_offrl.ops.backups import huber_td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class DiscreteBCQ(BehaviorSettings):
    """Double Q-learning among the actions that the logging policy was likely to take."""

    threshold: float = setting(
        0.3,
        "The least probability of a choice, as a share of the likeliest's.",
        at_least=0,
        at_most=1,
    )
    logit_penalty: float = setting(0.01, "Weight of the behaviour's squared logits.", at_least=0)

    def build(self, task: Task, seed: int) -> "DiscreteBCQAgent":
        return DiscreteBCQAgent(self, task, np.random.default_rng(seed))


class DiscreteBCQAgent(CriticAgent):
    def __init__(self, settings: DiscreteBCQ, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        self.behavior = ChoiceNetwork(settings, task, settings.behavior_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: ChoiceCritics(settings, task, 1, rng)
        )
        self.behavior_optimizer = settings.optimizer_for("behavior", self.behavior)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)

    def policies(self) -> dict[str, Policy]:
        return {"main": Policy.stateless(lambda seen, key, **mask: self.choose(seen, **mask))}

    def runaway_remedy(self, q_mean: float) -> str:
        return "Raise DiscreteBCQ.threshold."

    def choose(self, observation: tf.Tensor, action_mask: choices.Mask = None) -> tf.Tensor:
        likely = choices.likely(self.behavior(observation), action_mask, self.settings.threshold)
        return choices.best(self.critics(observation)[0], likely)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        metrics |= minimize(self.behavior_optimizer, lambda: self.behavior_loss(batch))
        self.move_targets(step)
        return metrics

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """mean huber(Q(s, a) - y), with V(s') = Qbar(s', choose(s'))."""
        following = batch.next_observation
        action = self.choose(following, batch.next_action_mask)
        target = self.backup(batch, choices.entry(self.target_critics(following)[0], action))
        return huber_td_loss(
            choices.entry(self.critics(batch.observation)[0], batch.action), target
        )

    def behavior_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean log softmax(l)[a] + logit_penalty mean l^2."""
        logits, penalty = self.behavior(batch.observation), self.settings.logit_penalty
        loss = choices.cloning_loss(logits, batch.action, batch.action_mask, penalty)
        return loss, {"behavior_loss": loss}
