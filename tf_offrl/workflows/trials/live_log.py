"""Reading a trial's log as its run read its own, while keeping every row."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from tf_offrl.base.errors import InputError
from tf_offrl.core import formulas
from tf_offrl.core.limits import Outcome
from tf_offrl.data.columns import Request
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import opening
from tf_offrl.data.reading.cells import as_text, mapped
from tf_offrl.data.reading.settle import FLAGGED_END, SOURCE_ROW
from tf_offrl.runs.run import Run
from tf_offrl.runs.sources import load_data, split_source
from tf_offrl.trials import serve
from tf_offrl.trials.matching import LiveLog
from tf_offrl.trials.plan import Plan
from tf_offrl.workflows.predict.log import as_log, step_rows
from tf_offrl.workflows.trials.durations import Clock

_MOST_COLUMNS = 100
_NEVER_IDS = ("observation", "next_observation", "action", "reward", "terminal", "timeout", "done")


def read(run: Run, plan: Plan, source: Any) -> tuple[LiveLog, Dataset]:
    """A row with a bad reading still earned its reward, so none is dropped."""
    name, given = split_source(source)
    unset: Any = dict.fromkeys(("env_name", "action_low", "action_high", "n_train"))
    experiment = dataclasses.replace(run.experiment, dataset=name, holdout=0, **unset)
    if isinstance(given, Dataset):
        experiment = dataclasses.replace(experiment, ignore_done=False)
    reading = run.reading_for_other_data
    read = load_data(experiment, given, reading, to_act_on=True, marks_rows=True)
    if not read.has_rewards:
        raise InputError("A trial compares rewards, and this log has none.")
    found = as_log(run.task, read)
    log, layout = found.fitted, run.task.actions
    actions = (
        np.searchsorted(layout.values, log.actions)[:, None] if layout.discrete else log.actions
    )
    ends = np.isin(np.arange(log.n_transitions), (log.starts + log.lengths - 1)[log.terminated])
    places = log.extras.get(SOURCE_ROW, np.arange(log.n_transitions))
    formula = (log.reading and log.reading.settings.reward_formula) or "0"
    limits = (Outcome(each.formula, each.kind) for each in plan.limits)  # type: ignore[arg-type]
    live = LiveLog(
        observation=log.observations[step_rows(log)],
        action=np.where(found.has_action[:, None], actions, np.nan),
        reward=log.rewards,
        outcomes=[log.extras[each.column] for each in limits],
        episode=np.repeat(np.arange(log.n_episodes), log.lengths),
        is_end=log.extras.get(FLAGGED_END, ends),
        place=places,
        time=Clock(log).times,
        ids={} if plan.block or isinstance(given, Dataset) else _ids(source, log, places),
        needs_next=any(offset > 0 for _, offset in formulas.references(formula)),
    )
    return live, found.given


def _ids(source: Any, log: Dataset, places: np.ndarray) -> dict[str, np.ndarray]:
    """The episode's columns, and those that training had no use for, such as a customer's id."""
    assert log.reading is not None
    roles, pieces = log.reading.columns, dict[str, list[np.ndarray]]()
    used = {name for role in _NEVER_IDS for name in roles.get(role, ())}
    if isinstance(source, str | os.PathLike):
        if not os.path.exists(source := os.path.expanduser(source)):
            return {}
        source = Path(source)
    request = Request(log.reading.settings, log.reading, to_act_on=True)
    with opening.opened(source, request) as (_, openers):
        for table in (table for opener in openers for table in opener()):
            if table.stated.is_complete:
                return {}
            names = [n for n in table.names if n not in used and table.is_small(n)]
            names = list(dict.fromkeys(names))[:_MOST_COLUMNS]
            for name, column in zip(names, table.read(names) if names else (), strict=True):
                if isinstance(column, pa.Array) or column.ndim == 1:
                    pieces.setdefault(name, []).append(mapped(as_text(column), serve.unit_name))
    columns = {name: np.concatenate(each) for name, each in pieces.items()}
    n_rows = max([places.max() + 1, *map(len, columns.values())])
    found = {name: texts[places] for name, texts in columns.items() if len(texts) == n_rows}
    if len(keys := roles.get("episode", ())) > 1 and set(keys) <= set(found):
        joined = map("/".join, zip(*(found[name] for name in keys), strict=True))
        found[" and ".join(keys)] = np.array(list(joined), object)
    return dict(sorted(found.items(), key=lambda pair: pair[0] not in keys))
