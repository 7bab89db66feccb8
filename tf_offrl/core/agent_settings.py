"""What the settings of every agent have in common."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tf_offrl.base import keras_objects
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.core import fields
from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.core.task import Task

if TYPE_CHECKING:
    from tf_offrl.core.agent import Agent
    from tf_offrl.core.updates.optimizers import Optimizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """An algorithm's settings. A subclass adds its fields and says how to `build` its agent."""

    takes_continuous_actions: ClassVar[bool] = True
    takes_discrete_actions: ClassVar[bool] = False
    takes_images: ClassVar[bool] = False
    takes_action_masks: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True
    reads_rewards: ClassVar[bool] = False  # Whether its policies take `previous_reward`.
    needs_episodes: ClassVar[bool] = False  # Whether it reads `task.episodes`.
    handles_limits: ClassVar[bool] = False  # Whether it keeps `task.limits` by itself.
    # Each instance has its own, so that a stored run can keep what its program left unset.
    given_: ClassVar[frozenset[str]] = frozenset()
    from_gin_: ClassVar[bool] = False

    train_steps: int = fields.train_steps(500_000)
    batch_size: int = fields.batch_size(256)
    optimizer: str | Any = setting(
        "adam", "A Keras optimiser or its name, for every network.", choices=fields.OPTIMIZERS
    )
    adamw_decay: float = setting(0.004, "The weight decay of the name 'adamw'.", at_least=0)
    encoder: Any = setting(None, "A Keras model from the observation to features.")
    dtype_policy: str | None = setting(
        None,
        "The Keras precision policy of the updates; None is Keras's global one.",
        choices=(None, "float32", "mixed_bfloat16"),
    )
    frame_stack: int = setting(
        1, "Latest observations that the agent sees together.", at_least=1, at_most=32
    )
    stack_actions: bool = setting(False, "Also show the actions between the stacked observations.")
    random_shift: int | None = setting(
        None,
        "Pixels that images move in training; None is a twentieth of the side, or with discrete "
        "actions 0.",
        at_least=0,
    )
    normalize_observations: bool = setting(
        True, "Standardise observations by the data's mean and spread."
    )
    reward_tune: str = fields.reward_tune("mean_abs")
    reward_shift: float = setting(0.0, "Subtracted from rewards after reward_tune.")
    reward_scale: float = setting(1.0, "Multiplies rewards after reward_shift.", above=0)
    default_policy: str | None = setting(None, "The policy to report; None is the agent's first.")
    evaluate_alternatives: bool = setting(True, "Evaluate other policies beside the default.")

    def __new__(cls, *arguments: Any, **given: Any) -> Self:
        settings = super().__new__(cls)
        object.__setattr__(settings, "given_", frozenset(given))
        return settings

    def __post_init__(self) -> None:
        for name, value in self.values().items():
            if name.endswith("optimizer") and isinstance(value, str):
                object.__setattr__(self, name, value.lower())  # Keras takes any letter case.
        super().__post_init__()
        for name, steps in self._phase_lengths().items():
            self.require_within_run(name, steps)
        agent, encoder = type(self).__name__, self.encoder
        if encoder is not None and not isinstance(encoder, keras_objects.Template):
            raise InputError(f"{agent}.encoder must be a Keras model, not {encoder!r}.")
        if self.stack_actions and self.frame_stack == 1:
            raise InputError(f"{agent}.stack_actions needs a frame_stack of 2 or more.")

    @property
    def accepts_constant_returns(self) -> bool:
        """Whether a reward_tune that would divide by zero leaves the scale alone, or is refused."""
        return self.reward_tune == "mean_abs"  # Rewards that are all 0 have no unit to remove.

    def build(self, task: Task, seed: int) -> "Agent":
        """`task` describes observations as the agent sees them, with any history stacked."""
        raise NotImplementedError(f"{type(self).__name__} must define build(task, seed).")

    def optimizer_for(self, name: str, networks: Any, **options: Any) -> "Optimizer":
        """Reads `<name>_learning_rate`, and any `<name>_optimizer` and `<name>_weight_decay`."""
        from tf_offrl.core.updates.optimizers import for_network

        return for_network(self, name, networks, **options)

    def templates(self) -> dict[str, keras_objects.Template]:
        """The settings that hold Keras objects."""
        return {k: v for k, v in self.values().items() if isinstance(v, keras_objects.Template)}

    def batch_sizes(self) -> list[int]:
        return [
            getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.name == "batch_size" or field.metadata.get("description") == fields.BATCH_SIZE
        ]

    def with_total_steps(self, total: int) -> Self:
        """These settings with every phase scaled in proportion, and none scaled away."""
        lengths = {
            name: max(steps * total // self.train_steps, min(steps, 1))
            for name, steps in self._phase_lengths().items()
        }
        return dataclasses.replace(self, train_steps=total, **lengths)  # type: ignore[arg-type]

    def require_within_run(self, name: str, steps: int) -> None:
        if steps > self.train_steps:
            agent = type(self).__name__
            raise InputError(
                f"{agent}.{name} ({steps:,}) is more than {agent}.train_steps "
                f"({self.train_steps:,}). Shorten it, or use --total_train_steps, which scales "
                "every phase."
            )

    def refuse(self, *names: str, because: str) -> None:
        """Raises InputError if any of these settings has been changed."""
        for name in names:
            if getattr(self, name) != (default := self.__dataclass_fields__[name].default):
                raise InputError(f"{type(self).__name__}.{name} must stay {default!r}: {because}.")

    def choose_goal(self, observations: ObservationLayout) -> tuple[int, ...]:
        """The columns that form a goal, if the agent's policies take one."""
        return ()

    def check_task(self, task: Task) -> None:
        """Raises InputError if this algorithm cannot learn `task`."""
        agent = type(self).__name__
        if task.actions.discrete and not self.takes_discrete_actions:
            raise InputError(
                f"{agent} needs continuous actions, but the actions are discrete "
                f"({task.actions.size} choices). Use an agent for discrete actions. If a table's "
                "whole numbers are amounts, set TableColumns.action_type='continuous'."
            )
        if not task.actions.discrete and not self.takes_continuous_actions:
            raise InputError(
                f"{agent} needs discrete actions, but the actions are continuous. Use another "
                "agent. If a table's numbers are choices, set TableColumns.action_type='discrete'."
            )
        if task.observations.has_images and not self.takes_images:
            raise InputError(
                f"{agent} cannot take images, and the observations are "
                f"{task.observations.describe()}. Use another agent."
            )

    def _phase_lengths(self) -> dict[str, int]:
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata.get("phase_length")
        }
