"""Columns that only limits name. They never decide which rows are steps."""

from collections.abc import Sequence

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data import limits
from tf_offrl.data.columns import HOLD
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.reading.log import LIMITS, Log
from tf_offrl.data.reading.series import Series
from tf_offrl.data.roles import Header


def added(dataset: Dataset, log: Log, steps: np.ndarray) -> Dataset:
    """With a column for each outcome that was asked for. `steps` has each step's row."""
    if not log.request.outcomes:
        return dataset
    header = Header(log.names, log.title)

    def lookup(name: str, offset: int) -> np.ndarray | None:
        columns: Sequence[Series] = log.parts.get(LIMITS, ())
        wanted = header.called(name)
        index = next((i for i, series in enumerate(columns) if series.name in wanted), None)
        return None if index is None else _at_steps(log, index, steps, offset)

    return limits.with_outcomes(dataset, log.request.outcomes, lookup, log.names)


def _at_steps(log: Log, index: int, steps: np.ndarray, offset: int) -> np.ndarray:
    series = log.parts[LIMITS][index]
    if log.reading.action_shift:  # The column was moved back with the actions.
        offset = min(offset, 0)
    sources = _held(log, series) if log.reading.fill.get(series.name) == HOLD else None
    rows = steps + offset * ~(log.last if offset > 0 else log.first)[steps]
    if offset > 0:  # A row that only ends an episode may leave the column blank.
        rows = np.where(log.final[rows] & series.absent[rows], steps, rows)
    rows = rows if sources is None else sources[rows]
    if (absent := series.absent[rows]).any():
        row = int(rows[absent.argmax()]) + bool(log.reading.action_shift)
        remedy = "list its text in TableColumns.missing, and " if series.garbled[rows].any() else ""
        raise InputError(
            f"{log.cell(row, LIMITS, index)} is no value, and a limit needs one. Fix the cell, or "
            f"{remedy}say what a blank means, as in TableColumns.fill={ {series.name: 0} }."
        )
    values = series.rows[rows]
    return values.reshape(-1) if values.size == len(values) else values


def _held(log: Log, series: Series) -> np.ndarray:
    """For each row, the last with a reading. Before an episode's first reading, that one."""
    rows, is_known = np.arange(len(log)), ~series.absent | series.garbled
    earlier = np.maximum.accumulate(np.where(is_known | log.first, rows, 0))
    later = np.minimum.accumulate(np.where(is_known | log.last, rows, len(log))[::-1])[::-1]
    return np.where(is_known[earlier], earlier, later)
