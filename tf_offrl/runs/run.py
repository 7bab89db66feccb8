"""A finished or unfinished run, opened for reading."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.config.experiment import Experiment
from tf_offrl.core.agent import Agent
from tf_offrl.core.building import make_agent
from tf_offrl.core.critic_agent import CriticAgent
from tf_offrl.core.limits import Limits, Outcome
from tf_offrl.core.task import Task
from tf_offrl.core.updates.variables import assign_all, named_variables
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.data.columns import Reading
from tf_offrl.data.dataset import Dataset
from tf_offrl.envs import matching
from tf_offrl.envs.recipes import EnvRecipe
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.runs import checkpoints
from tf_offrl.runs.directory import Row, RunDirectory, list_steps, read_rows
from tf_offrl.runs.sources import load_data, split_source
from tf_offrl.training.strategies import allow_memory_growth


def load_policy(
    root_dir: str | os.PathLike[str],
    checkpoint: int | str = "latest",
    policy: str | None = None,
    seed: int = 0,
    *,
    trust_env_code: bool = False,
) -> LoadedPolicy:
    """A run's policy, to call on NumPy observations. `policy` is text like `NAME(setting=3)`."""
    return Run(root_dir, trust_env_code=trust_env_code).policy(checkpoint, policy, seed)


def opened(root_dir: "str | os.PathLike[str] | Run", *, trust_env_code: bool = False) -> "Run":
    return root_dir if isinstance(root_dir, Run) else Run(root_dir, trust_env_code=trust_env_code)


class Run:
    """`root_dir`, `settings`, `steps`, `metrics`, `evaluations` and `policy` are public.

    With `trust_env_code`, the modules that the run names are imported, wherever they lie.
    """

    def __init__(self, root_dir: str | os.PathLike[str], *, trust_env_code: bool = False) -> None:
        self._is_trusted = trust_env_code
        self._directory = RunDirectory(root_dir)
        self.info = self._directory.read_info()

    def __repr__(self) -> str:
        return f"Run({str(self.root_dir)!r})"

    @property
    def root_dir(self) -> Path:
        return self._directory.path

    @property
    def settings(self) -> object:
        """The agent's settings, with the phase lengths that were really used."""
        return self.experiment.agent

    @property
    def steps(self) -> list[int]:
        """The steps that have a checkpoint."""
        return list_steps(self._directory.checkpoints)

    @property
    def metrics(self) -> list[Row]:
        return read_rows(self._directory.metrics)

    @property
    def evaluations(self) -> list[Row]:
        return read_rows(self._directory.evaluations)

    def policy(
        self, checkpoint: int | str = "latest", policy: str | None = None, seed: int = 0
    ) -> LoadedPolicy:
        agent, step = self.load_agent(checkpoint)
        loaded = LoadedPolicy(UserPolicy(agent, self.task, policy), seed)
        loaded.origin = self, step
        return loaded

    @functools.cached_property
    def experiment(self) -> Experiment:
        return self._directory.read_experiment(trusted=self._is_trusted)

    @property
    def task(self) -> Task:
        return self.info.task

    @property
    def observation_range(self) -> tuple[Sequence[float], Sequence[float]] | None:
        """The least and most of each number in its data, and that of any run it started from."""
        seen = self.task.observation_statistics
        return self.info.observation_range or ((seen.low, seen.high) if seen else None)

    @property
    def reading_for_other_data(self) -> Reading | None:
        return self.info.reading.for_other_data() if self.info.reading else None

    def choose_steps(self, checkpoint: int | str) -> list[int | str]:
        """What `latest`, `all` or a step stands for, each as `restore` takes it."""
        if not self.steps:
            raise InputError(f"{self.root_dir} has no checkpoint yet.")
        if checkpoint in ("all", "latest"):
            return list(self.steps) if checkpoint == "all" else ["latest"]
        if str(checkpoint) not in map(str, self.steps):
            steps = ", ".join(map(str, self.steps))
            raise InputError(f"{self.root_dir} has no checkpoint {checkpoint}. It has: {steps}.")
        return [int(checkpoint)]

    def build_agent(self) -> Agent:
        allow_memory_growth()
        return make_agent(self.experiment.agent, self.task, self.experiment.seed)

    def restore(self, agent: Agent, checkpoint: int | str) -> int:
        """Loads one checkpoint's weights into `agent`, and returns its step."""
        apply = functools.partial(assign_all, named_variables(agent, optimizers=False))
        return self.read_checkpoint(checkpoint, apply, "agent/")

    def read_checkpoint(self, checkpoint: int | str, apply: Any, prefix: str) -> int:
        """Gives `apply` one checkpoint's values under `prefix`, and returns its step."""
        if checkpoint == "all":
            raise InputError("Choose one checkpoint here: latest, or a step.")
        (chosen,) = self.choose_steps(checkpoint)
        if chosen == "latest":
            return checkpoints.restore_newest(self._directory.checkpoints, apply, prefix)
        checkpoints.restore(self._directory.checkpoints, int(chosen), apply, prefix)
        return int(chosen)

    def load_agent(self, checkpoint: int | str = "latest") -> tuple[Agent, int]:
        agent = self.build_agent()
        return agent, self.restore(agent, checkpoint)

    def has_diverged(self, agent: Agent, step: int) -> bool:
        """Going by the last summary up to `step`, since a critic may stray early and come back."""
        rows = [row for row in self.metrics if row["step"] <= step]
        return bool(isinstance(agent, CriticAgent) and rows and agent.has_run_away(rows[-1]))

    def environment(self, env_name: str | None = None) -> EnvRecipe:
        """The run's own environment or the named one, checked against the run's spaces."""
        if env_name:
            recipe = EnvRecipe.named(env_name)
        elif self.info.env_spec:
            recipe = EnvRecipe.stored(
                self.info.env_spec, str(self.root_dir), trusted=self._is_trusted
            )
        else:
            raise InputError(
                f"{self.root_dir} was trained with no environment. Name one with --env_name."
            )
        with recipe.make() as env:
            matching.require_same_spaces(
                self.task.observations, self.task.actions, env, recipe.id, "the run"
            )
        return recipe

    def reference_scores(self, recipe: EnvRecipe) -> tuple[float, float] | None:
        own, stored = self.info.env_spec, self.info.reference_scores
        if stored and (own is None or EnvRecipe(own).id == recipe.id):
            return stored
        return recipe.reference_scores

    def load_dataset(
        self, source: Any = None, *, whole: bool = False, outcomes: Sequence[Outcome] = ()
    ) -> Dataset:
        """The data that the run was trained on, or `source`, read in the same way.

        With `whole`, it includes what `holdout` and `n_train` leave out. The run's limits get
        columns in its extras, and so do any further `outcomes`.
        """
        return matching.fit_to_task(self._read(source, outcomes, whole=whole), self.task)

    def read_to_act_on(self, source: Any) -> Dataset:
        """A log in its own layouts, in which every row with an action is a step.

        Only a policy that reads rewards needs any. A table's bad cells are marked in `extras`.
        """
        return self._read(source, whole=True, to_act_on=True)

    def _read(
        self, source: Any, outcomes: Sequence[Outcome] = (), *, whole: bool, to_act_on: bool = False
    ) -> Dataset:
        name, given = split_source(source)
        if source is None and not (self.experiment.dataset and self.info.dataset):
            raise InputError(f"{self.root_dir} does not name a dataset. Pass --dataset.")
        changes: dict[str, Any] = dict.fromkeys(["env_name", "action_low", "action_high"])
        changes |= {"holdout": 0, "n_train": None} if whole else {}
        changes |= {"ignore_done": False} if isinstance(given, Dataset) else {}
        changes["dataset"] = self.experiment.dataset if source is None else name
        changes |= {"limits": Limits()} if to_act_on else {}
        if to_act_on and not self.task.reads_rewards:
            unpaid = dataclasses.replace(self.experiment.columns, reward="", reward_formula=None)
            changes["columns"] = unpaid
        reading = self.info.reading if source is None else self.reading_for_other_data
        limit = EnvRecipe(self.info.env_spec).step_limit if self.info.env_spec else None
        experiment = dataclasses.replace(self.experiment, **changes)
        return load_data(
            experiment, given, reading, outcomes, step_limit=limit, to_act_on=to_act_on
        )
