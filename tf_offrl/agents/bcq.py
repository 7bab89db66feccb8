"""Batch-constrained Q-learning (Fujimoto, Meger and Precup, arXiv 1812.02900)."""

import dataclasses

import numpy as np
import tensorflow as tf

from tf_offrl.base.settings import setting
from tf_offrl.core import fields
from tf_offrl.core.agent import Metrics, Policy
from tf_offrl.core.batches import Transitions
from tf_offrl.core.critic_agent import ActorCriticSettings, CriticAgent
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.critics import Critics
from tf_offrl.networks.initializers import GLOROT
from tf_offrl.networks.mlp import ObservationMLP, with_target
from tf_offrl.networks.vae import ActionVAE
from tf_offrl.ops.backups import mix, td_loss


@dataclasses.dataclass(frozen=True, kw_only=True)
class BCQ(ActorCriticSettings):
    """Takes the best of a VAE's proposals, each nudged by a perturbation network, the actor."""

    batch_size: int = fields.batch_size(100)
    ensemble_q_lambda: float = fields.ensemble_q_lambda(0.75)
    actor_layers: tuple[int, ...] = fields.layers(400, 300)
    critic_layers: tuple[int, ...] = fields.layers(400, 300)
    vae_layers: tuple[int, ...] = fields.layers(750, 750)
    actor_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    critic_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    vae_learning_rate: fields.Rate = fields.learning_rate(1e-3)
    vae_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    vae_weight_decay: float = fields.weight_decay()
    vae_kl_weight: float = fields.vae_kl_weight()
    phi: float = setting(0.05, "The largest nudge, in half-widths of the action box.", at_least=0)
    n_action_samples: int = setting(10, "Proposals ranked, to act and to back up.", at_least=1)
    use_target_policy: bool = setting(True, "Back up through a target copy of the actor.")

    def build(self, task: Task, seed: int) -> "BCQAgent":
        return BCQAgent(self, task, np.random.default_rng(seed))


class BCQAgent(CriticAgent):
    def __init__(self, settings: BCQ, task: Task, rng: np.random.Generator) -> None:
        super().__init__(settings, task)
        size = task.actions.size
        self.actor, self.target_actor = with_target(
            lambda: ObservationMLP(
                settings, task, settings.actor_layers, size, rng, GLOROT, n_other=size
            )
        )
        self.critics, self.target_critics = with_target(
            lambda: Critics(settings, task, rng, GLOROT)
        )
        self.vae = ActionVAE(settings, task, settings.vae_layers, rng, GLOROT)
        self.actor_optimizer = settings.optimizer_for("actor", self.actor, epsilon=1e-7)
        self.critic_optimizer = settings.optimizer_for("critic", self.critics, epsilon=1e-7)
        self.vae_optimizer = settings.optimizer_for("vae", self.vae, epsilon=1e-7)

    def policies(self) -> dict[str, Policy]:
        def best(observation: tf.Tensor, key: Key) -> tf.Tensor:
            candidates = self.candidates(
                self.actor, observation, self.settings.n_action_samples, key
            )
            return self.critics.best_of(observation, candidates)

        main = Policy.stateless(best, acting_settings=["n_action_samples"])
        return {"main": main, "explore": dataclasses.replace(main, evaluated=())}

    def runaway_remedy(self, q_mean: float) -> str:
        return "Lower BCQ.phi."

    def update(self, batch: Transitions, key: Key, step: tf.Tensor) -> Metrics:
        settings = self.settings
        critic_key, actor_key, vae_key = key.split(3)
        self.move_targets(step)
        metrics = minimize(self.critic_optimizer, lambda: self.critic_loss(batch, critic_key))
        metrics |= minimize(self.actor_optimizer, lambda: self.actor_loss(batch, actor_key))
        return metrics | minimize(
            self.vae_optimizer,
            lambda: self.vae.loss(batch.observation, batch.action, vae_key, settings.vae_kl_weight),
        )

    def critic_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """sum_k mean (Q_k(s, a) - y)^2, with V(s') = max_j mix_k Qbar_k(s', b_j) over proposals."""
        settings, following = self.settings, batch.next_observation
        actor = self.target_actor if settings.use_target_policy else self.actor
        candidates = self.candidates(actor, following, settings.n_action_samples, key)
        values = mix(self.target_critics(following, candidates), settings.ensemble_q_lambda)
        target = self.backup(batch, tf.reduce_max(values, axis=1))
        return td_loss(self.critics(batch.observation, batch.action), target)

    def actor_loss(self, batch: Transitions, key: Key) -> tuple[tf.Tensor, Metrics]:
        """-mean Q_1(s, b), where b is a proposal plus its nudge."""
        action = self.candidates(self.actor, batch.observation, 1, key)
        loss = -tf.reduce_mean(self.critics.first(batch.observation, action))
        return loss, {"actor_loss": loss}

    def candidates(
        self, actor: ObservationMLP, observation: tf.Tensor, n: int, key: Key
    ) -> tf.Tensor:
        proposals = tf.tanh(self.vae.propose(observation, n, key))
        nudge = self.settings.phi * tf.tanh(actor(observation, proposals))
        return tf.clip_by_value(proposals + nudge, -1.0, 1.0)
