"""Behaviour cloning, for continuous and for discrete actions."""

import dataclasses
import math
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.core import fields
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import TransitionRequest, Transitions
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.core.updates.optimizers import Optimizer
from tf_offrl.networks.actors import ChoiceNetwork, GaussianActor, choice_policies
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.layers import Scalar
from tf_offrl.ops import choices


@dataclasses.dataclass(frozen=True, kw_only=True)
class BC(AgentSettings):
    """Maximum likelihood. With continuous actions, a trained weight keeps the entropy up."""

    takes_discrete_actions: ClassVar[bool] = True
    takes_images: ClassVar[bool] = True
    takes_action_masks: ClassVar[bool] = True
    needs_rewards: ClassVar[bool] = False

    train_steps: int = fields.train_steps(300_000)
    reward_tune: str = fields.reward_tune("none")
    actor_layers: tuple[int, ...] = fields.layers(200, 200)
    actor_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    actor_weight_decay: float = fields.weight_decay()
    cosine_decay: bool = fields.actor_cosine_decay()
    alpha_entropy: float = fields.alpha_entropy(1.0)
    train_alpha_entropy: bool = fields.train_alpha_entropy(True)
    target_entropy: float | None = fields.target_entropy()
    alpha_learning_rate: fields.Rate = fields.learning_rate(5e-4)
    alpha_optimizer: fields.OptimizerChoice = fields.network_optimizer()

    def build(self, task: Task, seed: int) -> Agent:
        rng = np.random.default_rng(seed)
        if task.actions.discrete:
            return DiscreteBCAgent(self, task, rng)
        return BCAgent(self, task, rng)


def _actor_optimizer(settings: BC, actor: Any) -> Optimizer:
    decay_steps = settings.train_steps * settings.cosine_decay
    return settings.optimizer_for("actor", actor, epsilon=1e-7, decay_steps=decay_steps)


class BCAgent(Agent):
    def __init__(self, settings: BC, task: Task, rng: np.random.Generator) -> None:
        self.settings = settings
        self.actor = GaussianActor(settings, task, settings.actor_layers, rng)
        self.alpha_entropy = Scalar(settings.alpha_entropy)
        self.actor_optimizer = _actor_optimizer(settings, self.actor)
        self.entropy_optimizer = settings.optimizer_for("alpha", self.alpha_entropy, epsilon=1e-7)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        return self.actor.policies("sample")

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
        """mean(alpha_entropy log pi(b|s) - log pi(a|s)), b ~ pi."""
        policy = self.actor(batch.observation)
        own, logged = (
            policy.log_prob(policy.sample_raw(key)),
            policy.log_prob_of_action(batch.action),
        )
        loss = tf.reduce_mean(self.alpha_entropy() * own - logged)
        return loss, {"actor_loss": loss, "actor_norm": self.actor.kernel_norm()}

    def entropy_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """alpha_entropy (H(pi) - target)."""
        excess = self.actor(batch.observation).entropy_above(self.settings.target_entropy, key)
        loss = self.alpha_entropy() * excess
        return loss, {"alpha_entropy_loss": loss}


class DiscreteBCAgent(Agent):
    def __init__(self, settings: BC, task: Task, rng: np.random.Generator) -> None:
        self.settings = settings
        self.actor = ChoiceNetwork(settings, task, settings.actor_layers, rng, GLOROT)
        self.actor_optimizer = _actor_optimizer(settings, self.actor)

    def phases(self) -> list[Phase]:
        request = TransitionRequest(self.settings.batch_size)
        return [Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, Policy]:
        main, sample = choice_policies(lambda observation, mask: self.actor(observation))
        return {"main": main, "sample": sample}

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        return minimize(self.actor_optimizer, lambda: self.actor_loss(batch))

    def actor_loss(self, batch: Transitions) -> tuple[tf.Tensor, Metrics]:
        """-mean log softmax(l(s))[a], over the allowed actions."""
        logits = self.actor(batch.observation)
        loss = choices.cloning_loss(logits, batch.action, batch.action_mask)
        right = choices.best(logits, batch.action_mask) == batch.action
        return loss, {"actor_loss": loss, "accuracy": tf.reduce_mean(tf.cast(right, tf.float32))}
