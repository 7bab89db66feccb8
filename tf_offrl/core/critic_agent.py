"""What agents with a critic share: settings, backups, target networks, and Q's possible range."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import ACTION_MASK, Task
from tf_offrl.core.updates.optimize import add_metric, blend

HIGHEST_MULTIPLIER = 20.0  # Of a mean limit: standard deviations of reward, for one of cost.
_MARGIN = 0.1
_ROUNDING = 1e-4


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticSettings(AgentSettings):
    takes_images: ClassVar[bool] = True

    discount: float = fields.discount()
    n_step: int = setting(1, "Rewards summed before bootstrapping.", at_least=1, at_most=100)
    clip_targets: bool = setting(
        False, "Offline, clip backups to what the rewards allow. Not in the paper."
    )
    update_rate: float = fields.update_rate()
    update_freq: int = fields.update_freq()
    critic_layers: tuple[int, ...] = fields.layers(256, 256)
    critic_layer_norm: bool = setting(
        True, "Layer norm in the critics, which keeps Q from running away."
    )
    critic_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    critic_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    critic_weight_decay: float = fields.weight_decay()

    def transitions(self, **options: Any) -> TransitionRequest:
        """A request for batches whose `bootstrap` holds this discount."""
        return TransitionRequest(self.batch_size, self.discount, self.n_step, **options)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticSettings(CriticSettings):
    n_critics: int = fields.n_critics()
    actor_layers: tuple[int, ...] = fields.layers(256, 256)
    actor_learning_rate: fields.Rate = fields.learning_rate(3e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_weight_decay: float = fields.weight_decay()


class CriticAgent(Agent):
    """Each attribute named `target_<name>` trails the network `<name>`."""

    update: Callable[..., Metrics]
    valuing_phase: ClassVar[int] = -1  # The one in which the critics learn what is worth doing.
    multipliers: Any = None  # The trainer sets them, under a mean limit.

    def __init__(self, settings: Any, task: Task) -> None:
        self.settings, self.task = settings, task

    def phases(self) -> list[Phase]:
        """By default one, which calls `update` on the settings' transitions."""
        return [Phase("main", self.settings.train_steps, self.settings.transitions(), self.update)]

    def backup(self, batch: Transitions, next_value: tf.Tensor) -> tf.Tensor:
        """y = r + bootstrap V(s'), for one value a row, with no gradient."""
        next_value.shape.assert_has_rank(1)  # [batch, 1] would broadcast without complaint.
        return self.as_target(batch.reward + batch.bootstrap * next_value)

    def as_target(self, values: tf.Tensor) -> tf.Tensor:
        bounds = self.value_range()
        if self.settings.clip_targets and bounds:
            clipped = tf.clip_by_value(values, *bounds)
            add_metric("clipped_share", tf.reduce_mean(tf.cast(clipped != values, tf.float32)))
            values = clipped
        return tf.stop_gradient(values)

    def move_targets(self, step: tf.Tensor | None = None) -> None:
        """By `update_rate`. Given a step, only when `update_freq` divides it."""
        rate, period = self.settings.update_rate, self.settings.update_freq
        if step is not None and period > 1:
            rate = tf.where(step % period == 0, rate, 0.0)
        for name, target in vars(self).items():
            if name.startswith("target_") and hasattr(self, name.removeprefix("target_")):
                blend(target, getattr(self, name.removeprefix("target_")), rate)

    def value_range(self) -> tuple[float, float] | None:
        """What any policy could earn from the logged rewards. It holds 0, as episodes may end."""
        rewards, discount = self.task.reward_statistics, self.settings.discount
        if rewards is None or self.task.online or discount == 1:
            return None
        low, high = rewards.low[0], rewards.high[0]
        if costs := self.task.limit_statistics:
            is_mean = np.array([limit.kind == "mean" for limit in self.task.limits])
            least, most = (
                np.array([e, np.subtract(e, costs.mean)]) for e in (costs.low, costs.high)
            )
            low -= self.highest_prices() @ np.where(is_mean, most.max(axis=0), most[0] > 0)
            high -= self.highest_prices() @ np.where(is_mean, least.min(axis=0), 0)
        return float(min(low, 0) / (1 - discount)), float(max(high, 0) / (1 - discount))

    def highest_prices(self) -> np.ndarray:
        """For each limit, the most reward that a unit of its cost, or breaking it, may lose."""
        rewards, costs = self.task.reward_statistics, self.task.limit_statistics
        assert rewards is not None and costs is not None
        spread = rewards.std[0] or 1.0
        fine = rewards.high[0] - rewards.low[0] + HIGHEST_MULTIPLIER / 2 * spread
        return np.array(
            [
                fine if limit.kind == "never" else HIGHEST_MULTIPLIER * spread / (std or 1.0)
                for limit, std in zip(self.task.limits, costs.std, strict=True)
            ]
        )

    def own_actions(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        """What the default policy does at a batch's observations, and at its next ones."""
        policies = self.policies()
        policy = policies[self.settings.default_policy or next(iter(policies))]

        def act(observation: tf.Tensor, mask: tf.Tensor | None, key: Key) -> tf.Tensor:
            given = {name: tf.constant(v, tf.float32) for name, v in policy.parameters.items()}
            given |= {ACTION_MASK: mask} if self.task.masked else {}
            state = policy.initial_state(observation.shape[0])
            return policy.act(observation, state, key, **given)[0]

        now, later = key.split(2)
        return (
            act(batch.observation, batch.action_mask, now),
            act(batch.next_observation, batch.next_action_mask, later),
        )

    def typical_value(self) -> float:
        """What the mean reward is worth for ever, in a task that has a `value_range`."""
        assert self.task.reward_statistics is not None
        return self.task.reward_statistics.mean[0] / (1 - self.settings.discount)

    def runaway_remedy(self, q_mean: float) -> str:
        """What to change when Q runs away, besides layer norm."""
        return f"Raise {type(self.settings).__name__}.n_step, or hold the policy nearer the log."

    def has_run_away(self, metrics: Mapping[str, Any]) -> bool:
        """Whether a summary's mean Q lies well outside `value_range`, or is pinned to its edge."""
        bounds = self.value_range()
        if "q_mean" not in metrics or bounds is None:
            return False
        slack = max(_MARGIN * (bounds[1] - bounds[0]), 1.0)
        is_inside = bounds[0] - slack <= metrics["q_mean"] <= bounds[1] + slack
        return not is_inside or self._is_pinned(metrics, *bounds)

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        if not self.has_run_away(metrics):
            return []
        low, high = self.value_range() or (0, 0)
        remedy = self.runaway_remedy(metrics["q_mean"])
        if not self.settings.critic_layer_norm:
            remedy += f" {type(self.settings).__name__}.critic_layer_norm=True often helps."
        if self._is_pinned(metrics, low, high):
            remedy = f"Only clip_targets holds them at its edge. {remedy}"
        return [
            f"Q values have left the range that the rewards allow, {low:.4g} to {high:.4g}, so the "
            f"policy is likely to collapse. {remedy}"
        ]

    def _is_pinned(self, metrics: Mapping[str, Any], low: float, high: float) -> bool:
        """Whether most backups are clipped among those that the rewards keep off the edge."""
        if "clipped_share" not in metrics or low == high:
            return False
        # A row's true value is at an edge only if its reward is, and the mean limits such rows.
        height = (self.typical_value() - low) / (high - low)
        may_touch = height if metrics["q_mean"] > (low + high) / 2 else 1 - height
        return metrics["clipped_share"] > (1 + may_touch) / 2 + _ROUNDING
