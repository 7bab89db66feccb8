"""What the settings of every agent have in common."""

import dataclasses
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.core import fields
from tf_offrl.core.task import Task

if TYPE_CHECKING:
    from tf_offrl.core.agent import Agent
    from tf_offrl.core.optimize import Optimizer

OPTIMIZERS = (
    *("adam", "adamw", "adamax", "nadam", "sgd", "rmsprop"),
    *("adagrad", "adadelta", "adafactor", "ftrl", "lamb", "lion"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class AgentSettings(Settings):
    """An algorithm's settings. A subclass adds its fields and says how to `build` its agent."""

    takes_continuous_actions: ClassVar[bool] = True
    takes_discrete_actions: ClassVar[bool] = False
    takes_images: ClassVar[bool] = False
    # Whether a reward_tune that would divide by zero leaves the scale alone, or is refused.
    accepts_constant_returns: ClassVar[bool] = False

    train_steps: int = fields.train_steps(500_000)
    batch_size: int = fields.batch_size(256)
    optimizer: str = setting("adam", "The name of a Keras optimiser.", choices=OPTIMIZERS)
    normalize_observations: bool = fields.normalize_observations(False)
    reward_tune: str = fields.reward_tune("none")
    reward_shift: float = setting(0.0, "Subtracted from rewards after reward_tune.")
    reward_scale: float = setting(1.0, "Multiplies rewards after reward_shift.", above=0)

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, str):  # Keras takes its names in any letter case.
            object.__setattr__(self, "optimizer", self.optimizer.lower())
        super().__post_init__()
        for name, steps in self._phase_lengths().items():
            self.require_within_run(name, steps)

    def build(self, task: Task, seed: int) -> "Agent":
        raise NotImplementedError(f"{type(self).__name__} must define build(task, seed).")

    def optimizer_for(self, name: str, networks: Any, **options: Any) -> "Optimizer":
        """Reads `<name>_learning_rate` and, if there is one, `<name>_weight_decay`."""
        from tf_offrl.core.optimize import Optimizer  # Settings load without TensorFlow.

        options.setdefault("learning_rate", getattr(self, f"{name}_learning_rate"))
        weight_decay = getattr(self, f"{name}_weight_decay", 0.0)
        return Optimizer(self.optimizer, networks, weight_decay=weight_decay, **options)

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

    def check_task(self, task: Task) -> None:
        """Raises InputError if this algorithm cannot learn `task`."""
        agent = type(self).__name__
        if task.actions.discrete and not self.takes_discrete_actions:
            raise InputError(
                f"{agent} needs continuous actions, but the actions are discrete "
                f"({task.actions.size} choices). Use FQF, IQN, QRDQN or BC. If a table's whole "
                "numbers are amounts, set TableColumns.action_type='continuous'."
            )
        if not task.actions.discrete and not self.takes_continuous_actions:
            raise InputError(
                f"{agent} needs discrete actions, but the actions are continuous. Use another "
                "agent. If a table's numbers are choices, set TableColumns.action_type='discrete'."
            )
        if task.observations.is_image and not self.takes_images:
            raise InputError(
                f"{agent} cannot take images, and the observations are uint8 frames of shape "
                f"{task.observations.shape}. With discrete actions, FQF, IQN, QRDQN and BC can."
            )

    def _phase_lengths(self) -> dict[str, int]:
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if field.metadata.get("phase_length")
        }
