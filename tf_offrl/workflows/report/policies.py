"""Choosing which of the policies that a run evaluated are reported."""

import collections
import dataclasses
import re
from collections.abc import Sequence

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.workflows.report.results import Result

_EVERY = "all"
_CHOICE = re.compile(r"(?:(\w+)\.)?(.*)", re.DOTALL)


def with_policies(results: Sequence[Result], choices: Sequence[str]) -> list[Result]:
    """A result for each run and chosen policy. An agent with none of them keeps its default.

    A choice is a label, such as `guided(scale=3)`, a bare name for all its labels, or `all`.
    `QGPO.guided` holds for that agent alone.
    """
    rows = collections.defaultdict(list)
    for result in results:
        rows[result.dataset, result.agent].append(result)
    found, used = [], set()
    for (_, agent), runs in rows.items():
        labels = list(dict.fromkeys(row["policy"] for run in runs for row in run.evaluations))
        matches = [(c, label) for label in labels for c in choices if _fits(c, agent, label)]
        used |= {choice for choice, _ in matches}
        chosen = dict.fromkeys(label for _, label in matches)
        found += [_of_policy(run, label) for label in chosen for run in runs] if chosen else runs
    if unused := [choice for choice in choices if choice not in used]:
        known = {row["policy"] for result in results for row in result.evaluations}
        hint = suggestion(unused[0], known) if known else "They have no evaluations."
        raise InputError(f"No run evaluated the policy {unused[0]!r}. {hint}")
    return found


def _fits(choice: str, agent: str, label: str) -> bool:
    match = _CHOICE.fullmatch(choice.replace(" ", ""))
    assert match is not None
    owner, wanted = match.groups()
    names = (_EVERY, label.replace(" ", ""), label.partition("(")[0])
    return owner in (None, agent.partition(" ")[0]) and wanted in names


def _of_policy(run: Result, label: str) -> Result:
    curve, problem = [row for row in run.evaluations if row["policy"] == label], run.problem
    if not problem and (not curve or curve[-1]["step"] != run.curve[-1]["step"]):
        problem = f"did not evaluate {label} at its last checkpoint"
    return dataclasses.replace(run, agent=f"{run.agent}: {label}", curve=curve, problem=problem)
