"""Training any agent with a critic under limits, by changing the rewards that it sees.

The agent learns from r - sum_i lambda_i c_i. A broken "never" has a fixed price. The multiplier of
a mean follows the policy's excess cost, by proportional-integral control of its logarithm (after
Stooke et al., arXiv 2007.03964). That cost is the log's own, plus the mean of Q_c(s, pi(s)) -
Q_c(s, a) over logged steps (Kakade and Langford, 2002), in which errors in Q_c's level cancel.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices, units
from tf_offrl.core.agent import Metrics, Phase, Update
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.critic_agent import HIGHEST_MULTIPLIER, CriticAgent
from tf_offrl.core.limits import Outcome
from tf_offrl.core.random import Key
from tf_offrl.core.updates.optimize import blend, minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.data import arrays, holdout
from tf_offrl.data.dataset import Dataset
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import ObservationMLP, with_target

_LAYERS, _LEARNING_RATE, _UPDATE_RATE, _HIGHEST_DISCOUNT = (64, 64), 1e-3, 0.05, 0.98
_SMALL_MULTIPLIER = 0.1  # Below this a multiplier moves by steps, and above it by factors.
_FIRST_MULTIPLIER = 0.3  # From 0, an actor may saturate at the dearest action before it rises.
_SMOOTHING, _WARM_UP, _LEAD = 0.03, 200, 100  # The last is the proportional gain, in updates.
# Agents answer to a multiplier late, and by very different amounts. So the integral gain falls
# whenever the excess changes sign, and otherwise creeps back up (Kesten, 1958).
_HIGHEST_GAIN, _LOWEST_GAIN, _GAIN_FALL, _GAIN_RISE = 0.008, 0.001, 0.4, 1.002
_LARGEST_ERROR = 0.5  # In standard deviations of a step's cost.
# A judge sees about a seventh of the log, and wants nearly three of its own standard errors.
_MARGIN_IN_ERRORS = 7


def with_limits(agent: CriticAgent, dataset: Dataset, seed: int) -> Dataset:
    """Makes the agent's phases keep its task's limits. The result has the columns they read."""
    phases, extras = agent.phases(), dict(dataset.extras)
    limits, valuing = agent.task.limits, agent.valuing_phase % len(phases)
    if any(limit.kind == "mean" for limit in limits):
        agent.multipliers = Multipliers(agent, dataset, phases[valuing].request, seed)
    for index, phase in enumerate(phases):
        if isinstance(request := phase.request, TransitionRequest):
            column = f"costs of {request.n_step} steps at {request.discount}"
            if column not in extras:
                extras[column] = _summed(dataset, _step_costs(dataset, limits), request)
            phases[index] = _charged(agent, phase, column, steers=index == valuing)
    vars(agent)["phases"] = lambda: list(phases)
    return dataclasses.replace(dataset, extras=extras)


def _charged(agent: CriticAgent, phase: Phase, column: str, *, steers: bool) -> Phase:
    is_mean = np.array([limit.kind == "mean" for limit in agent.task.limits])
    fines = np.where(is_mean, 0, agent.highest_prices()).astype(np.float32)
    start = sum(earlier.length for earlier in agent.phases()[: agent.valuing_phase])

    def charged(update: Update, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        costs, metrics = batch.extras[column], {}
        batch = dataclasses.replace(batch, reward=batch.reward - tf.reduce_sum(fines * costs, 1))
        if steers and (multipliers := agent.multipliers) is not None:
            costs = tf.gather(costs, np.flatnonzero(is_mean).astype(np.int32), axis=1)
            key, own_key = key.split(2)
            metrics = multipliers.update(agent, batch, costs, own_key, step - start)
            batch = dataclasses.replace(batch, reward=multipliers.rewards(batch, costs))
        return update(batch, key, step) | metrics

    assert isinstance(phase.request, TransitionRequest)
    request = dataclasses.replace(phase.request, extras=(*phase.request.extras, column))
    cycle = phase.update if isinstance(phase.update, Sequence) else [phase.update]
    updates = [functools.partial(charged, update) for update in cycle]
    return dataclasses.replace(phase, request=request, update=updates)


class Multipliers(Network):
    """One for each mean limit. The cost critic gives a step's cost and its Q, both standardised."""

    def __init__(self, agent: CriticAgent, dataset: Dataset, request: Any, seed: int) -> None:
        super().__init__()
        task, rng = agent.task, np.random.default_rng([seed, 1])
        is_mean = np.array([limit.kind == "mean" for limit in task.limits])
        limits = [limit for limit in task.limits if limit.kind == "mean"]
        costs, n = _step_costs(dataset, limits), len(limits)
        self._actions = task.actions
        self._spread = np.where(costs.std(axis=0) > 0, costs.std(axis=0), 1).astype("f4")
        self._prices = (agent.highest_prices()[is_mean] / HIGHEST_MULTIPLIER).astype("f4")
        self._logged = np.array([limit.logged for limit in limits], "f4")
        self._steps = np.array([limit.steps for limit in limits], "f4")
        aims = np.array([_aim(dataset, limit) for limit in limits])
        self._room = ((aims - self._logged) / self._steps / self._spread).astype("f4")
        self._fade = min(1.0, _HIGHEST_DISCOUNT / max(request.discount, 1e-9)) ** request.n_step
        going_on = (request.discount**request.n_step) * self._fade
        going_on *= (1 - dataset.terminated.sum() / dataset.n_transitions) ** request.n_step
        mean = _summed(dataset, costs, request).mean(axis=0) / self._spread
        self._horizon = float(1 / (1 - going_on))
        self._mean = mean.astype("f4")
        n_in, n_out = (
            (0, 2 * n * task.actions.size) if task.actions.discrete else (task.actions.size, 2 * n)
        )
        self.critic, self.target_critic = with_target(
            lambda: ObservationMLP(
                agent.settings, task, _LAYERS, n_out, rng, n_other=n_in, layer_norm=True
            )
        )
        self.optimizer = Optimizer("adam", self.critic, _LEARNING_RATE)
        first = math.log(1 + _FIRST_MULTIPLIER / _SMALL_MULTIPLIER)
        self.excess = self.weight("excess", np.zeros(n), trainable=False)
        self.integral = self.weight("integral", np.full(n, first), trainable=False)
        self.gain = self.weight("gain", np.full(n, _HIGHEST_GAIN), trainable=False)

    def call(self) -> tf.Tensor:
        """In standard deviations of the reward, for one of the cost."""
        level = self.integral + _LEAD * self.gain * self._error()
        return _SMALL_MULTIPLIER * (tf.exp(_within_reach(level)) - 1)

    def rewards(self, batch: Transitions, costs: tf.Tensor) -> tf.Tensor:
        return batch.reward - self._charge(costs)

    def expected_charge(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        """For a step that the agent imagines."""
        costs = self._values(self.target_critic, observation, action)[0] + self._mean
        return self._charge(costs * self._spread)

    def update(
        self, agent: CriticAgent, batch: Transitions, costs: tf.Tensor, key: Key, age: tf.Tensor
    ) -> Metrics:
        chosen, following = devices.fused(lambda: agent.own_actions(batch, key))
        metrics = minimize(self.optimizer, lambda: self._loss(batch, costs, following))
        blend(self.target_critic, self.critic, _UPDATE_RATE)

        def sums() -> tf.Tensor:
            own, logged = (
                self._values(self.target_critic, batch.observation, action)[1]
                for action in (chosen, batch.action)
            )
            weight = (
                tf.ones_like(batch.reward) if batch.replay_weight is None else batch.replay_weight
            )
            return tf.reduce_sum(
                weight[:, None] * tf.pad(own - logged, [[0, 0], [0, 1]], constant_values=1), 0
            )

        total = devices.global_sum(devices.fused(sums))
        return metrics | devices.fused(lambda: self._steer(total[:-1] / total[-1], age))

    def _charge(self, costs: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(self() * self._prices * costs, axis=1)

    def _loss(
        self, batch: Transitions, costs: tf.Tensor, following: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        costs /= self._spread
        # The critic gives Q less its usual level, which would take it long to reach.
        level = self._horizon * (self.excess + self._room + self._mean)
        later = self._values(self.target_critic, batch.next_observation, following)[1] + level
        target = costs + self._fade * batch.bootstrap[:, None] * later - level
        now, value = self._values(self.critic, batch.observation, batch.action)
        loss = tf.reduce_mean(tf.square(value - target) + tf.square(now + self._mean - costs))
        return loss, {"cost_critic_loss": loss}

    def _steer(self, added: tf.Tensor, age: tf.Tensor) -> Metrics:
        """`added` is the policy's cost a step less the log's."""
        is_ready = tf.cast(age >= _WARM_UP, tf.float32)
        excess = self.excess + is_ready * _SMOOTHING * (added - self._room - self.excess)
        gain = self.gain * tf.where(excess * self.excess < 0, _GAIN_FALL, _GAIN_RISE)
        self.gain.value.assign(tf.clip_by_value(gain, _LOWEST_GAIN, _HIGHEST_GAIN))
        self.excess.value.assign(excess)
        self.integral.value.assign(_within_reach(self.integral + self.gain * self._error()))
        figures = tf.unstack(self._logged + added * self._spread * self._steps), tf.unstack(self())
        return {
            f"{name}_{index}": value
            for name, values in zip(("estimated_cost", "multiplier"), figures, strict=True)
            for index, value in enumerate(values)
        }

    def _error(self) -> tf.Tensor:
        return tf.clip_by_value(self.excess, -_LARGEST_ERROR, _LARGEST_ERROR)

    def _values(self, critic: Any, observation: tf.Tensor, action: tf.Tensor) -> list[tf.Tensor]:
        features = units.action_features(self._actions, action)
        if not self._actions.discrete:
            return tf.split(critic(observation, features), 2, axis=1)
        each = tf.reshape(critic(observation), (-1, 2 * len(self._room), self._actions.size))
        return tf.split(tf.reduce_sum(each * features[:, None], axis=2), 2, axis=1)


def _within_reach(level: tf.Tensor) -> tf.Tensor:
    return tf.clip_by_value(level, 0.0, math.log(1 + HIGHEST_MULTIPLIER / _SMALL_MULTIPLIER))


def _aim(dataset: Dataset, limit: Outcome) -> float:
    """A little inside the bound, so that a judge can confirm it."""
    costs = dataset.extras[limit.column].astype(float)
    group = holdout.groups(dataset)
    error = np.linalg.norm(np.bincount(group, costs - costs.mean())) / len(costs)
    margin = np.clip(_MARGIN_IN_ERRORS * error, 0.03 * costs.std(), 0.12 * costs.std())
    room = max(limit.bound / limit.steps - costs.min(), 0)
    return limit.bound - limit.steps * float(min(margin, room / 4))


def _step_costs(dataset: Dataset, limits: Sequence[Outcome]) -> np.ndarray:
    """[steps, limits]. A "never" costs 1 where it is broken.

    Where no policy can change an episode's length, a mean's cost is centred. That changes no
    policy's rank, and keeps the agent's values still as the multiplier moves.
    """
    has_set_length = not dataset.terminated.any() or np.ptp(dataset.lengths) == 0
    columns = [dataset.extras[limit.column].astype(float) for limit in limits]
    return np.column_stack(
        [
            values > 0 if limit.kind == "never" else values - has_set_length * values.mean()
            for limit, values in zip(limits, columns, strict=True)
        ]
    ).astype(float)


def _summed(dataset: Dataset, costs: np.ndarray, request: TransitionRequest) -> np.ndarray:
    """Discounted over the steps of a transition, as its reward is."""
    rows, total = np.arange(len(costs)), costs.copy()
    ends = np.repeat(dataset.starts + dataset.lengths, dataset.lengths)
    for ahead in range(1, request.n_step):
        counted = rows[rows + ahead < ends]
        total[counted] += request.discount**ahead * costs[counted + ahead]
    return arrays.aligned(total, np.float32)
