"""Actions whose columns are of different kinds: amounts, whole amounts and choices."""

import math
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, listed, suggestion
from tf_offrl.core.layouts import ActionLayout, require_few_choices
from tf_offrl.data import roles
from tf_offrl.data.columns import CONTINUOUS, DISCRETE, WHOLE
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.observations import warn_of_spellings
from tf_offrl.data.reading.series import Series, distinct

MOST_GUESSED_CHOICES = 32
_HEAD = 1_000


def names(columns: list[Series]) -> tuple[str, ...]:
    """One for each number of an action."""
    return tuple(
        series.name if series.width == 1 else f"{series.name}[{index}]"
        for series in columns
        for index in range(series.width)
    )


def given_kinds(log: Log, columns: list[Series]) -> tuple[str, ...]:
    """For each number, from the settings by column. The values decide the rest."""
    known, given = names(columns), log.settings.action_type
    if not isinstance(given, dict):
        return (WHOLE,) * len(known)
    owners = [series.name for series in columns for _ in range(series.width)]
    header = roles.Header([*dict.fromkeys([*known, *owners])], log.title)
    for wanted in given if not log.request.to_act_on else ():
        if not header.matches(wanted):
            raise InputError(
                f"TableColumns.action_type names {wanted!r}, which is not in the action. "
                f"{suggestion(wanted, known[:200])}"
            )
    kinds = roles.action_types(log.settings, header)
    return tuple(
        kinds.get(name) or kinds.get(owner) or guess
        for name, owner, guess in zip(known, owners, _by_values(log, columns), strict=True)
    )


def guessed_kinds(log: Log, columns: list[Series], *, has_text: bool) -> tuple[str, ...]:
    """Empty if the action is only plain amounts, or if beside labels it has no amount."""
    kinds = _by_values(log, columns)
    if set(kinds) == {CONTINUOUS}:
        return ()
    if has_text and CONTINUOUS not in kinds:
        numbers = (column for s in columns if not s.is_text for column in s.rows.T)
        if all(len(np.unique(column)) <= MOST_GUESSED_CHOICES for column in numbers):
            return ()
    shown = {
        words: [name for name, each in zip(names(columns), kinds, strict=True) if each == kind]
        for kind, words in ((DISCRETE, "choices among logged values"), (WHOLE, "kept whole"))
    }
    said = "; ".join(f"{words}: {listed(found)}" for words, found in shown.items() if found)
    log.repaired(
        "mixed_actions",
        f"In the action, these are {said}. TableColumns.action_type can say otherwise, by column.",
    )
    return kinds


def read(log: Log, columns: list[Series], kinds: tuple[str, ...]) -> tuple[Any, ActionLayout]:
    """A row of numbers for each row of the log, with a label's index in its place."""
    cells = [(series, column) for series in columns for column in series.rows.T]
    values, levels, texts = np.zeros((len(log), len(kinds)), np.float32), [], []
    for index, ((series, column), kind) in enumerate(zip(cells, kinds, strict=True)):
        labels: list[str] = []
        if series.is_text:
            labels = sorted(distinct(column[~log.final])[0])
            warn_of_spellings(log, series, labels)
            if kind != DISCRETE:
                raise InputError(
                    f'{log.title}: the action "{series.name}" must be an amount, but holds '
                    f"{listed(labels)}."
                )
            seen, codes = distinct(column)
            positions = {label: position for position, label in enumerate(labels)}
            column = np.array([positions.get(label, 0) for label in seen])[codes]
        values[:, index] = column
        taken = np.unique(values[~log.final, index]) if kind == DISCRETE else ()
        require_few_choices(len(taken), f'{log.title}, column "{series.name}"')
        levels.append(tuple(float(str(number)) for number in taken))  # 0.1, and not 0.10000000149.
        texts.append(tuple(labels))
    whole = tuple(kind == WHOLE for kind in kinds)
    shape = columns[0].values.shape[1:] if len(columns) == 1 else ()
    layout = ActionLayout(
        shape or (len(kinds),),
        low=(-math.inf,) * len(kinds),
        high=(math.inf,) * len(kinds),
        levels=tuple(levels) if any(levels) else (),
        texts=tuple(texts) if any(texts) else (),
        whole=whole if any(whole) else (),
    )
    return values, layout


def _by_values(log: Log, columns: list[Series]) -> tuple[str, ...]:
    """An array of floats holds amounts, but for a switch beside one that is not whole."""
    kinds = []
    for series in columns:
        if series.is_text:
            kinds.append(DISCRETE)
            continue
        head = series.block(slice(_HEAD))[~log.final[:_HEAD]].astype(float)
        has_fractions = (head != np.round(head)).any(axis=0)
        is_floats = series.name in log.typed and series.values.dtype.kind == "f"
        has_amount = has_fractions.any() or len(columns) > 1
        for index in range(series.width):
            if has_fractions[index] or (is_floats and not has_amount):
                kinds.append(CONTINUOUS)
                continue
            seen = np.unique(series.rows[~log.final, index]).astype(float)
            if seen.tolist() == [0, 1]:
                kinds.append(DISCRETE)
            else:
                is_whole = len(seen) > 1 and (seen == np.round(seen)).all() and not is_floats
                kinds.append(WHOLE if is_whole else CONTINUOUS)
    return tuple(kinds)
