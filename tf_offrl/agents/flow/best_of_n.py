"""The best of N draws from a flow (Li, Zhou and Levine, arXiv 2507.07969)."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.flow.base import FlowAgent, FlowSettings
from tf_offrl.base.settings import setting
from tf_offrl.core.agent import Policy
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.ops.backups import pick


@dataclasses.dataclass(frozen=True, kw_only=True)
class FlowBestOfN(FlowSettings):
    """Draws actions like the logged ones, and takes the one that the critics value most."""

    n_action_samples: int = setting(32, "Draws ranked when acting; 1 only imitates.", at_least=1)
    n_target_samples: int | None = setting(
        None,
        "Draws ranked in the backup, which is most of an update's cost; None is n_action_samples.",
        at_least=1,
    )

    def build(self, task: Task, seed: int) -> "FlowBestOfNAgent":
        return FlowBestOfNAgent(self, task, np.random.default_rng(seed))


class FlowBestOfNAgent(FlowAgent):
    def policy(self, choose: Any, **options: Any) -> Policy:
        return super().policy(choose, acting_settings=("n_action_samples",), **options)

    def choose(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        return self.best_of(self.settings.n_action_samples, observation, key)

    def choose_in_training(self, observation: tf.Tensor, key: Key) -> tf.Tensor:
        n = self.settings.n_target_samples or self.settings.n_action_samples
        return self.best_of(n, observation, key)

    def best_of(self, n: int, observation: tf.Tensor, key: Key) -> tf.Tensor:
        """The draw with the highest agg_k Q_k(s, c), by the online critics."""
        candidates = self.transport(observation, self.noise(observation, key, n))
        values = self.joined(self.critics(observation, candidates))
        return pick(candidates, tf.argmax(values, axis=1))

    def runaway_remedy(self, q_mean: float) -> str:
        return "Lower FlowBestOfN.n_target_samples, or set q_aggregation='min'."
