"""The quantile agent's losses, update and policies."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.quantile.heads import Atoms, EvenFractions, ProposedFractions, RandomFractions
from tf_offrl.agents.quantile.networks import FixedQuantiles, ImplicitQuantiles
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import PRIORITIES, Metrics, Phase, Policy, State
from tf_offrl.core.batches import Priorities, Transitions
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import apply, gradients
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import choices, quantiles
from tf_offrl.ops.choices import Mask


class QuantileAgent(CriticAgent):
    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)

        def network() -> FixedQuantiles | ImplicitQuantiles:
            kind = FixedQuantiles if settings.fractions == "even" else ImplicitQuantiles
            encoder = make_encoder(settings, task, rng, settings.encoder_layers)
            return kind(settings, encoder, task.actions.size, rng)

        self.critic, self.target_critic = with_target(network)
        self.optimizers = [
            settings.optimizer_for(
                "critic",
                self.critic,
                epsilon=0.01 / settings.batch_size,
                decay_steps=settings.train_steps * settings.cosine_decay,
            )
        ]
        self.head = EvenFractions(settings.n_quantiles)
        if settings.fractions == "random":
            self.head = RandomFractions(settings)
        elif settings.fractions == "proposed":
            head = functools.partial(ProposedFractions, settings, self.critic.encoder.size, rng)
            if settings.target_fractions == "next":
                self.head, self.target_head = with_target(head)
            else:
                self.head = head()
            # Keras adds epsilon inside the root, so this is PyTorch's 1e-5.
            options = {} if settings.proposal_optimizer else {"epsilon": 1e-10, "rho": 0.95}
            self.optimizers.append(
                settings.optimizer_for("proposal", self.head, default="rmsprop", **options)
            )

    def phases(self) -> list[Phase]:
        settings = self.settings
        priorities = Priorities(
            settings.priority_exponent, settings.replay_beta, settings.replay_beta_updates
        )
        request = settings.transitions(
            priorities=priorities if settings.prioritized_replay else None
        )
        return [Phase("main", settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        settings = self.settings

        def greedy(observation: tf.Tensor, key: Key, action_mask: Mask = None) -> tf.Tensor:
            action = self._best(observation, action_mask)
            if not settings.eval_epsilon:
                return action
            return self._or_random(action, settings.eval_epsilon, action_mask, key)

        def cvar(
            observation: tf.Tensor, key: Key, level: tf.Tensor, action_mask: Mask = None
        ) -> tf.Tensor:
            return self._best(observation, action_mask, level)

        def explore(
            observation: tf.Tensor, key: Key, env_step: tf.Tensor, action_mask: Mask = None
        ) -> tf.Tensor:
            action = self._best(observation, action_mask)
            return self._or_random(action, settings.epsilon(env_step, tf), action_mask, key)

        return {
            "greedy": Policy.stateless(greedy, explain=self.explain),
            "cvar": Policy.stateless(
                cvar,
                parameters={"level": settings.cvar_level},
                explain=self.explain,
                check_parameters=_check_level,
            ),
            # Outside online training the schedule has run its course.
            "explore": Policy.stateless(explore, parameters={"env_step": 1e9}, evaluated=()),
        }

    def runaway_remedy(self, q_mean: float) -> str:
        return f"{'Lower' if q_mean < 0 else 'Raise'} {type(self.settings).__name__}.cql_alpha."

    def exploration_metrics(self, env_step: int) -> dict[str, float]:
        return {"epsilon": self.settings.epsilon(env_step, math)}

    def explain(self, observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Metrics:
        """The return's distribution, on the scale of the logged rewards."""
        atoms, values = self._distribution(observation)
        values /= self.task.normalization.reward_scale
        rows = tf.zeros_like(values[..., 0])
        return {
            "fractions": atoms.fractions + rows,
            "masses": atoms.masses + rows,
            "quantiles": tf.transpose(values, (0, 2, 1)),
            "q": _mean(values, atoms.masses),
        }

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        found, metrics = gradients(self.optimizers, lambda: self.loss(batch, key))
        n_encoder = len(self.critic.encoder.trainable_variables)
        parts = {"encoder": found[0][:n_encoder], "head": found[0][n_encoder:]}
        parts["proposal"] = found[1] if len(found) > 1 else []
        metrics |= {
            f"grad_norm_{name}": tf.linalg.global_norm(part) for name, part in parts.items() if part
        }
        for name, optimizer, group in zip(
            ("critic", "proposal"), self.optimizers, found, strict=False
        ):
            metrics[f"{name}_learning_rate"] = optimizer.learning_rate()
            apply(optimizer, group)
        self.move_targets(step + 1)
        return metrics

    def loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """The quantile Huber loss + cql_alpha (logsumexp Q - Q(s, a)) + FQF's fraction loss.

        The fraction loss reaches only the proposal layer, and the others never reach it.
        """
        settings, (atoms_key, choice_key) = self.settings, key.split(2)
        logged = tf.one_hot(batch.action, self.task.actions.size)
        features = self.critic.encoder(batch.observation)
        atoms, target_atoms = self.head.learning(features, atoms_key)
        if hasattr(self, "target_head"):
            following = self.target_critic.encoder(batch.next_observation)
            _, target_atoms = self.target_head.learning(following, atoms_key)
        values = self.critic(features, atoms.fractions)
        taken, q = _of(values, logged), _mean(values, atoms.masses)
        targets = self.targets(batch, target_atoms, choice_key)
        errors = quantiles.quantile_loss(
            taken, atoms.fractions, targets, target_atoms.masses, settings.kappa
        )
        penalty = choices.surprise(q, batch.action, batch.action_mask)
        cost = errors if self.task.online else errors + settings.cql_alpha * penalty
        disorder = (taken[:, 1:] - taken[:, :-1]) * (
            atoms.fractions[:, 1:] - atoms.fractions[:, :-1]
        ) < 0
        q_data, greedy = choices.entry(q, batch.action), choices.best(q, batch.action_mask)
        metrics = {
            "quantile_loss": tf.reduce_mean(errors),
            "cql_loss": tf.reduce_mean(penalty),
            "q_mean": tf.reduce_mean(choices.masked(q, batch.action_mask, q_data[:, None])),
            "q_data": tf.reduce_mean(q_data),
            "q_target_mean": tf.reduce_mean(tf.reduce_sum(targets * target_atoms.masses, axis=-1)),
            "crossing_rate": tf.reduce_mean(tf.cast(disorder, tf.float32)),
            "action_shares": tf.reduce_mean(tf.one_hot(greedy, q.shape[-1]), axis=0),
        }
        if isinstance(self.head, ProposedFractions):
            fraction_cost, fraction_metrics = self.fraction_loss(features, taken, logged)
            cost, metrics = cost + fraction_cost, metrics | fraction_metrics
        if batch.replay_weight is not None:
            cost, metrics[PRIORITIES] = batch.replay_weight * cost, errors + 1e-5
        return tf.reduce_mean(cost), metrics

    def targets(self, batch: Transitions, atoms: Atoms, key: Key) -> tf.Tensor:
        target_features = self.target_critic.encoder(batch.next_observation)
        chooser = self.critic if self.settings.double_q else self.target_critic
        features = (
            chooser.encoder(batch.next_observation) if self.settings.double_q else target_features
        )
        choice_atoms = self.head.choosing(features, key)
        q = _mean(chooser(features, choice_atoms.fractions), choice_atoms.masses)
        best = tf.one_hot(choices.best(q, batch.next_action_mask), q.shape[-1])
        following = _of(self.target_critic(target_features, atoms.fractions), best)
        return self.as_target(batch.reward[:, None] + batch.bootstrap[:, None] * following)

    def fraction_loss(
        self, features: tf.Tensor, at_midpoints: tf.Tensor, logged: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """sum_i (2 F(tau_i) - F(tauhat_i) - F(tauhat_i-1)) tau_i - ent_coef H, with F held fixed.

        It only carries a gradient: its value need not fall. Watch fraction_grad_abs.
        """
        log_masses = self.head.log_masses(features)
        masses = tf.exp(log_masses)
        inner_edges = quantiles.edges_of(masses)[:, :-1]
        at_edges = _of(self.critic(features, inner_edges), logged)
        flips = self.settings.flip_crossed_slopes
        slopes = tf.stop_gradient(quantiles.wasserstein_slopes(at_edges, at_midpoints, flips))
        entropy = -tf.reduce_sum(masses * log_masses, axis=-1)
        cost = tf.reduce_sum(slopes * inner_edges, axis=-1) - self.settings.ent_coef * entropy
        fractions = tf.reduce_mean(quantiles.midpoints_of(masses), axis=0)
        return cost, {
            "fraction_loss": tf.reduce_mean(cost),
            "fraction_grad_abs": tf.reduce_mean(tf.abs(slopes)),
            "fraction_entropy": tf.reduce_mean(entropy),
            "fraction_max": tf.reduce_max(1 - masses[:, -1] / 2),
            "fractions": fractions,
        }

    def _distribution(self, observation: tf.Tensor) -> tuple[Atoms, tf.Tensor]:
        features = self.critic.encoder(observation)
        atoms = self.head.acting(features)
        return atoms, self.critic(features, atoms.fractions)

    def _best(
        self, observation: tf.Tensor, allowed: Mask, level: tf.Tensor | None = None
    ) -> tf.Tensor:
        atoms, values = self._distribution(observation)
        masses = atoms.masses if level is None else quantiles.tail_masses(atoms.masses, level)
        return choices.best(_mean(values, masses), allowed)

    def _or_random(self, action: tf.Tensor, epsilon: Any, allowed: Mask, key: Key) -> tf.Tensor:
        (chance_key, action_key), shape = key.split(2), shape_of(action)
        if allowed is None:
            random = action_key.integers(shape, self.task.actions.size)
        else:
            random = action_key.categorical(choices.masked(0.0, allowed))
        return tf.where(chance_key.uniform(shape) < epsilon, random, action)


def _mean(values: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * masses[..., None], axis=1)


def _of(values: tf.Tensor, one_hot_action: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * one_hot_action[:, None], axis=-1)


def _check_level(level: float) -> None:
    if not 0 < level <= 1:
        raise InputError(f"cvar's level must be above 0 and at most 1, not {level:g}.")
