"""Putting a table's rows in order, and finding where its episodes end."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.columns import natural_order


@dataclasses.dataclass
class Ordering:
    """`cuts` marks, in sorted order, the rows that the next row does not continue."""

    rows: np.ndarray
    cuts: np.ndarray
    notes: list[str]
    warnings: list[str]


def order_rows(
    arrays: Mapping[str, np.ndarray], has_dates: bool, place: Callable[[int], str]
) -> Ordering:
    n_rows = len(arrays["reward"])
    episodes = _ranks(arrays["episode"]) if "episode" in arrays else np.zeros(n_rows, int)
    time = arrays["time"][:, 0] if "time" in arrays else None
    # With no episode column, step numbers that repeat are counters that restart.
    restarts = (
        time is not None
        and "episode" not in arrays
        and not has_dates
        and len(np.unique(time)) < n_rows
    )
    if time is None or restarts:
        rows = np.argsort(episodes, kind="stable")
    else:
        rows = np.lexsort((time, episodes))
        other = (
            rows
            if (arrays["time"][:, 1] == time).all()
            else np.lexsort((arrays["time"][:, 1], episodes))
        )
        if (rows != other).any():
            raise InputError(
                f"{place(int(rows[(rows != other).argmax()]))}: "
                "the date could have its day or its month "
                "first, and the order of the rows depends on it. Set TableColumns.day_first."
            )
    ordering = Ordering(rows, np.append(np.diff(episodes[rows]) != 0, True), [], [])
    if (np.diff(rows) != 1).any():
        keys = " and ".join(key for key in ("episode", "time") if key in arrays)
        ordering.notes.append(f"Rows were sorted by {keys}.")
    if time is not None:
        _cut_by_time(ordering, np.diff(time[rows]), has_dates, restarts, place)
    if "episode_start" in arrays:
        ordering.cuts[:-1] |= arrays["episode_start"][rows][1:]
    return ordering


def _ranks(names: np.ndarray) -> np.ndarray:
    """Episodes go in the order of their names, so that shuffling the rows changes nothing."""
    encoded = pa.array(names, pa.large_string()).dictionary_encode()
    distinct = [name.removesuffix(".0") for name in encoded.dictionary.to_pylist()]
    rank_of = {
        name: rank
        for rank, name in enumerate(sorted(set(distinct), key=lambda n: (natural_order(n), n)))
    }
    return np.array([rank_of[name] for name in distinct])[encoded.indices]


def _cut_by_time(
    ordering: Ordering,
    gaps: np.ndarray,
    has_dates: bool,
    restarts: bool,
    place: Callable[[int], str],
) -> None:
    cuts = ordering.cuts[:-1]
    if restarts:
        cuts |= gaps <= 0
    ties = np.flatnonzero((gaps == 0) & ~cuts)
    # A coarse clock may show one time twice. That is harmless if the rows came in order anyway.
    if len(ties) and not (has_dates and (np.diff(ordering.rows)[~cuts] > 0).all()):
        first, second = (place(int(row)) for row in ordering.rows[ties[0] : ties[0] + 2])
        raise InputError(
            f"{second} has the same episode and time as {first}. Remove the repeat, or set "
            "TableColumns.time='' to keep the file's order."
        )
    if len(ties):
        ordering.warnings.append(
            f"{len(ties):,} rows repeat the time before them, and keep their order."
        )
    inside = gaps[~cuts]
    if not has_dates and len(inside) and (inside == 1).mean() > 0.5 and (inside > 1).any():
        first = place(int(ordering.rows[np.flatnonzero((gaps > 1) & ~cuts)[0]]))
        ordering.warnings.append(
            f"Step numbers skip in {(inside > 1).sum():,} places, first after {first}. "
            "Episodes were cut there."
        )
        cuts |= gaps > 1
