"""The conditional variational autoencoder that BCQ and BEAR use as a behaviour model."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tf_offrl.core.agent import Metrics
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.random import Key, shape_of
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import Init
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import MLP, beside
from tf_offrl.ops.gaussians import kl_from_unit_normal


class ActionVAE(Network):
    def __init__(
        self,
        settings: AgentSettings,
        task: Task,
        hidden: Sequence[int],
        rng: np.random.Generator,
        init: Init,
    ) -> None:
        super().__init__()
        self.features = make_encoder(settings, task, rng)
        n_observations, n_actions = self.features.size, task.actions.size
        self.n_latent = 2 * n_actions
        self.encoder = MLP(n_observations + n_actions, hidden, 2 * self.n_latent, rng, init)
        self.decoder = MLP(n_observations + self.n_latent, hidden, n_actions, rng, init)

    def loss(
        self, observation: tf.Tensor, action: tf.Tensor, key: Key, kl_weight: float
    ) -> tuple[tf.Tensor, Metrics]:
        """(tanh decode(s, z) - a)^2 + w KL(q(z | s, a) || N(0, 1)), averaged over all entries."""
        features = self.features(observation)
        mean, log_std = tf.split(self.encoder(beside(features, action)), 2, axis=-1)
        log_std = tf.clip_by_value(log_std, -4.0, 15.0)
        latent = mean + tf.exp(log_std) * key.normal(shape_of(mean))
        decoded = tf.tanh(self.decoder(beside(features, latent)))
        reconstruction = tf.reduce_mean(tf.square(decoded - action))
        kl = tf.reduce_mean(kl_from_unit_normal(mean, log_std))
        loss = reconstruction + kl_weight * kl
        return loss, {"vae_loss": loss, "reconstruction_loss": reconstruction, "kl_loss": kl}

    def propose(self, observation: tf.Tensor, n: int, key: Key) -> tf.Tensor:
        """[batch, n, size] likely actions, before tanh."""
        latent = key.normal([shape_of(observation)[0], n, self.n_latent])
        latent = tf.clip_by_value(latent, -0.5, 0.5)
        return self.decoder.call_beside(self.features(observation), latent)
