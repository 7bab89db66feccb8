"""From observation columns to a layout, and to the flat rows that it describes."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from gymnasium import spaces

from tf_offrl.base.errors import InputError, listed
from tf_offrl.base.memory import require_memory
from tf_offrl.core.features import Encoding, Feature, category, loose
from tf_offrl.core.layouts import ObservationLayout, Path, nest
from tf_offrl.data.columns import HOLD
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series, distinct
from tf_offrl.data.roles import natural_order

MOST_CATEGORIES = 10_000
NO_CONTEXT = "constant"
_MOST_OTHERS = 1_000

Flatten = Callable[[list[Series], slice], np.ndarray]


def settle(log: Log) -> tuple[ObservationLayout, Flatten]:
    """The layout, and a function that gives a block of rows of these columns or the next ones."""
    now, settings = log.parts["observation"], log.settings
    needs_names = settings.missing or log.reading.fill or any(series.is_text for series in now)
    declared = None if settings.observation else log.stated.observation_layout
    if declared or ((paths := _paths(log)) and not needs_names):
        layout = declared or _layout_of([(paths[s.name], s.values) for s in now])
        paths = dict(log.stated.paths or paths)
        order = [[paths[s.name] for s in now].index(part.path) for part in layout.parts]
        for part, series in zip(layout.parts, (now[index] for index in order), strict=True):
            if series.width != math.prod(part.shape):
                shape = series.values.shape[1:]
                raise InputError(
                    f"{log.title}: {series.name} has rows of shape {shape}, not {part.shape}."
                )
        return layout, lambda group, rows: layout.flatten([group[i].block(rows) for i in order])
    encoding = _encoding(log)
    if len(now) == 1 and now[0].values.ndim > 1:  # An array, which may be an image.
        layout = _layout_of([((), now[0].values)])
    else:
        layout = ObservationLayout.from_space(_box((len(encoding.names),), np.float32))
    if not layout.is_image:
        layout = dataclasses.replace(layout, names=encoding.names, encoding=encoding)
    encode = _encoder(encoding)
    return layout, lambda group, rows: layout.flatten([encode(group, rows)])


def _paths(log: Log) -> dict[str, Path]:
    """Several single columns are a table's, and several arrays are the parts of a Dict."""
    now, stated = log.parts["observation"], log.stated.paths
    if stated is None or (stated and all(series.name in stated for series in now)):
        return dict(stated or {})
    if len(now) == 1:
        return {now[0].name: ()}
    is_dict = all("/" in series.name for series in now) and any(s.width > 1 for s in now)
    return {series.name: (series.name.rpartition("/")[2],) for series in now if is_dict}


def _layout_of(arrays: list[tuple[Path, np.ndarray]]) -> ObservationLayout:
    leaves = [(path, _box(array.shape[1:] or (1,), array.dtype)) for path, array in arrays]
    return ObservationLayout.from_space(nest(leaves, spaces.Dict, spaces.Tuple))


def _box(shape: tuple[int, ...], dtype: object) -> spaces.Box:
    require_memory(math.prod(shape) * 32, f"One observation of shape {shape}")
    if dtype == np.uint8:
        return spaces.Box(0, 255, shape, np.uint8)
    return spaces.Box(-np.inf, np.inf, shape, np.float32)


def _encoding(log: Log) -> Encoding:
    now, later = log.parts["observation"], log.parts.get("next_observation", [])
    if later and len(later) != len(now) and any(s.is_text for s in (*now, *later)):
        raise InputError("With categories, each observation column needs its own next column.")
    features = [_feature(log, series, later[index : index + 1]) for index, series in enumerate(now)]
    if described := [f"{f.name} ({listed(f.categories, 6)})" for f in features if f.categories]:
        log.notes.append(f"Encoded one-hot: {'; '.join(described[:10])}.")
    if coarse := [series.name for series in now if _is_too_fine(series)]:
        log.warnings.append(
            f"Training uses float32, whose precision of 7 digits merges different values of "
            f"{listed(coarse)}. Subtract an origin, or leave the column out."
        )
    used = {feature.name for feature in features}
    others = tuple(name for name in log.names if name not in used)
    fills = [(f.name, log.reading.fill[f.name]) for f in features if f.name in log.reading.fill]
    holds_all = log.settings.fill == HOLD
    return Encoding(
        tuple(features),
        log.settings.missing,
        holds_all,
        others if len(others) <= _MOST_OTHERS else None,
        () if holds_all else tuple(fills),
        log.reading.decimal or ".",
    )


def _encoder(encoding: Encoding) -> Flatten:
    places = [{value: i for i, value in enumerate(f.categories)} for f in encoding.features]

    def encode(group: list[Series], rows: slice) -> np.ndarray:
        blocks = [series.block(rows) for series in group]
        for index in (index for index, series in enumerate(group) if series.is_text):
            values, codes = distinct(blocks[index][:, 0])
            found = np.array([places[index].get(value, 0) for value in values])[codes]
            blocks[index] = found[:, None] == np.arange(len(places[index]))
        return np.hstack(blocks)

    return encode


def warn_of_spellings(log: Log, series: Series, values: list[str]) -> None:
    seen: dict[str, str] = {}
    for value in values:
        other = seen.setdefault(category(value).casefold().rstrip(". "), value)
        if other != value and loose(value):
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


def _is_too_fine(series: Series) -> bool:
    if series.values.dtype.kind not in "fi" or series.width > 1:
        return False
    values = np.unique(series.block(slice(_MOST_OTHERS * 100)))
    return bool(abs(values).max() > 999 and len(np.unique(values.astype("f4"))) < 0.9 * len(values))
