"""Goal-conditioned behaviour cloning (Ghosh and others, arXiv 1912.06088)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.agents.goals.base import GoalSettings, goal_actor, goal_policies, surprise
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.batches import GoalMix, Hindsight, TransitionRequest, Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize


@dataclasses.dataclass(frozen=True, kw_only=True)
class GCBC(GoalSettings):
    """Clones each action as a way to wherever its episode later went."""

    def build(self, task: Task, seed: int) -> "GCBCAgent":
        return GCBCAgent(self, task, np.random.default_rng(seed))


class GCBCAgent(Agent):
    def __init__(self, settings: GCBC, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task
        self.actor = goal_actor(settings, task, (len(task.goal_columns), task.actions.size), rng)
        self.actor_optimizer = settings.optimizer_for_actors(self.actor)

    def phases(self) -> list[Phase]:
        later = Hindsight(value=None, policy=GoalMix())
        request = TransitionRequest(self.settings.batch_size, hindsight=later)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        return goal_policies(self.task, self.actor)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.actor_optimizer, lambda: self.actor_loss(batch))

    def actor_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean log pi(a | s, g)."""
        output = self.actor(batch.observation, batch.goals.policy)
        loss = tf.reduce_mean(surprise(output, batch.action, batch.action_mask))
        return loss, {"actor_loss": loss}
