"""The first rows of a log as plain numbers, for the checks that ask the data itself."""

import numpy as np

from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import distinct

_MOST_ROWS, _MOST_ENTRIES, _MOST_COLUMNS = 50_000, 2**21, 256


def head(log: Log, role: str = "observation") -> np.ndarray:
    """Standardised, with 0 for no value. Text counts by whether it is the first row's."""
    width = sum(series.width for series in log.parts["observation"])
    rows = slice(min(_MOST_ROWS, _MOST_ENTRIES // width + 2))
    blocks = [
        distinct(series.values[rows])[1][:, None] == 0 if series.is_text else series.block(rows)
        for series in log.parts[role][:_MOST_COLUMNS]
    ]
    table = np.hstack([b[:, :: 1 + b.shape[1] // _MOST_COLUMNS] for b in blocks], dtype=float)
    known = np.ma.masked_invalid(table.clip(-1e30, 1e30))
    return ((known - known.mean(axis=0)) / known.std(axis=0)).filled(0)


def between(table: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far the observation moves from each of the `first` rows to each of the `second`."""
    return np.abs(table[second] - table[first]).sum(axis=1)


def are_jumps(table: np.ndarray, rows: np.ndarray, inside: np.ndarray) -> bool:
    """Whether the moves out of `rows` are far longer than those out of the rows marked `inside`."""
    rows, usual = rows[rows < len(table) - 1], np.flatnonzero(inside[: len(table) - 1])
    if not len(rows) or not len(usual):
        return False
    longest = 2 * np.quantile(between(table, usual, usual + 1), 0.9)
    return bool(np.median(between(table, rows, rows + 1)) > longest)
