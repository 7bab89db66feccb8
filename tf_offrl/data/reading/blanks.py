"""Cells with no value: filling those that mean something, and refusing or dropping the rest."""

from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, listed
from tf_offrl.core import formulas
from tf_offrl.core.features import as_numbers, category
from tf_offrl.data.columns import HOLD
from tf_offrl.data.reading import wild
from tf_offrl.data.reading.cells import FLAGS
from tf_offrl.data.reading.log import LIMITS, Log
from tf_offrl.data.reading.series import Series
from tf_offrl.data.roles import Header

# Entries of `Dataset.extras`. The first has a flag for each observation column, the others one.
UNREAD_INPUTS, UNREAD_ACTION, UNREAD_REWARD = "unread_inputs", "unread_action", "unread_reward"

_HELD = ("observation", "action", "formula")
_VALUES = (*_HELD, "reward", "next_observation")
_FILLED = (*_VALUES, *FLAGS, LIMITS)


def fill_with_values(log: Log) -> None:
    """Settles what a blank means in each column, and fills in those that mean a value."""
    fills = {**_plain_meanings(log), **log.reading.fill, **_given_fills(log)}
    log.decide(fill=fills)
    pairs = zip(log.parts["observation"], log.parts.get("next_observation", ()), strict=False)
    fills = fills | {later.name: fills[now.name] for now, later in pairs if now.name in fills}
    for group in (group for role, group in log.parts.items() if role in _FILLED):
        for index, series in enumerate(group):
            blank = series.absent & ~series.garbled
            if fills.get(series.name, HOLD) != HOLD and blank.any():
                group[index] = _filled(series, blank, fills[series.name])
                note = f'A blank in "{series.name}" was read as {fills[series.name]!r}.'
                log.notes += [] if note in log.notes else [note]


def _given_fills(log: Log) -> dict[str, Any]:
    """A key may be a column's name, a pattern or a role."""
    fill, header = log.settings.fill, Header(log.names, log.title)
    if not isinstance(fill, dict):
        roles: tuple[str, ...] = () if fill is None else _HELD if fill == HOLD else _VALUES
        roles += (LIMITS,) if roles else ()
        fill = {role: fill for role in roles if role in log.parts}
        return {series.name: fill[role] for role in fill for series in log.parts[role]}
    found: dict[str, Any] = {}
    for wanted, value in fill.items():
        names = header.matches(str(wanted)) or [s.name for s in log.parts.get(wanted, ())]
        if not names and not log.request.to_act_on:
            header.require(str(wanted), "fill")
        found |= dict.fromkeys(names, value)
    return found


def _plain_meanings(log: Log) -> dict[str, Any]:
    """A flag that is never 0 is left out. Among separate decisions, no text is a category."""
    if log.settings.on_bad_rows == "drop" or log.request.earlier.is_final:
        return {}
    roles = [*FLAGS, "observation"] if log.settings.one_step and log.may_refuse else FLAGS
    columns = (series for role in roles for series in log.parts.get(role, ()))
    blanks = [series for series in columns if series.absent.any() and not series.absent.all()]
    fills: dict[str, Any] = {s.name: "none" for s in blanks if s.is_text}
    return fills | {s.name: 0 for s in blanks if not s.is_text and (s.rows[~s.absent] == 1).all()}


def _filled(series: Series, blank: np.ndarray, value: Any) -> Series:
    if series.is_text:
        return Series.of(series.name, np.where(blank, category(value), series.values))
    if np.isnan(number := as_numbers([value])[0]):
        if not blank.all():
            raise InputError(
                f'TableColumns.fill gives {value!r} for "{series.name}", which holds numbers.'
            )
        return Series.of(series.name, np.full(len(blank), category(value), object))
    rows = np.where(np.isnan(series.rows) & blank[:, None], number, series.rows)
    return Series.of(series.name, rows.reshape(series.values.shape), series.garbled)


def hold(log: Log) -> np.ndarray:
    """Repeats readings within each episode. It gives the rows that had none to repeat."""
    rows, first = np.arange(len(log), dtype=np.int32), log.first
    held, unread, longest, names = np.zeros_like(first), np.zeros_like(first), 0, dict[str, None]()
    for role in (*_HELD, "reward"):
        for index, series in enumerate(group := log.parts.get(role, [])):
            blank = series.absent & ~series.garbled & ~(log.final & (role in ("action", "reward")))
            if log.reading.fill.get(series.name) != HOLD or not blank.any():
                continue
            known = series.rows != "" if series.is_text else ~np.isnan(series.rows)
            known |= (first | series.garbled)[:, None]
            sources = np.maximum.accumulate(np.where(known, rows[:, None], 0), axis=0)
            values = np.take_along_axis(series.rows, sources, axis=0).reshape(series.values.shape)
            group[index] = Series.of(series.name, values, series.garbled)
            filled = blank & ~group[index].absent
            held, unread = held | filled, unread | (blank & ~filled)
            longest = max(longest, (rows - sources.min(axis=1))[filled].max(initial=0))
            names |= {series.name: None} if filled.any() else {}
    later = log.parts.get("next_observation", [])
    for index, (now, series) in enumerate(zip(log.parts["observation"], later, strict=False)):
        is_held = log.reading.fill.get(now.name) == HOLD and series.absent.any()
        if is_held and series.values.shape == now.values.shape:
            blank = series.rows == "" if series.is_text else np.isnan(series.rows)
            values = np.where(blank & ~series.garbled[:, None], now.rows, series.rows)
            later[index] = Series.of(series.name, values.reshape(now.values.shape), series.garbled)
    if held.any():
        log.notes.append(
            f"The last reading was held in {held.sum():,} rows, for at most {longest:,} in a row, "
            f"in the columns {listed(list(names))}."
        )
    return unread


def drop_bad_rows(log: Log, unread: np.ndarray) -> None:
    """Refuses a bad cell unless it may be dropped. `unread` rows are dropped in any case."""
    bad, problems = np.zeros(len(log), bool), list[Any]()
    is_simulated = log.stated.fields.get("env_spec")
    looks_for_wild = not (log.settings.keep_extremes or is_simulated) and log.allows("wild_cells")
    for role in (*_VALUES, *FLAGS):
        unused = np.zeros_like(bad) if role in ("observation", "formula") else log.final
        unused = unused | log.terminal if role == "next_observation" else unused
        for index, series in enumerate(log.parts.get(role, ())):
            rows = np.flatnonzero(series.absent & ~unused & (series.garbled | ~unread))
            found = [(rows, _explain_no_value)]
            if looks_for_wild and role in _VALUES:
                found.append((wild.rows_of(series, role, ~unused), _explain_wild))
            for rows, explain in (each for each in found if len(each[0])):
                bad[rows], row = True, int(rows[log.origins[rows].argmin()])
                problems.append((log.origins[row], len(problems), explain, row, role, index))
    if problems:
        explain, *cell = min(problems)[2:]
        problem, remedy = explain(log, *cell)
        if log.settings.on_bad_rows == "error":
            if 2 * bad.sum() <= len(log):  # Otherwise, dropping them would lose most of the log.
                remedy += f", or set TableColumns.on_bad_rows='drop' to lose {bad.sum():,} rows"
            raise InputError(f"{problem}. {remedy}.")
        if bad.all():
            raise InputError(f"Every row has a bad cell. The first: {problem}.")
        n_paid = np.count_nonzero(np.nan_to_num(log.column("reward")[bad]))
        if looks_for_wild:
            log.repaired("wild_cells")
        log.warnings.append(
            f"{bad.sum():,} rows with bad cells were dropped, and their episodes cut there. "
            f"{n_paid:,} of them had a reward. The first: {problem}."
        )
    if len(rows := np.flatnonzero(unread & ~bad)):
        groups = (log.parts.get(role, ()) for role in _HELD)
        names = list({s.name: None for group in groups for s in group if s.absent[rows].any()})
        if (bad | unread).all():
            raise InputError(f"No row has a reading in every column. See {listed(names)}.")
        log.warnings.append(
            f"{len(rows):,} rows were dropped because their episode had no reading yet to hold in "
            f"{listed(names)}: {log.places(rows)}."
        )
    if (bad | unread).any():
        log.drop(bad | unread)


def _explain_no_value(log: Log, row: int, role: str, index: int) -> tuple[str, str]:
    series, remedy = log.parts[role][index], "Fix the cell"
    kind = "a number" if series.width == 1 else f"a list of {series.width} numbers"
    kind = "true or false" if role in FLAGS else "a label" if series.is_text else kind
    if not series.garbled[row]:
        kind += ", but a missing reading" if log.settings.missing else ""
        meaning = "none" if series.is_text else 0
        remedy += f", say what a blank means, as in TableColumns.fill={ {series.name: meaning} }"
        if role in _HELD and not log.settings.one_step:
            remedy += ", set TableColumns.fill='hold' to repeat the last reading"
    elif role == "observation" and series.width == 1:
        remedy += ", list its text in TableColumns.missing or its column in categorical"
    return f"{log.cell(row, role, index)} is not {kind}", remedy


def _explain_wild(log: Log, row: int, role: str, index: int) -> tuple[str, str]:
    cell = log.parts[role][index].block(slice(row, row + 1))[0].astype(float)
    problem = "lies so far from the other values that it would set their scale"
    return f"{log.cell(row, role, index)} {problem}", (
        f"If it means no reading, set TableColumns.missing=[{cell[abs(cell).argmax()]:.10g}] and "
        "TableColumns.fill. If it is real, set TableColumns.keep_extremes=True. Otherwise fix it"
    )


def mark_bad_cells(log: Log) -> dict[str, np.ndarray]:
    """For a log to act on. Puts a filler in each cell with no value, and says which those were."""
    log.parts = {role: group for role, group in log.parts.items() if "propensity" not in role}
    inputs = np.stack([series.absent for series in log.parts["observation"]], axis=1)
    marks = {UNREAD_INPUTS: inputs}
    marks |= {UNREAD_ACTION: _any_absent(log, "action"), UNREAD_REWARD: _any_absent(log, "reward")}
    text = log.settings.reward_formula or "0"
    for name, offset in formulas.references(text):
        series = log.parts["formula"][formulas.names_in(text).index(name)]
        rows = np.arange(len(log)) + offset * ~(log.last if offset > 0 else log.first)
        marks[UNREAD_REWARD] = marks[UNREAD_REWARD] | series.absent[rows]
    if "next_observation" in log.parts:  # A cell with no value must not look like a jump.
        is_unsure = np.roll(inputs.any(axis=1), -1) | _any_absent(log, "next_observation")
        log.last |= ~log.leads_on() & ~is_unsure
        del log.parts["next_observation"]
    for role in set(_VALUES) & set(log.parts):
        log.parts[role] = list(map(_with_filler, log.parts[role]))
    if "action" not in log.parts:
        log.decide(action_type="discrete", action_kinds=())
        log.parts["action"] = [Series.of("action", np.zeros(len(log)))]
        marks[UNREAD_ACTION] = ~log.final
    return marks


def _any_absent(log: Log, role: str) -> np.ndarray:
    return np.any([np.zeros(len(log), bool), *(s.absent for s in log.parts.get(role, ()))], axis=0)


def _with_filler(series: Series) -> Series:
    """The filler is one of the column's own values, so that it changes no guess about its type."""
    if series.absent.all():
        return Series.of(series.name, np.zeros(series.values.shape))
    rows = np.where(series.absent, series.absent.argmin(), np.arange(len(series.absent)))
    return series.taken(rows) if series.absent.any() else series
