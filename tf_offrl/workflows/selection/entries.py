"""What users offer for judging: runs' checkpoints, loaded policies and functions."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.user_policy import UserPolicy
from tf_offrl.evaluation.numpy_policy import LoadedPolicy
from tf_offrl.evaluation.off_policy.candidates import AgentCandidate, Candidate
from tf_offrl.evaluation.off_policy.rules import Rule
from tf_offrl.runs.directory import Row
from tf_offrl.runs.run import Run


@dataclasses.dataclass(frozen=True, eq=False)
class Entry:
    """`name` begins its row. A function has no run."""

    name: Row
    candidate: Candidate
    run: Run | None = None

    @property
    def label(self) -> str:
        return self.candidate.label


def of_run(run: Run, checkpoint: int | str, policies: Sequence[str | None] = ()) -> list[Entry]:
    """One for each policy, or the default, at each of those checkpoints that can be read."""
    agent, steps = run.build_agent(), []
    for choice in run.choose_steps(checkpoint):
        try:
            steps.append(run.restore(agent, choice))
        except InputError as error:
            if checkpoint != "all":
                raise
            console.warn(f"{error}. Skipping it.")
    restore = functools.lru_cache(1)(functools.partial(run.restore, agent))
    entries = []
    for label in policies or [None]:
        policy, first = UserPolicy(agent, run.task, label), None
        for step in steps:
            candidate = AgentCandidate(
                f"{run.root_dir} step {step} {policy.label}",
                policy,
                functools.partial(restore, step),
                sibling=first,
                diverged=run.has_diverged(agent, step),
            )
            first = first or candidate
            name = {"root_dir": str(run.root_dir), "step": step, "policy": policy.label}
            entries.append(Entry(name, candidate, run))
    return entries


def of_anything(given: Any) -> Entry:
    """A run stands for the default policy of its latest checkpoint."""
    if isinstance(given, str | os.PathLike):
        given = Run(given)
    if isinstance(given, Run):
        return of_run(given, "latest")[0]
    if isinstance(given, LoadedPolicy):
        run, step = given.origin
        return of_run(run, step, [given.label])[0]
    if not callable(given):
        raise InputError(
            "A candidate must be a run, its directory, a loaded policy, or a function from "
            f"observations to actions, not {given!r}."
        )
    rule = Rule(given)
    return Entry({"root_dir": None, "step": None, "policy": rule.label}, rule)
