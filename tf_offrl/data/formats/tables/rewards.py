"""Each row's reward: from its column, from a formula, or none."""

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables import formula
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.ordering import leads_on
from tf_offrl.data.formats.tables.shards import Log
from tf_offrl.data.formats.tables.steps import Ends, rewards_of


def find_rewards(log: Log, ends: Ends, settings: TableColumns) -> np.ndarray | None:
    if settings.reward_formula:
        return _by_formula(log, ends, settings.reward_formula, settings.one_step)
    if "reward" not in log.parts:
        return None
    return rewards_of(log).astype(np.float32)


def _by_formula(log: Log, ends: Ends, text: str, one_step: bool) -> np.ndarray:
    columns = dict(zip(formula.names_in(text), log.parts["formula"], strict=True))
    now, later = log.parts["observation"], log.parts.get("next_observation", [])
    stored = {a.name: b for a, b in zip(now, later, strict=True)} if len(now) == len(later) else {}
    shifts = {
        offset
        for name, offset in formula.references(text)
        if offset < 0 or (offset and columns[name].name not in stored)
    }
    if shifts and one_step:
        raise InputError("With TableColumns.one_step, a formula has no next or previous row.")
    if shifts and later:
        ends.last[:-1] |= ~leads_on(log, np.arange(len(log) - 1))
    if 1 in shifts:
        _end_with_observations(log, ends)

    def lookup(name: str, offset: int) -> np.ndarray:
        series = columns[name]
        if offset == 1 and series.name in stored:
            series, offset = stored[series.name], 0
        # An episode's first row stands in for the one before it.
        moves = offset * ~(ends.last if offset > 0 else ends.first)
        values = series.values[np.arange(len(log)) + moves]
        return values.reshape(-1) if values.size == len(values) else values

    found = formula.evaluate(text, lookup)
    if found.shape not in ((), (len(log),)):
        raise InputError(
            "TableColumns.reward_formula must give one number a row. Take an entry of a list by "
            "its position, as in obs[0]."
        )
    with np.errstate(over="ignore"):
        rewards = np.where(ends.final, 0, found).astype(np.float32)
    if len(rows := np.flatnonzero(~np.isfinite(rewards))):
        raise InputError(
            f"TableColumns.reward_formula={text!r} gives {rewards[rows[0]]}, and not a finite "
            f"number, at {log.places(rows)}."
        )
    return rewards


def _end_with_observations(log: Log, ends: Ends) -> None:
    """The reward of a last row would need a row that was never logged."""
    if len(rows := np.flatnonzero(ends.last & ~ends.final)):
        log.notes.append(
            f"The formula needs the next row, so {len(rows):,} last rows of episodes serve only "
            f"as observations: {log.places(rows)}."
        )
    ends.final = ends.last.copy()
