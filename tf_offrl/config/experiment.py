"""Everything that defines a run, as one value."""

import dataclasses
from typing import Any

from tf_offrl.agents import AGENT_MODULES
from tf_offrl.base.errors import InputError
from tf_offrl.base.settings import Settings, setting
from tf_offrl.callbacks.callback import check_callback
from tf_offrl.core import fields
from tf_offrl.core.agent_settings import AgentSettings
from tf_offrl.core.limits import Limits
from tf_offrl.data.columns import TableColumns

MAX_SEED = 2**32 - 1
READING_SETTINGS = ("columns", "ignore_done", "action_low", "action_high", "limits")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checkpoints(Settings):
    keep: int | None = setting(20, "How many of the newest to keep; None keeps all.", at_least=1)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Online(Settings):
    updates_per_step: float = setting(1.0, "Updates per environment step.", at_least=1e-3)
    warmup: int = setting(10_000, "Random steps before learning from scratch.", at_least=1)
    buffer_size: int = setting(1_000_000, "Steps that the replay buffer keeps.", at_least=1)
    eval_target: float | None = setting(None, "Stop when two evaluations in a row reach this.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    agent: Any = setting(None, "The algorithm and its settings.")
    dataset: str | None = setting(None, "A Minari id or folder, a file, or example/NAME.")
    env_name: str | None = setting(None, "The gymnasium id to evaluate in; None is the data's own.")
    root_dir: str | None = setting(None, "The run's directory.")
    seed: int = setting(
        0, "Drives weights, batches, noise and resets.", at_least=0, at_most=MAX_SEED
    )
    total_train_steps: int | None = setting(
        None, "Scales every phase to this total.", at_least=1, at_most=fields.MAX_STEPS
    )
    init_from: str | None = setting(None, "A run whose weights and units this one starts from.")
    n_train: int | None = setting(None, "Keep random whole episodes up to this size.", at_least=1)
    holdout: float = setting(
        0.0, "The share of episodes kept out of training, to judge on.", at_least=0, below=1
    )
    ignore_done: bool = setting(False, "Read every termination as a truncation.")
    action_low: tuple[float, ...] | None = setting(None, "Lower action bounds, one or one each.")
    action_high: tuple[float, ...] | None = setting(None, "Upper action bounds, one or one each.")
    eval_freq: int = setting(5_000, "Updates between evaluations.", at_least=1)
    save_freq: int = setting(20_000, "Updates between checkpoints.", at_least=1)
    summary_freq: int = setting(500, "Updates between rows of metrics.", at_least=1)
    n_eval_episodes: int = setting(20, "Episodes an evaluation; 0 turns it off.", at_least=0)
    trust_env_code: bool = setting(False, "Run the code that a dataset or a run names.")
    strategy: str = setting(
        "auto", "Which devices train.", choices=("auto", "single", "mirrored", "multi_worker")
    )
    streaming: bool | None = setting(None, "Stream the data from disk; None decides by its size.")
    jit_compile: bool = setting(True, "Compile with XLA. Turn it off only to debug.")
    deterministic: bool = setting(False, "On a GPU, give up some speed for repeatable bits.")
    checkpoints: Checkpoints = setting(Checkpoints(), "Which checkpoints to keep.")
    columns: TableColumns = setting(TableColumns(), "How to read a table.")
    limits: Limits = setting(Limits(), "What the policy must never do, and what it may spend.")
    online: Online | None = setting(None, "How to interact, in an online run.")
    callbacks: tuple[Any, ...] = setting((), "Hear of the run. They are not stored with it.")

    def __post_init__(self) -> None:
        object.__setattr__(self, "limits", Limits() if self.limits is None else self.limits)
        super().__post_init__()

    def check(self) -> None:
        if self.agent is not None and not isinstance(self.agent, AgentSettings):
            raise InputError(
                "The agent must be an algorithm's settings, written tf_offrl.NAME() in Python or "
                f"@NAME() in gin, not {self.agent!r}. The names are {', '.join(AGENT_MODULES)}."
            )
        if not isinstance(self.limits, Limits):
            raise InputError(f"limits must be a tf_offrl.Limits(...), not {self.limits!r}.")
        if self.init_from and self.strategy == "multi_worker":
            raise InputError("Experiment.init_from is for training on one machine.")
        for callback in self.callbacks:
            check_callback(callback)

    def require_agent(self) -> None:
        if self.agent is None:
            raise InputError(
                "No agent was chosen. Pass --gin_file, such as one of those in gin_configs/quick/."
            )

    def inheritable(self) -> "Experiment":
        """What a fine-tuning run takes over. A stored run cannot grant trust or name code."""
        return dataclasses.replace(
            self,
            root_dir=None,
            online=None,
            init_from=None,
            env_name=None,
            trust_env_code=False,
            strategy="auto",
        )

    def sections(self) -> dict[str, Settings]:
        """Each group of settings, under its gin name."""
        nested = [value for value in self.values().values() if isinstance(value, Settings)]
        return {type(section).__name__: section for section in (self, *nested)}

    def plain_values(self) -> dict[str, dict[str, Any]]:
        """What config.json holds. A run's directory is where it lies, not a setting to keep."""
        sections = {name: section.values() for name, section in self.sections().items()}
        for name in (*NESTED_SECTIONS, "root_dir", "callbacks"):
            del sections["Experiment"][name]
        sections["Experiment"]["agent"] = type(self.agent).__name__
        return sections

    def flat_values(self) -> dict[str, Any]:
        """The same, under names such as `Experiment.seed`."""
        return {
            f"{section}.{name}": value
            for section, values in self.plain_values().items()
            for name, value in values.items()
        }


# The Experiment fields that gin binds under names of their own.
NESTED_SECTIONS: dict[str, type[Settings]] = {
    "checkpoints": Checkpoints,
    "columns": TableColumns,
    "limits": Limits,
    "online": Online,
}
