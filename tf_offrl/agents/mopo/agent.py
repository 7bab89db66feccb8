"""Soft actor-critic on short rollouts in learned dynamics, with a penalty where those are unsure.

The paper keeps imagined steps in a buffer, and reads each about once. Here every update imagines
its own, which costs the same and leaves nothing to store.
"""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.agents.mopo.selection import HeldOutRecord
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting
from tf_offrl.core import devices, fields
from tf_offrl.core.agent import Metrics, Phase, Policy
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.history import History
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.actors import GaussianActor
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.dynamics import Dynamics, Prediction
from tf_offrl.networks.initializers import FAN_IN
from tf_offrl.networks.layers import Scalar
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import dynamics
from tf_offrl.ops.backups import td_loss

_HELD_OUT_PERIOD = 10  # One episode in this many judges the dynamics, if there are as many.
_POOR_ERROR = 0.5


@dataclasses.dataclass(frozen=True, kw_only=True)
class MOPO(ActorCriticSettings):
    """Learns the dynamics, and then a policy in them. Each row of a batch starts one rollout.

    An `encoder` serves the actor and the critics, but not the dynamics.
    """

    takes_images: ClassVar[bool] = False
    needs_episodes: ClassVar[bool] = True

    train_steps: int = fields.train_steps(3_200_000)
    batch_size: int = fields.batch_size(48)
    dynamics_steps: int = fields.phase_steps(200_000, "Updates that fit the dynamics, first.")
    dynamics_batch_size: int = fields.batch_size(256)
    dynamics_layers: tuple[int, ...] = fields.layers(200, 200, 200, 200)
    dynamics_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    dynamics_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    n_models: int = setting(7, "Members of the dynamics' ensemble.", at_least=1)
    n_elites: int = setting(5, "The best members, which rollouts follow.", at_least=1)
    rollout_length: int = setting(5, "Imagined steps from a logged state.", at_least=1, at_most=20)
    logged_share: float = setting(0.05, "The logged rows' share of a loss.", at_least=0, below=1)
    penalty: str = setting(
        "noise",
        "'noise' is MOPO's predicted spread; 'value' is MOBILE's disagreement about what follows.",
        choices=("noise", "value"),
    )
    penalty_weight: float = setting(1.0, "Multiplies the penalty on imagined steps.", at_least=0)
    penalty_units: str = setting(
        "training",
        "Measure 'noise' in the normalised units of training, or in the logged ones as MOPO does.",
        choices=("training", "logged"),
    )
    n_value_samples: int = setting(10, "Draws a member in the 'value' penalty.", at_least=1)
    actor_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    alpha_entropy: float = fields.alpha_entropy(1.0)
    train_alpha_entropy: bool = fields.train_alpha_entropy(True)
    target_entropy: float | None = fields.target_entropy()
    alpha_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    alpha_optimizer: fields.OptimizerChoice = fields.network_optimizer()

    def check(self) -> None:
        self.refuse("n_step", because="imagined steps are backed up singly; see rollout_length")
        if not (1 + (self.penalty == "value")) <= self.n_elites <= self.n_models:
            raise InputError("MOPO.n_elites must be at most n_models, and 2 or more for 'value'.")
        if not self.dynamics_steps or not self.discount:
            raise InputError("MOPO.dynamics_steps and MOPO.discount must be above 0.")

    def build(self, task: Task, seed: int) -> "MOPOAgent":
        return MOPOAgent(self, task, np.random.default_rng(seed))


class Rows(NamedTuple):
    """Logged and imagined steps, with each one's weight in the losses."""

    observation: tf.Tensor
    action: tf.Tensor
    reward: tf.Tensor
    bootstrap: tf.Tensor
    next_observation: tf.Tensor
    weight: tf.Tensor


class ClippedActor(GaussianActor):
    def log_std(self, spread: tf.Tensor) -> tf.Tensor:
        return tf.clip_by_value(spread, -5.0, 2.0)


class MOPOAgent(CriticAgent):
    def __init__(self, settings: MOPO, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        history = History(settings.frame_stack, settings.stack_actions)
        self.dynamics, self.best_dynamics = with_target(
            lambda: Dynamics(task, rng, settings.n_models, settings.dynamics_layers, history)
        )
        self.record = HeldOutRecord(settings.n_models, self.dynamics.size + 1)
        self.actor = ClippedActor(settings, task, settings.actor_layers, rng, FAN_IN)
        self.critics, self.target_critics = with_target(lambda: Critics(settings, task, rng))
        self.log_alpha = Scalar(math.log(max(settings.alpha_entropy, 1e-12)))
        self.dynamics_optimizer = settings.optimizer_for(
            "dynamics", self.dynamics, decay_steps=settings.dynamics_steps
        )
        self.actor_optimizer = settings.optimizer_for(
            "actor", self.actor, decay_steps=settings.train_steps - settings.dynamics_steps
        )
        self.critic_optimizer = settings.optimizer_for("critic", self.critics)
        self.alpha_optimizer = settings.optimizer_for("alpha", self.log_alpha)

    def phases(self) -> list[Phase]:
        settings, n_steps = self.settings, self.settings.dynamics_steps
        request = TransitionRequest(settings.dynamics_batch_size, episode_index=True)
        return [
            Phase("dynamics", n_steps, request, self.fit_dynamics),
            Phase("main", settings.train_steps - n_steps, settings.transitions(), self.update),
        ]

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies("sample")

    def scan_data(self, batches: Callable[[], Iterator[Transitions]]) -> None:
        self.dynamics.scan_data(batches)

    def runaway_remedy(self, q_mean: float) -> str:
        return f"{'Raise' if q_mean > 0 else 'Lower'} MOPO.penalty_weight."

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        is_poor = "imagined_endings" in metrics and metrics.get("held_out_error", 0) > _POOR_ERROR
        poor = (
            "The dynamics explain under half of what changes in held-out episodes, so the policy "
            "learns in a poor model. Raise MOPO.dynamics_steps, or use an agent with no model."
        )
        return super().warnings(metrics) + ([poor] if is_poor else [])

    @property
    def holds_out(self) -> bool:
        return self.task.episodes is not None and self.task.episodes.count >= _HELD_OUT_PERIOD

    def fit_dynamics(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        assert batch.episode_index is not None
        held = tf.cast(batch.episode_index % _HELD_OUT_PERIOD == 0, tf.float32) * self.holds_out
        metrics = minimize(self.dynamics_optimizer, lambda: self.dynamics.loss(batch, 1 - held))
        rows = metrics.pop("errors"), metrics.pop("endings")
        if self.holds_out:
            metrics |= self.record.note(held, *rows, tf.cast(batch.bootstrap == 0, tf.float32))
        devices.fused(lambda: self.record.keep_best(self.best_dynamics, self.dynamics))
        return metrics

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        rollout_key, critic_key, actor_key = key.split(3)
        rows, metrics = devices.fused(lambda: self.imagine(batch, rollout_key))
        metrics |= minimize(self.critic_optimizer, lambda: self.critic_loss(rows, critic_key))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(rows, actor_key))
        if self.settings.train_alpha_entropy:
            minimize(self.alpha_optimizer, lambda: self.alpha_loss(rows, metrics["entropy"]))
            self.log_alpha.project(-math.inf, math.log(max(self.settings.alpha_entropy, 1.0)))
        self.move_targets(step)
        if self.holds_out:
            metrics["held_out_error"] = tf.reduce_mean(self.record.lowest)
        return metrics | {"alpha_entropy": tf.exp(self.log_alpha())}

    def imagine(self, batch: Transitions, key: Key) -> tuple[Rows, Metrics]:
        """The logged rows, and a rollout from each. Steps after an ending have no weight."""
        settings, length = self.settings, self.settings.rollout_length
        seen, alive = batch.observation, tf.ones_like(batch.reward)
        logged = (batch.action, batch.reward, batch.bootstrap, batch.next_observation)
        steps, notes = [Rows(seen, *logged, alive * settings.logged_share)], []
        elites = self.record.elites(settings.n_elites)
        for step_key in key.split(length):
            action_key, member_key, noise_key, ending_key, penalty_key = step_key.split(5)
            action = self.actor(seen).sample(action_key)
            member = member_key.categorical(1e9 * (elites - 1) * tf.ones_like(alive)[:, None])
            step = self.best_dynamics.step(seen, action, member, noise_key)
            penalty = settings.penalty_weight * (
                self.value_penalty(seen, action, step.prediction, elites, penalty_key)
                if settings.penalty == "value"
                else self.noise_penalty(step.prediction)
            )
            goes_on = tf.cast(ending_key.uniform(alive.shape) >= step.ending, tf.float32)
            reward = step.reward - penalty
            if self.multipliers is not None:
                reward -= self.multipliers.expected_charge(seen, action)
            outcome = (reward, settings.discount * goes_on, step.next_observation)
            steps.append(Rows(seen, action, *outcome, alive * (1 - settings.logged_share) / length))
            notes.append(alive * tf.stack([penalty, step.reward, 1 - goes_on]))
            seen, alive = step.next_observation, alive * goes_on
        # Each start's steps stay together, so that replicas draw the noise of one device.
        stacked = (tf.stack(column, axis=1) for column in zip(*steps, strict=True))
        rows = Rows(*(tf.reshape(column, (-1, *column.shape[2:])) for column in stacked))
        means = tf.unstack(tf.reduce_mean(notes, axis=(0, 2)))
        metrics = dict(zip(("penalty", "imagined_reward", "imagined_endings"), means, strict=True))
        return rows._replace(weight=rows.weight * (1 + length)), metrics

    def noise_penalty(self, prediction: Prediction) -> tf.Tensor:
        """max_k |sigma_k|."""
        if self.settings.penalty_units == "training":
            return dynamics.largest_noise(prediction.std)
        chosen = self.task.normalization
        scales = np.array(chosen.observation_scale or np.ones(self.dynamics.size), np.float32)
        return dynamics.largest_noise(prediction.std * [*scales * chosen.reward_scale, 1])

    def value_penalty(
        self,
        seen: tf.Tensor,
        action: tf.Tensor,
        prediction: Prediction,
        elites: tf.Tensor,
        key: Key,
    ) -> tf.Tensor:
        """The elites' standard deviation of mean_j min_k Qbar_k(s'_j, b_j)."""
        (n_models, n_rows, size), n_draws = prediction.mean.shape, self.settings.n_value_samples
        noise_key, action_key = key.split(2)
        mean, std = (tf.transpose(x, (1, 0, 2))[:, :, None] for x in vars(prediction).values())
        changes = mean + std * noise_key.normal([n_rows, n_models, n_draws, size])
        before = (
            tf.reshape(tf.tile(x, [1, n_models * n_draws]), (-1, x.shape[1]))
            for x in (seen, action)
        )
        following, _ = self.best_dynamics.outcome(*before, tf.reshape(changes, (-1, size)))
        values = self.target_critics.lowest(following, self.actor(following).sample(action_key))
        by_member = tf.transpose(tf.reshape(values, (n_rows, n_models, n_draws)), (1, 0, 2))
        return dynamics.value_disagreement(by_member, elites)

    def critic_loss(self, rows: Rows, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k - y)^2, with V(s') = min_k Qbar_k(s', b) - alpha log pi(b|s').

        MOBILE has no entropy term, and floors y at the least that the logged rewards could earn.
        """
        q, log_prob = self._sampled(self.target_critics, rows.next_observation, key)
        is_mobile, bounds = self.settings.penalty == "value", self.value_range()
        value = q if is_mobile else q - tf.exp(self.log_alpha()) * log_prob
        target = self.as_target(rows.reward + rows.bootstrap * value)
        if is_mobile and bounds:
            target = tf.maximum(target, bounds[0])
        return td_loss(self.critics(rows.observation, rows.action), target, rows.weight)

    def actor_loss(self, rows: Rows, key: Key) -> tuple[tf.Tensor, Metrics]:
        """mean(alpha log pi(b|s) - min_k Q_k(s, b)), b ~ pi."""
        q, log_prob = self._sampled(self.critics, rows.observation, key)
        loss = tf.reduce_mean(rows.weight * (tf.exp(self.log_alpha()) * log_prob - q))
        return loss, {"actor_loss": loss, "entropy": -tf.reduce_mean(rows.weight * log_prob)}

    def alpha_loss(self, rows: Rows, entropy: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
        """log alpha (H(pi) - target), over the rows that count."""
        target = self.settings.target_entropy
        target = -self.task.actions.size if target is None else target
        return self.log_alpha() * (entropy - target * tf.reduce_mean(rows.weight)), {}

    def _sampled(self, critics: Critics, seen: tf.Tensor, key: Key) -> tuple[tf.Tensor, tf.Tensor]:
        policy = self.actor(seen)
        raw = policy.sample_raw(key)
        return critics.lowest(seen, tf.tanh(raw)), policy.log_prob(raw)
