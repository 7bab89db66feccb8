"""What the agents that reach goals share. Defaults follow OGBench (arXiv 2410.20092)."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields, goals
from tf_offrl.core.agent import Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import GoalMix, Hindsight, TransitionRequest
from tf_offrl.core.critic_agent import CriticAgent, CriticSettings
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.actors import choice_policies
from tf_offrl.networks.initializers import GLOROT, glorot
from tf_offrl.networks.mlp import ObservationMLP, tanh_gelu
from tf_offrl.ops import choices

WIDE = (512, 512, 512)
# The other half lie later in the row's episode. The policy's goals are uniform over those rows.
_VALUE_GOALS = GoalMix(current=0.2, random=0.3, geometric=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalSettings(AgentSettings):
    takes_discrete_actions: ClassVar[bool] = True
    takes_action_masks: ClassVar[bool] = True
    takes_images: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = False

    train_steps: int = fields.train_steps(1_000_000)
    batch_size: int = fields.batch_size(1024)
    reward_tune: str = fields.reward_tune("none")
    goal_columns: tuple[str | int, ...] = setting(
        (), "Names or positions of what forms a goal; by default achieved_goal, or everything."
    )
    actor_layers: tuple[int, ...] = fields.layers(*WIDE)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_weight_decay: float = fields.weight_decay()
    cosine_decay: bool = fields.actor_cosine_decay()

    def check(self) -> None:
        self.refuse("reward_tune", "reward_shift", "reward_scale", because="rewards are not read")

    def optimizer_for_actors(self, *actors: ObservationMLP) -> Optimizer:
        return self.optimizer_for("actor", actors, decay_steps=self.train_steps * self.cosine_decay)

    def choose_goal(self, observations: ObservationLayout) -> tuple[int, ...]:
        name = f"{type(self).__name__}.goal_columns"
        return goals.choose_columns(observations, self.goal_columns, name)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GoalValueSettings(GoalSettings, CriticSettings):
    discount: float = setting(
        0.99, "Discount per step; goals past 2 / (1 - discount) steps look alike.", above=0, below=1
    )
    critic_layers: tuple[int, ...] = fields.layers(*WIDE)
    n_critics: int = fields.n_critics()
    expectile: float = fields.expectile()
    beta: float = fields.advantage_beta()
    max_weight: float = fields.max_weight()
    random_goal_share: float = setting(
        0.0,
        "Share of the policy's goals from any episode, for logs of short pieces.",
        at_least=0,
        at_most=1,
    )

    def with_goals(self, n_subgoal_steps: int = 0) -> TransitionRequest:
        for_policy = GoalMix(random=self.random_goal_share)
        return self.transitions(hindsight=Hindsight(_VALUE_GOALS, for_policy, n_subgoal_steps))


class GoalValueAgent(CriticAgent):
    def value_range(self) -> tuple[float, float]:
        """Each step short of the goal costs 1."""
        return -1 / (1 - self.settings.discount), 0.0

    def typical_value(self) -> float:
        """Few rows are at their goal."""
        return self.value_range()[0]


def goal_mlp(
    settings: AgentSettings,
    task: Task,
    hidden: Sequence[int],
    sizes: tuple[int, int],
    rng: np.random.Generator,
    **options: Any,
) -> ObservationMLP:
    """`sizes` are those of the goal, which joins the encoded observation, and of the output."""
    options |= {"n_other": sizes[0], "activation": tanh_gelu}
    return ObservationMLP(settings, task, hidden, sizes[1], rng, GLOROT, **options)


def goal_actor(
    settings: GoalSettings, task: Task, sizes: tuple[int, int], rng: np.random.Generator
) -> ObservationMLP:
    """Gives logits, or the unsquashed mean of a Gaussian whose deviation is 1."""
    return goal_mlp(settings, task, settings.actor_layers, sizes, rng, last_init=glorot(0.1))


def surprise(output: tf.Tensor, action: tf.Tensor, allowed: choices.Mask = None) -> tf.Tensor:
    """-log pi(a) for each row, given an actor's output."""
    if action.dtype.is_integer:
        return choices.surprise(output, action, allowed)
    return tf.reduce_sum(tf.square(output - action) + math.log(2 * math.pi), axis=-1) / 2


def goal_policies(
    task: Task, output: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
) -> dict[str, Policy]:
    """From an actor's `output(observation, goal)`."""
    if task.actions.discrete:
        main, sample = choice_policies(lambda observation, mask, goal: output(observation, goal))
        return {"main": main, "sample": sample}

    def act(observation: tf.Tensor, key: Key, goal: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(output(observation, goal), -1.0, 1.0)

    return {"main": Policy.stateless(act)}
