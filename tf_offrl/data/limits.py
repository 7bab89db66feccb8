"""The values of limits, and of other outcomes, at each logged step."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, suggestion
from tf_offrl.core import formulas
from tf_offrl.core.features import as_numbers, loose
from tf_offrl.core.limits import REWARD, Outcome
from tf_offrl.data import arrays, holdout
from tf_offrl.data.dataset import Dataset

# From a column's name and an offset in time to a value a step, or to None if it has no such column.
Lookup = Callable[[str, int], np.ndarray | None]


class UnknownColumn(InputError):
    pass


def with_outcomes(
    dataset: Dataset,
    outcomes: Iterable[Outcome],
    others: Lookup = lambda name, offset: None,
    other_names: Sequence[str] = (),
) -> Dataset:
    """Adds each outcome's column to the extras. `others` gives the file's remaining columns."""
    extras = dict(dataset.extras)
    for outcome in outcomes:
        if outcome.column not in extras:
            extras[outcome.column] = _computed(dataset, outcome, others, other_names)
    return dataclasses.replace(dataset, extras=extras) if extras else dataset


def of_log(
    dataset: Dataset, outcomes: Iterable[Outcome], per_step: bool | None = None
) -> tuple[Outcome, ...]:
    """With the log's own figures. For a part of a log, give `per_step` as the whole has it."""
    found = []
    for outcome in outcomes:
        per_step = bool(holdout.never_stops(dataset)) if per_step is None else per_step
        # An action that is not trained on was paid for all the same.
        steps = 1.0 if per_step else float(dataset.lengths.mean()) + dataset.unused_steps
        values = dataset.extras[outcome.column]
        logged = values.max() if outcome.kind == "never" else steps * values.mean(dtype=float)
        found.append(
            dataclasses.replace(outcome, logged=float(logged), per_step=per_step, steps=steps)
        )
    return tuple(found)


def require_possible(dataset: Dataset, limits: Iterable[Outcome]) -> None:
    """Refuses a budget that even the cheapest logged step would break, if it were every step."""
    for limit in (limit for limit in limits if limit.kind == "mean"):
        least = float(_as_written(dataset.extras[limit.column].min()))
        if not limit.per_step:
            least *= int(dataset.lengths.min() if least > 0 else dataset.lengths.max())
        if limit.bound < least - 1e-6 * abs(least):
            unit = "a step" if limit.per_step else "an episode"
            raise InputError(
                f"Limits.mean allows {limit.formula!r} only {limit.bound:g} {unit}, but the least "
                f"that the log shows to be possible is {least:g}, and its own mean is "
                f"{limit.logged:.4g}. Raise the limit, or check its units."
            )


def _computed(
    dataset: Dataset, outcome: Outcome, others: Lookup, other_names: Sequence[str]
) -> np.ndarray:
    def lookup(name: str, offset: int) -> np.ndarray:
        for source in (_observed, _taken):
            if (values := source(dataset, name, offset)) is not None:
                return values
        if (values := others(name, offset)) is not None:
            return values
        table = dataset.observation_layout.table
        observed = [feature.name for feature in table.features] if table else ["observation"]
        known = other_names or [*observed, *(dataset.action_layout.names or ["action"]), REWARD]
        raise UnknownColumn(
            f"{outcome.setting}={outcome.formula!r} names {name!r}, which picks out no column. "
            f"{suggestion(name, known[:200])}"
        )

    outcome.references()
    as_margin = outcome.kind == "never"
    found = formulas.evaluate(outcome.formula, lookup, outcome.setting, as_margin=as_margin)
    if found.shape != (dataset.n_transitions,):
        raise InputError(
            f"{outcome.setting}={outcome.formula!r} must give one number a row. Take an entry of "
            "a list by its position, as in obs[0]."
        )
    with np.errstate(over="ignore"):
        values = arrays.aligned(found, np.float32)
    if not (is_finite := np.isfinite(values)).all():
        row = int(is_finite.argmin())
        episode = np.searchsorted(dataset.starts, row, side="right") - 1
        raise InputError(
            f"{outcome.setting}={outcome.formula!r} gives {values[row]}, and not a finite number, "
            f"in episode {episode}, step {row - dataset.starts[episode]}."
        )
    return values


def _observed(dataset: Dataset, name: str, offset: int) -> np.ndarray | None:
    layout, columns, start = dataset.observation_layout, dict[str, Any](), 0
    for feature in layout.table.features if layout.table else ():
        columns[feature.name] = slice(start, start := start + feature.size), feature.categories
    for key in {part.path[0] for part in layout.parts if len(part.path) == 1}:
        where = layout.columns(key), ()  # type: ignore[arg-type]
        columns |= {f"{prefix}{key}": where for prefix in ("", "observation.", "observations.")}
    if not layout.table:
        columns |= dict.fromkeys(("obs", "observation", "observations"), (slice(None), ()))
    if layout.is_image or (found := _named(name, columns)) is None:
        return None
    episodes = np.repeat(np.arange(dataset.n_episodes), dataset.lengths)
    rows = (_steps_at(dataset, min(offset, 0)) + episodes) + max(offset, 0)
    block, labels = dataset.observations[rows, found[0]], found[1]
    return np.array(labels, object)[block.argmax(axis=1)] if labels else _numbers(block)


def _taken(dataset: Dataset, name: str, offset: int) -> np.ndarray | None:
    layout, rows = dataset.action_layout, _steps_at(dataset, offset)
    if name == REWARD:
        return _as_written(dataset.rewards[rows]) if dataset.has_rewards else None
    columns: dict[str, list[int]] = {}
    for index, column in enumerate(layout.names):
        columns.setdefault(column, [index])
        if column.endswith("]"):
            columns.setdefault(column.rpartition("[")[0], []).append(index)
    if not layout.names:
        columns = dict.fromkeys(("action", "actions"), list(range(math.prod(layout.shape))))
    if (at := _named(name, columns)) is None or (layout.labels and len(layout.names) > 1):
        return None
    if layout.labels:
        numbers = as_numbers(layout.labels)
        meanings = np.array(layout.labels, object) if np.isnan(numbers).any() else numbers
        return meanings[dataset.actions[rows]]
    block = layout.as_given(dataset.actions[rows]).reshape(len(rows), -1)[:, at]
    if layout.texts and (labels := layout.texts[at[0]]):
        return np.array(labels, object)[block[:, 0].astype(int)]
    return _numbers(block)


def _named(name: str, columns: Mapping[str, Any]) -> Any:
    alike = [found for key, found in columns.items() if loose(key) == loose(name)]
    return columns.get(name, alike[0] if len(alike) == 1 else None)


def _steps_at(dataset: Dataset, offset: int) -> np.ndarray:
    """At an episode's edge, a step stands in for the one beyond it."""
    rows = np.arange(dataset.n_transitions) + offset
    edges = dataset.starts + (dataset.lengths - 1 if offset > 0 else 0)
    rows[edges] = edges
    return rows


def _numbers(block: np.ndarray) -> np.ndarray:
    return _as_written(block[:, 0] if block.shape[1] == 1 else block)


def _as_written(values: np.ndarray) -> np.ndarray:
    """To float32's seven digits, so that a logged 0.3 equals a formula's, and is not above it."""
    exact = np.asarray(values, float)
    sizes = np.floor(np.log10(np.abs(exact) + 1e-30))
    scale = 10 ** np.clip(6 - sizes, 0, 22)
    rounded = np.round(exact * scale) / scale
    return np.where(rounded.astype(np.float32) == values, rounded, exact)
