"""Safe policy improvement with baseline bootstrapping (Laroche et al., arXiv 1712.06924)."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.agents.discrete.counts import Counts
from tf_offrl.agents.discrete.settings import BehaviorSettings
from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import ChoiceNetwork, choice_policies
from tf_offrl.networks.critics import ChoiceCritics
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import choices
from tf_offrl.ops.backups import huber_td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class SPIBB(BehaviorSettings):
    """Keeps the logging policy wherever the evidence is thin, and improves on it elsewhere."""

    takes_images: ClassVar[bool] = False

    behavior_steps: int = fields.phase_steps(100_000, "First updates, which clone the behaviour.")
    min_count: int = setting(10, "Uses of an action near a state that make it trusted.", at_least=0)
    n_cells: int = setting(
        1024,
        "The most regions that states are counted in. The paper counts within a radius.",
        at_least=1,
    )

    def build(self, task: Task, seed: int) -> "SPIBBAgent":
        return SPIBBAgent(self, task, seed)


class SPIBBAgent(CriticAgent):
    def __init__(self, settings: SPIBB, task: Task, seed: int) -> None:
        rng, self.seed = np.random.default_rng(seed), seed
        super().__init__(settings, task)
        self.behavior = ChoiceNetwork(settings, task, settings.behavior_layers, rng)
        self.critics, self.target_critics = with_target(
            lambda: ChoiceCritics(settings, task, 1, rng)
        )
        self.behavior_optimizer = settings.optimizer_for("behavior", self.behavior)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.counts = Counts(settings.n_cells, task.observations.size, task.actions.size)

    def scan_data(self, batches: Callable[[], Iterator[Transitions]]) -> None:
        # Cells so small that no action reaches min_count would leave the log's policy as it is.
        rows_a_cell = 4 * max(self.settings.min_count, 1) * self.task.actions.size
        self.counts.fit(batches, rows_a_cell, self.seed)

    def phases(self) -> list[Phase]:
        settings, request = self.settings, self.settings.transitions()
        return [
            Phase("behavior", settings.behavior_steps, request, self.update_behavior),
            Phase("main", settings.train_steps - settings.behavior_steps, request, self.update),
        ]

    def policies(self) -> dict[str, Policy]:
        def logits(observation: tf.Tensor, allowed: choices.Mask) -> tf.Tensor:
            probabilities = self.probabilities(observation, allowed)
            return choices.masked(tf.math.log(probabilities), probabilities > 0)

        # Its likeliest action would be another policy, without the caution.
        return {"sample": dataclasses.replace(choice_policies(logits)[1], evaluated=({},))}

    def runaway_remedy(self, q_mean: float) -> str:
        return "Raise SPIBB.min_count."

    def probabilities(self, observation: tf.Tensor, allowed: choices.Mask) -> tf.Tensor:
        behavior = tf.exp(choices.log_probs(self.behavior(observation), allowed))
        trusted = self.counts(observation) >= self.settings.min_count
        trusted = trusted if allowed is None else trusted & allowed
        return choices.bootstrapped(behavior, self.critics(observation)[0], trusted)

    def update_behavior(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.behavior_optimizer, lambda: self.behavior_loss(batch))

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch))
        self.move_targets(step)
        return metrics

    def behavior_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean log softmax(l)[a]."""
        loss = choices.cloning_loss(
            self.behavior(batch.observation), batch.action, batch.action_mask
        )
        return loss, {"behavior_loss": loss}

    def critic_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """mean huber(Q(s, a) - y), with V(s') = sum_j pi(j|s') Qbar(s', j)."""
        following, allowed = batch.next_observation, batch.next_action_mask
        values = choices.masked(self.target_critics(following)[0], allowed, 0.0)
        target = self.backup(
            batch, tf.reduce_sum(self.probabilities(following, allowed) * values, -1)
        )
        q = choices.entry(self.critics(batch.observation)[0], batch.action)
        loss, metrics = huber_td_loss(q, target)
        trusted = (
            choices.entry(self.counts(batch.observation), batch.action) >= self.settings.min_count
        )
        return loss, metrics | {"trusted_share": tf.reduce_mean(tf.cast(trusted, tf.float32))}
