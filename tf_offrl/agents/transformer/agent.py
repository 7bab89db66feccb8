"""Training Decision Transformer on windows of the log, and acting on its own last steps."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tf_offrl.agents.transformer.network import Dropout, Transformer, written
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting, with_default
from tf_offrl.core import devices, fields, units
from tf_offrl.core.agent import Agent, Metrics, Phase, Policy, State
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.batches import WindowRequest, Windows
from tf_offrl.core.random import Key
from tf_offrl.core.task import Task
from tf_offrl.core.updates.optimize import minimize
from tf_offrl.networks.encoders import make_encoder
from tf_offrl.networks.layers import Dense, Network
from tf_offrl.ops import choices

_MANY_CUT = 0.2


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecisionTransformer(AgentSettings):
    """Clones actions given the last steps and the return that was still to come.

    The defaults are those of the authors' `gym` model.
    """

    takes_discrete_actions: ClassVar[bool] = True
    takes_images: ClassVar[bool] = True
    takes_action_masks: ClassVar[bool] = True
    reads_rewards: ClassVar[bool] = True
    needs_episodes: ClassVar[bool] = True

    train_steps: int = fields.train_steps(100_000)
    warmup_steps: int = fields.phase_steps(10_000, "Updates over which the rate rises.")
    batch_size: int = fields.batch_size(64)
    reward_tune: str = fields.reward_tune("none")
    optimizer: str | Any = with_default(AgentSettings, "optimizer", "adamw")
    adamw_decay: float = with_default(AgentSettings, "adamw_decay", 1e-4)
    actor_learning_rate: fields.Rate = fields.learning_rate(1e-4)
    actor_optimizer: fields.OptimizerChoice = fields.network_optimizer()
    cosine_decay: bool = fields.actor_cosine_decay()
    max_gradient_norm: float = setting(0.25, "For an optimiser that is given by name.", above=0)
    context_length: int = setting(20, "The most steps that it sees.", at_least=1, at_most=1000)
    width: int = setting(128, "Numbers in a token.", at_least=2)
    n_blocks: int = setting(3, "Blocks of attention.", at_least=1)
    n_heads: int = setting(1, "Heads of attention.", at_least=1)
    dropout: float = setting(0.1, "Every dropout's rate.", at_least=0, below=1)
    positions: str = setting(
        "step",
        "'step' learns a vector for each step number; 'distance' only fades earlier tokens, "
        "which suits short runs and logs whose step numbers mean nothing.",
        choices=("step", "distance"),
    )
    use_cache: bool = setting(
        True, "Act from a cache, keeping half the context when it fills; or rerun all of it."
    )
    target_return: float | None = setting(None, "The return to ask for; None is the log's best.")
    target_returns: tuple[float, ...] = setting((), "Others, evaluated beside the default.")

    def check(self) -> None:
        because = "it scales returns itself, and takes targets in the logged units"
        self.refuse("reward_tune", "reward_shift", "reward_scale", because=because)
        self.refuse("random_shift", because="its images are not shifted")
        if self.width % self.n_heads:
            raise InputError("DecisionTransformer.width must be a multiple of n_heads.")

    def build(self, task: Task, seed: int) -> Agent:
        return TransformerAgent(self, task, np.random.default_rng(seed))


class SequenceActor(Network):
    """Inputs are [batch, steps, ...]. The output is an action before tanh, or logits."""

    def __init__(self, settings: DecisionTransformer, task: Task, rng: np.random.Generator) -> None:
        super().__init__()
        assert task.episodes is not None
        width, by_step = settings.width, settings.positions == "step"
        self._return_scale = task.episodes.largest_return_to_go or 1.0
        self.encoder = make_encoder(settings, task, rng)
        self.of_return, self.of_state, self.of_action = (
            Dense(size, width, rng) for size in (1, self.encoder.size, task.actions.size)
        )
        self.of_step = (
            self.weight("of_step", rng.normal(size=(task.episodes.longest, width)))
            if by_step
            else None
        )
        self.transformer = Transformer(
            width, settings.n_blocks, settings.n_heads, rng, fades=not by_step
        )
        self.head = Dense(width, task.actions.size, rng)

    def embed(self, returns: tf.Tensor, seen: tf.Tensor, actions: tf.Tensor) -> list[tf.Tensor]:
        features = self.encoder(tf.reshape(seen, (-1, *seen.shape[2:])))
        return [
            self.of_return(returns[..., None] / self._return_scale),
            self.of_state(tf.reshape(features, (-1, seen.shape[1], self.encoder.size))),
            self.of_action(actions),
        ]

    def position(self, steps: tf.Tensor) -> Any:
        """Steps past the longest logged episode share its last vector."""
        if self.of_step is None:
            return 0.0
        table = tf.convert_to_tensor(self.of_step)
        return tf.gather(table, tf.maximum(tf.minimum(steps, table.shape[0] - 1), 0))

    def call(
        self,
        returns: tf.Tensor,
        seen: tf.Tensor,
        actions: tf.Tensor,
        steps: tf.Tensor,
        drop: Dropout,
    ) -> tf.Tensor:
        position = self.position(steps)
        tokens = tf.concat([x + position for x in self.embed(returns, seen, actions)], axis=-1)
        interleaved = tf.reshape(tokens, (-1, 3 * tokens.shape[1], tokens.shape[2] // 3))
        return self.head(self.transformer(interleaved, drop)[0])


class TransformerAgent(Agent):
    def __init__(self, settings: DecisionTransformer, task: Task, rng: np.random.Generator) -> None:
        assert task.episodes is not None
        self.settings, self.task, self.episodes = settings, task, task.episodes
        self.actor = SequenceActor(settings, task, rng)
        decay_steps = (settings.train_steps - settings.warmup_steps) * settings.cosine_decay
        self.actor_optimizer = settings.optimizer_for(
            "actor",
            self.actor,
            warmup_steps=settings.warmup_steps,
            decay_steps=decay_steps,
            global_clipnorm=settings.max_gradient_norm,
        )

    def phases(self) -> list[Phase]:
        settings = self.settings
        request = WindowRequest(settings.batch_size, settings.context_length, every_step=True)
        return [Phase("main", settings.train_steps, request, self.update)]

    def warnings(self, metrics: Mapping[str, Any]) -> list[str]:
        cut = (
            f"{self.episodes.cut_share:.0%} of the episodes were cut short at varying lengths, so "
            "their returns tell more about their lengths than about their actions. An agent with "
            "a critic suits such logs better."
        )
        return [cut] if self.episodes.cut_share > _MANY_CUT else []

    def update(self, batch: Windows, key: Key, step: tf.Tensor) -> Metrics:
        real_share = devices.global_mean(lambda: batch.real)
        return minimize(self.actor_optimizer, lambda: self.actor_loss(batch, real_share, key))

    def actor_loss(
        self, batch: Windows, real_share: tf.Tensor, key: Key
    ) -> tuple[tf.Tensor, Metrics]:
        """The mean over real steps of avg (tanh(head) - a)^2, or of -log softmax(head)[a]."""
        layout, drop = self.task.actions, Dropout(self.settings.dropout, key)
        taken = units.action_features(layout, batch.actions)
        head = self.actor(batch.returns_to_go, batch.observations, taken, batch.step_numbers, drop)
        if layout.discrete:
            log_probs = choices.log_probs(head, batch.action_mask)
            errors = -tf.reduce_sum(tf.where(taken > 0, log_probs, 0.0), axis=-1)
        else:
            errors = tf.reduce_mean(tf.square(tf.tanh(head) - taken), axis=-1)
        loss = tf.reduce_mean(batch.real * errors) / real_share
        return loss, {"actor_loss": loss}

    def policies(self) -> dict[str, Policy]:
        others = [{"target_return": target} for target in self.settings.target_returns]
        main = {"main": self._policy(draws=False, evaluated=[{}, *others])}
        if not self.task.actions.discrete:
            return main
        return main | {"sample": self._policy(draws=True, evaluated=())}

    def _policy(self, *, draws: bool, evaluated: Any) -> Policy:
        layout, target = self.task.actions, self.settings.target_return

        def after_action(state: State, action: tf.Tensor) -> State:
            return state | {"last_action": units.action_features(layout, action)}

        def act(observation: tf.Tensor, state: State, key: Key, **given: tf.Tensor) -> Any:
            action, state = self.read(observation, state, **given)
            if layout.discrete:
                action = key.categorical(action) if draws else choices.best(action)
            return action, after_action(state, action)

        def density(observation: tf.Tensor, state: State, key: Key, **given: tf.Tensor) -> Any:
            return choices.distribution(self.read(observation, state, **given)[0])

        return Policy(
            act,
            self.initial_state,
            parameters={"target_return": self.episodes.best_return if target is None else target},
            evaluated=evaluated,
            distribution=density if layout.discrete else None,
            after_action=after_action,
        )

    def initial_state(self, n: Any) -> State:
        """`tokens` holds the context from its first slot on, and `n_kept` counts its steps."""
        settings, n_slots = self.settings, 3 * self.settings.context_length
        shapes = {"step": [], "n_kept": [], "earned": [], "last_action": [self.task.actions.size]}
        shapes["tokens"] = [n_slots, settings.width]
        if settings.use_cache:
            shapes["cache"] = [settings.n_blocks, n_slots, 2 * settings.width]
        return {name: tf.zeros([n, *shape]) for name, shape in shapes.items()}

    def read(
        self,
        observation: tf.Tensor,
        state: State,
        target_return: tf.Tensor,
        previous_reward: tf.Tensor,
        action_mask: choices.Mask = None,
    ) -> tuple[tf.Tensor, State]:
        """Adds (a_{t-1}, R_t, s_t) to the context, and gives the action or its logits."""
        actor, length, step = self.actor, self.settings.context_length, state["step"]
        earned = state["earned"] + tf.where(step > 0, previous_reward, 0.0)
        # Costs raise what is still wanted. Beyond the log, actions worsen and cost still more.
        most = tf.maximum(target_return, self.episodes.highest_return_to_go)
        inputs = (tf.minimum(target_return - earned, most), observation, state["last_action"])
        wanted, seen, taken = actor.embed(*(x[:, None] for x in inputs))
        numbers = tf.cast(step[:, None] - [1.0, 0.0, 0.0], tf.int32)
        new = tf.concat([taken, wanted, seen], axis=1) + actor.position(numbers)
        # A cache cannot slide: its deeper entries would carry what they read from dropped steps.
        n_dropped = length - length // 2 if self.settings.use_cache else 1
        full = state["n_kept"] >= length
        shifted = tf.concat(tf.split(state["tokens"], [3 * n_dropped, -1], axis=1)[::-1], axis=1)
        n_kept = state["n_kept"] - tf.where(full, float(n_dropped), 0.0)
        slots = 3 * n_kept[:, None] + [-1.0, 0.0, 1.0]
        tokens = written(tf.where(full[:, None, None], shifted, state["tokens"]), new, slots)
        state = state | {"step": step + 1, "n_kept": n_kept + 1, "earned": earned, "tokens": tokens}
        if self.settings.use_cache:
            old = state["cache"]
            cache = tf.cond(
                tf.reduce_any(full),
                lambda: tf.where(full[:, None, None, None], actor.transformer(tokens)[1], old),
                lambda: old,
            )
            output, state["cache"] = actor.transformer.extend(new, slots, cache)
        else:
            newest = tf.one_hot(tf.cast(n_kept, tf.int32), length)[:, None]
            output = tf.matmul(newest, actor.transformer(tokens)[0])
        head = actor.head(output[:, 0])
        is_discrete = self.task.actions.discrete
        return choices.masked(head, action_mask) if is_discrete else tf.tanh(head), state
