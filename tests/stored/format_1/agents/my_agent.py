"""An agent from outside the package: cloning that favours the steps with high rewards."""

import dataclasses

import keras
import tensorflow as tf

from tf_offrl import custom


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardWeighted(custom.AgentSettings):
    temperature: float = custom.setting(1.0, "Lower values favour high rewards more.", above=0)
    actor_learning_rate: float = custom.setting(1e-2, "Learning rate.", at_least=0)

    def build(self, task: custom.Task, seed: int) -> custom.Agent:
        return RewardWeightedAgent(self, task, seed)


class RewardWeightedAgent(custom.Agent):
    def __init__(self, settings: RewardWeighted, task: custom.Task, seed: int) -> None:
        self.settings = settings
        hidden, last = (keras.initializers.GlorotUniform(2 * seed + i) for i in range(2))
        self.actor = keras.Sequential(
            [
                keras.Input(task.observations.shape),
                keras.layers.Dense(32, "relu", kernel_initializer=hidden),
                keras.layers.Dense(task.actions.size, "tanh", kernel_initializer=last),
            ]
        )
        self.actor_optimizer = settings.optimizer_for("actor", self.actor)

    def phases(self) -> list[custom.Phase]:
        request = custom.TransitionRequest(self.settings.batch_size)
        return [custom.Phase("main", self.settings.train_steps, request, self.update)]

    def policies(self) -> dict[str, custom.Policy]:
        return {"main": custom.Policy.stateless(lambda observation, key: self.actor(observation))}

    def update(self, batch: custom.Transitions, key: custom.Key, step: tf.Tensor) -> custom.Metrics:
        return custom.minimize(self.actor_optimizer, lambda: self.actor_loss(batch))

    def actor_loss(self, batch: custom.Transitions) -> tuple[tf.Tensor, custom.Metrics]:
        weights = tf.exp(tf.minimum(batch.reward / self.settings.temperature, 5.0))
        errors = tf.reduce_sum(tf.square(self.actor(batch.observation) - batch.action), axis=-1)
        loss = tf.reduce_mean(weights * errors)
        return loss, {"actor_loss": loss}
