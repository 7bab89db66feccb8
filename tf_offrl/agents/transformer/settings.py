"""Decision Transformer's settings. The defaults are those of the authors' `gym` model."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import setting, with_default
from tf_offrl.core import fields
from tf_offrl.core.agent import Agent
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.task import Task


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecisionTransformer(AgentSettings):
    """Clones actions given the last steps and the return that was still to come."""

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
        "'step' learns a vector for each step number; 'distance' only fades earlier tokens.",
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
        from tf_offrl.agents.transformer.agent import TransformerAgent

        return TransformerAgent(self, task, np.random.default_rng(seed))
