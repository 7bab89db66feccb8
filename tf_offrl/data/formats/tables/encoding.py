"""From feature columns to observations, with categories one-hot."""

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.core.features import Encoding, Feature, category
from tf_offrl.data.formats.tables.cells import Series, distinct
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.roles import listed, natural_order, squash
from tf_offrl.data.formats.tables.shards import Log

MOST_CATEGORIES = 10_000
_SENTINELS = (-999, -999.9, -9999, -99999, -32768, 9999, 99999, 32767, 65535)


def encode(log: Log, settings: TableColumns) -> tuple[Encoding, np.ndarray, np.ndarray | None]:
    """The encoding, the observations and any next ones. The log gives up those columns."""
    now, later = log.parts.pop("observation"), log.parts.pop("next_observation", [])
    if later and len(later) != len(now) and any(s.is_text for s in (*now, *later)):
        raise InputError("With categories, each observation column needs its own next column.")
    features = [_feature(log, series, later[index : index + 1]) for index, series in enumerate(now)]
    if described := [f"{f.name} ({listed(f.categories, 6)})" for f in features if f.categories]:
        log.notes.append(f"Encoded one-hot: {'; '.join(described[:10])}.")
    _warn_of_numbers(log, [series for series in now if series.values.dtype.kind in "fi"])
    used = {feature.name for feature in features}
    others = tuple(name for name in log.names if name not in used)
    encoding = Encoding(tuple(features), settings.missing, settings.fill == "hold", others)
    if not later:
        return encoding, _side_by_side(now, features), None
    following = [
        features[index] if series.is_text else Feature(series.name, series.values.shape[1:])
        for index, series in enumerate(later)
    ]
    return encoding, _side_by_side(now, features), _side_by_side(later, following)


def warn_of_spellings(log: Log, series: Series, values: list[str]) -> None:
    seen: dict[str, str] = {}
    for value in values:
        other = seen.setdefault(category(value).casefold().rstrip(". "), value)
        if other != value and squash(value):
            counts = {text: np.flatnonzero(series.values == text) for text in (other, value)}
            log.warnings.append(
                f'The column "{series.name}" holds both {other!r} and {value!r}, which were kept '
                f"apart. If they mean the same, fix {log.places(min(counts.values(), key=len))}."
            )
            return


def _feature(log: Log, series: Series, later: list[Series]) -> Feature:
    if not series.is_text:
        return Feature(series.name, series.values.shape[1:])
    values = {value for s in (series, *later) for value in distinct(s.values)[0]} - {""}
    if len(values) > MOST_CATEGORIES:
        raise InputError(
            f'The column "{series.name}" holds {len(values):,} different values, over the limit of '
            f"{MOST_CATEGORIES:,} categories. Leave it out of TableColumns.observation."
        )
    if len(values) > max(20, len(log) / 2):
        log.warnings.append(
            f'The column "{series.name}" holds {len(values):,} categories in {len(log):,} rows, '
            "too many to learn from. If it is an id, a date or a note, leave it out of "
            "TableColumns.observation."
        )
    categories = sorted(values, key=lambda value: (natural_order(value), value))
    warn_of_spellings(log, series, categories)
    return Feature(series.name, (), tuple(categories))


def _side_by_side(columns: list[Series], features: list[Feature]) -> np.ndarray:
    if len(columns) == 1 and columns[0].values.ndim > 1:  # An array, which may be an image.
        return columns[0].values
    n_rows, width = len(columns[0].values), sum(feature.size for feature in features)
    require_memory(8 * n_rows * width, f"{n_rows:,} observations of {width:,} numbers")
    is_bytes = all(series.values.dtype == np.uint8 for series in columns)
    table, start = np.zeros((n_rows, width), np.uint8 if is_bytes else np.float32), 0
    for series, feature in zip(columns, features, strict=True):
        if feature.categories:
            positions = {value: index for index, value in enumerate(feature.categories)}
            values, indices = distinct(series.values)
            found = np.array([positions.get(value, 0) for value in values])[indices]
            table[np.arange(n_rows), start + found] = np.where(series.absent(), np.nan, 1)
        else:
            table[:, start : start + feature.size] = series.rows
        start += feature.size
    columns.clear()
    return table


def _warn_of_numbers(log: Log, columns: list[Series]) -> None:
    coarse, suspects = [], []
    for series in columns:
        low, high = series.values.min(), series.values.max()
        if max(-float(low), float(high)) < 999 or series.rows.shape[1] > 1_000:
            continue
        for values in map(np.unique, series.rows.T):
            if len(np.unique(values.astype(np.float32))) < 0.9 * len(values):
                coarse.append(series.name)
            for edge, inner in ((values[0], values[1:]), (values[-1], values[:-1])):
                if edge in _SENTINELS and len(inner) and np.abs(inner).max() < abs(edge) / 2:
                    suspects.append((series, edge))
    if coarse:
        log.warnings.append(
            f"Training uses float32, whose precision of 7 digits merges different values of "
            f"{listed(list(dict.fromkeys(coarse)))}. Subtract an origin, or leave the column out."
        )
    for series, value in suspects[:3]:
        rows = np.flatnonzero((series.rows == value).any(axis=1))
        log.warnings.append(
            f'The column "{series.name}" holds {value:g}, far from its other values: '
            f"{log.places(rows)}. If that means no reading, set TableColumns.missing=[{value:g}] "
            "and TableColumns.fill='hold'."
        )
