"""Behaviour cloning, for continuous and for discrete actions."""

import dataclasses
import math
from typing import ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.history import with_frame_history
from tf_offrl.core.optimize import minimize
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.networks.actors import BoundedActor, mode_and_sample
from tf_offrl.networks.encoders import Classifier
from tf_offrl.networks.mlp import Scalar


@dataclasses.dataclass(frozen=True, kw_only=True)
class BC(AgentSettings):
    """Maximum likelihood. With continuous actions, a trained weight keeps the entropy up."""

    takes_discrete_actions: ClassVar[bool] = True
    takes_images: ClassVar[bool] = True

    train_steps: int = fields.train_steps(300_000)
    actor_layers: tuple[int, ...] = fields.layers(200, 200)
    actor_learning_rate: float = fields.learning_rate(5e-4)
    actor_weight_decay: float = fields.weight_decay()
    alpha_entropy: float = fields.alpha_entropy(1.0)
    train_alpha_entropy: bool = fields.train_alpha_entropy(True)
    target_entropy: float | None = fields.target_entropy()
    alpha_learning_rate: float = fields.learning_rate(5e-4)
    frame_stack: int = fields.frame_stack()

    def build(self, task: Task, seed: int) -> Agent:
        rng = np.random.default_rng(seed)
        if task.actions.discrete:
            return DiscreteBCAgent(self, task, rng)
        if task.observations.is_image or self.frame_stack > 1:
            raise InputError("BC takes images and BC.frame_stack only with discrete actions.")
        return BCAgent(self, task, rng)


class BCAgent(Agent):
    def __init__(self, settings: BC, task: Task, rng: np.random.Generator) -> None:
        self.settings = settings
        self.actor = BoundedActor(task, settings.actor_layers, rng)
        self.alpha_entropy = Scalar(settings.alpha_entropy)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, epsilon=1e-7)
        self.entropy_optimizer = settings.optimizer_for("alpha", self.alpha_entropy, epsilon=1e-7)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        return mode_and_sample(self.actor, "sample")

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        actor_key, entropy_key = key.split(2)
        metrics = minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key))
        if self.settings.train_alpha_entropy:
            metrics |= minimize(
                self.entropy_optimizer, lambda: self.entropy_loss(batch, entropy_key)
            )
            self.alpha_entropy.project(0.0, math.inf)
            metrics["alpha_entropy"] = self.alpha_entropy()
        return metrics

    def actor_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        policy = self.actor(batch.observation)
        own, logged = (
            policy.log_prob(policy.sample_raw(key)),
            policy.log_prob_of_action(batch.action),
        )
        loss = tf.reduce_mean(self.alpha_entropy() * own - logged)
        return loss, {"actor_loss": loss, "actor_norm": self.actor.kernel_norm()}

    def entropy_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = self.alpha_entropy() * excess
        return loss, {"alpha_entropy_loss": loss}


class DiscreteBCAgent(Agent):
    def __init__(self, settings: BC, task: Task, rng: np.random.Generator) -> None:
        self.settings, self.task = settings, task
        self.actor = Classifier(task, settings.frame_stack, settings.actor_layers, rng)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, epsilon=1e-7)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size, frames=self.settings.frame_stack)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        policies = {
            "main": Policy.stateless(lambda seen, key: tf.argmax(self.actor(seen), -1, tf.int32)),
            "sample": Policy.stateless(
                lambda seen, key: key.categorical(self.actor(seen)), evaluated=()
            ),
        }
        return with_frame_history(policies, self.task, self.settings.frame_stack)

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.actor_optimizer, lambda: self.actor_loss(batch))

    def actor_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        logits = self.actor(batch.observation)
        logged = tf.one_hot(batch.action, self.task.actions.size)
        loss = -tf.reduce_mean(tf.reduce_sum(logged * tf.nn.log_softmax(logits), axis=-1))
        right = tf.argmax(logits, -1, tf.int32) == batch.action
        return loss, {"actor_loss": loss, "accuracy": tf.reduce_mean(tf.cast(right, tf.float32))}
