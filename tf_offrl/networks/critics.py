"""Ensembles of action-value networks."""

from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core.mixed_scores import score_nearest
from tf_offrl.core.task import Task
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.initializers import FAN_IN, Init
from tf_offrl.networks.layers import Network
from tf_offrl.networks.mlp import MLP, beside, is_worth_sharing
from tf_offrl.ops.backups import pick


class Critics(Network):
    """Scores actions of shape [batch, size] or [batch, n, size]. The ensemble is the first axis."""

    def __init__(
        self,
        settings: Any,
        task: Task,
        rng: np.random.Generator,
        init: Init = FAN_IN,
        *,
        action_size: int | None = None,
        chunk_size: int = 1,
        **options: Any,
    ) -> None:
        """Reads `n_critics`, `critic_layers` and `critic_layer_norm`. Members share an encoder.

        They score `chunk_size` actions in a row, each snapped if it is mixed. `action_size` is for
        scoring anything else, such as an action beside a goal, which they take as it is.
        """
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        n_in = self.encoder.size + (action_size or chunk_size * task.actions.size)
        self._mixed = task.actions if task.actions.mixed and not action_size else None
        options["layer_norm"] = settings.critic_layer_norm
        self.members = [
            MLP(n_in, settings.critic_layers, 1, rng, init, **options)
            for _ in range(settings.n_critics)
        ]

    def call(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._values(self.members, observation, action)

    def first(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return self._values([self.members[0]], observation, action)[0]

    def lowest(self, observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        return tf.reduce_min(self(observation, action), axis=0)

    def best_of(self, observation: tf.Tensor, candidates: tf.Tensor) -> tf.Tensor:
        """The candidate that the first critic, not the lowest, values most."""
        return pick(candidates, tf.argmax(self.first(observation, candidates), axis=1))

    def _values(self, members: list[MLP], observation: tf.Tensor, action: tf.Tensor) -> tf.Tensor:
        features = self.encoder(observation)

        def score(action: tf.Tensor) -> tf.Tensor:
            if is_worth_sharing(features, action):
                values = [member.call_beside(features, action) for member in members]
            else:
                inputs = beside(features, action)
                values = [member(inputs) for member in members]
            return tf.squeeze(tf.stack(values), -1)

        return score_nearest(self._mixed, score, action) if self._mixed else score(action)


class ChoiceCritics(Network):
    """A value for each discrete action, [critics, batch, choices]. Members share an encoder."""

    def __init__(self, settings: Any, task: Task, n_critics: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.encoder = make_encoder(settings, task, rng)
        sizes = (self.encoder.size, settings.critic_layers, task.actions.size)
        self.members = [
            MLP(*sizes, rng, layer_norm=settings.critic_layer_norm) for _ in range(n_critics)
        ]

    def call(self, observation: tf.Tensor) -> tf.Tensor:
        features = self.encoder(observation)
        return tf.stack([member(features) for member in self.members])
