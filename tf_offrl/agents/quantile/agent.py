"""The quantile agent's losses, update and policies."""

import math
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.agents.quantile.heads import Atoms, EvenFractions, ProposedFractions, RandomFractions
from tf_offrl.agents.quantile.networks import FixedQuantiles, ImplicitQuantiles
from tf_offrl.agents.quantile.settings import FQF, IQN, QRDQN
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import PRIORITIES, Agent, Metrics, Phase, Policy, State
from tf_offrl.core.batches import Priorities, TransitionRequest, Transitions
from tf_offrl.core.history import with_frame_history
from tf_offrl.core.optimize import Optimizer, apply, blend, every, gradients
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.mlp import with_target
from tf_offrl.ops import quantiles


class QuantileAgent(Agent):
    def __init__(self, settings: Any, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task

        def network() -> FixedQuantiles | ImplicitQuantiles:
            encoder = make_encoder(task, settings.frame_stack, settings.encoder_layers, rng)
            if isinstance(settings, QRDQN):
                return FixedQuantiles(
                    encoder, settings.critic_layers, settings.n_quantiles, task.actions.size, rng
                )
            return ImplicitQuantiles(
                encoder, settings.critic_layers, settings.n_cosines, task.actions.size, rng
            )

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
        if isinstance(settings, IQN):
            self.head = RandomFractions(settings)
        elif isinstance(settings, FQF):
            self.head = ProposedFractions(settings, self.critic.encoder.size, rng)
            # Keras adds epsilon inside the root, so this is PyTorch's 1e-5.
            rate = settings.proposal_learning_rate
            self.optimizers.append(Optimizer("rmsprop", self.head, rate, epsilon=1e-10, rho=0.95))

    def phases(self) -> list[Phase]:
        settings = self.settings
        priorities = Priorities(
            settings.priority_exponent, settings.replay_beta, settings.replay_beta_updates
        )
        request = TransitionRequest(
            settings.batch_size,
            settings.discount,
            settings.n_step,
            settings.frame_stack,
            priorities=priorities if settings.prioritized_replay else None,
        )
        return [Phase("main", settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        settings = self.settings

        def greedy(observation: tf.Tensor, key: Key) -> tf.Tensor:
            action = self._best(observation)
            return (
                self._or_random(action, settings.eval_epsilon, key)
                if settings.eval_epsilon
                else action
            )

        def explore(observation: tf.Tensor, key: Key, env_step: tf.Tensor) -> tf.Tensor:
            return self._or_random(self._best(observation), settings.epsilon(env_step, tf), key)

        policies = {
            "greedy": Policy.stateless(greedy, explain=self.explain),
            "cvar": Policy.stateless(
                lambda observation, key, level: self._best(observation, level),
                parameters={"level": settings.cvar_level},
                explain=self.explain,
                check_parameters=_check_level,
            ),
            # Outside online training the schedule has run its course.
            "explore": Policy.stateless(explore, parameters={"env_step": 1e9}, evaluated=()),
        }
        return with_frame_history(policies, self.task, settings.frame_stack)

    def exploration_metrics(self, env_step: int) -> dict[str, float]:
        return {"epsilon": self.settings.epsilon(env_step, math)}

    def explain(self, observation: tf.Tensor, state: State, key: Key, **parameters: Any) -> Metrics:
        """The return's distribution, in the units of the tuned rewards."""
        atoms, values = self._distribution(observation)
        rows = tf.zeros_like(values[..., 0])
        return {
            "fractions": atoms.fractions + rows,
            "masses": atoms.masses + rows,
            "quantiles": tf.transpose(values, (0, 2, 1)),
            "q": _mean(values, atoms.masses),
        }

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        settings = self.settings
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
        blend(
            self.target_critic,
            self.critic,
            every(settings.update_freq, step + 1, settings.update_rate),
        )
        return metrics

    def loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """The fraction loss reaches only the proposal layer, and the others never reach it."""
        settings, (atoms_key, choice_key) = self.settings, key.split(2)
        logged = tf.one_hot(batch.action, self.task.actions.size)
        features = self.critic.encoder(batch.observation)
        atoms, target_atoms = self.head.learning(features, atoms_key)
        values = self.critic(features, atoms.fractions)
        taken, q = _of(values, logged), _mean(values, atoms.masses)
        targets = self.targets(batch, target_atoms, choice_key)
        errors = quantiles.quantile_loss(
            taken, atoms.fractions, targets, target_atoms.masses, settings.kappa
        )
        penalty = quantiles.conservative_penalty(q, logged)
        cost = errors if self.task.online else errors + settings.cql_alpha * penalty
        disorder = (taken[:, 1:] - taken[:, :-1]) * (
            atoms.fractions[:, 1:] - atoms.fractions[:, :-1]
        ) < 0
        metrics = {
            "quantile_loss": tf.reduce_mean(errors),
            "cql_loss": tf.reduce_mean(penalty),
            "q_mean": tf.reduce_mean(q),
            "q_data": tf.reduce_mean(tf.reduce_sum(q * logged, axis=-1)),
            "q_target_mean": tf.reduce_mean(tf.reduce_sum(targets * target_atoms.masses, axis=-1)),
            "crossing_rate": tf.reduce_mean(tf.cast(disorder, tf.float32)),
            "action_shares": tf.reduce_mean(tf.one_hot(tf.argmax(q, axis=-1), q.shape[-1]), axis=0),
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
        best = tf.one_hot(tf.argmax(q, axis=-1), q.shape[-1])
        following = _of(self.target_critic(target_features, atoms.fractions), best)
        return tf.stop_gradient(batch.reward[:, None] + batch.bootstrap[:, None] * following)

    def fraction_loss(
        self, features: tf.Tensor, at_midpoints: tf.Tensor, logged: tf.Tensor
    ) -> tuple[tf.Tensor, Metrics]:
        """It only carries a gradient: its value need not fall. Watch fraction_grad_abs."""
        log_masses = self.head.log_masses(features)
        masses = tf.exp(log_masses)
        inner_edges = quantiles.edges_of(masses)[:, :-1]
        at_edges = _of(self.critic(features, inner_edges), logged)
        slopes = tf.stop_gradient(quantiles.wasserstein_slopes(at_edges, at_midpoints))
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

    def _best(self, observation: tf.Tensor, level: tf.Tensor | None = None) -> tf.Tensor:
        atoms, values = self._distribution(observation)
        masses = atoms.masses if level is None else quantiles.tail_masses(atoms.masses, level)
        return tf.argmax(_mean(values, masses), axis=-1, output_type=tf.int32)

    def _or_random(self, action: tf.Tensor, epsilon: Any, key: Key) -> tf.Tensor:
        (chance_key, action_key), shape = key.split(2), shape_of(action)
        random = action_key.integers(shape, self.task.actions.size)
        return tf.where(chance_key.uniform(shape) < epsilon, random, action)


def _mean(values: tf.Tensor, masses: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * masses[..., None], axis=1)


def _of(values: tf.Tensor, one_hot_action: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(values * one_hot_action[:, None], axis=-1)


def _check_level(level: float) -> None:
    if not 0 < level <= 1:
        raise InputError(f"cvar's level must be above 0 and at most 1, not {level:g}.")
