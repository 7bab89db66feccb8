"""The one way from any format's tables to a Dataset."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data import arrays, cache, roles
from tf_offrl.data.columns import Request
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.reading import (
    actions,
    blanks,
    clock,
    endings,
    episodes,
    filler,
    masks,
    observations,
    ordering,
    outcomes,
    propensities,
    rewards,
    shift,
    units,
)
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series
from tf_offrl.data.table import Opener, blaming

SOURCE_ROW, FLAGGED_END = "source_row", "flagged_end"  # Entries of `Dataset.extras`.
_MARKS = {"timeout", "episode", "episode_start", "episode_end", "final", "step_type"}


def read(place: str, openers: Sequence[Opener], request: Request) -> Dataset:
    """Settles roles, order, endings and types. What it decided is the dataset's `reading`."""
    try:
        with blaming(place):
            log = Log(place, openers, request)
            return _gather(log, *_settle_rows(log))
    except MemoryError:
        raise InputError(f"{place} does not fit in the free memory. Use less data.") from None


def _settle_rows(log: Log) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """It gives the rows with no known next observation, and the marks of a log to act on."""
    if "observation" not in log.parts:
        log.parts["observation"] = [Series.of(observations.NO_CONTEXT, np.ones(len(log)))]
        log.decide(fill={**log.reading.fill, observations.NO_CONTEXT: 1})
    blanks.fill_with_values(log)
    filler.drop_padding(log)
    marks_time_limits = ordering.put_in_order(log) or bool(_MARKS & set(log.parts))
    had_no_action = endings.read_flags(log)
    filler.mark_resets(log)
    units.require_one_unit_an_episode(log)
    shift.align_actions(log)
    endings.settle_last_rewards(log, had_no_action)
    endings.find_time_limits(log)
    units.require_no_hidden_ending(log)
    n_ends, unread, marks = log.last.sum(), blanks.hold(log), {}
    if log.request.to_act_on:
        marks = blanks.mark_bad_cells(log)
    else:
        blanks.drop_bad_rows(log, unread)
    marks_time_limits |= log.last.sum() > n_ends or "next_observation" in log.parts
    if log.request.step_limit and not marks_time_limits:
        endings.cut_at_limit(log, log.request.step_limit)
    return endings.cut_at_jumps(log), marks


def _gather(log: Log, lacks_next: np.ndarray, marks: dict[str, np.ndarray]) -> Dataset:
    formula, n_actions = log.settings.reward_formula, np.count_nonzero(~log.final)
    paid = rewards.by_formula(log, formula) if formula else log.column("reward")
    found = episodes.Episodes(log, lacks_next, paid)
    steps, stated = found.steps, log.stated
    layout, flatten = observations.settle(log)
    on_disk = episodes.keep_on_disk(log, layout)
    logged = actions.read(log)
    allowed = {name: rows[steps] for name, rows in masks.read(log, logged).items()}
    taken, action_layout = actions.of_steps(log, logged, steps, on_disk)
    if layout.names and not stated.is_complete or stated.paths is None:
        action_layout = dataclasses.replace(action_layout, names=actions.names(log))
    if allowed:
        masks.check(log, allowed, taken, action_layout, steps)
    if log.request.marks_rows:
        ends = log.terminal | log.flagged_ends()
        marks = marks | {SOURCE_ROW: log.origins, FLAGGED_END: ends | np.roll(ends & log.final, -1)}
    extras = allowed | {name: flags[steps] for name, flags in marks.items()}
    if (chances := propensities.read(log, taken, action_layout, steps)) is not None:
        extras["propensity"] = arrays.aligned(chances, np.float32)
    times = clock.stamps(log)
    if len(found.lengths) == 1 and len(steps) > 1 and not stated.is_complete and times is None:
        log.warnings.append(
            "Nothing marks episodes apart, so all rows were read as one episode. Set "
            "TableColumns.episode or timeout if a column does, or one_step=True if each row is a "
            "decision of its own."
        )
    notes = [] if stated.is_complete else roles.describe(log.reading.columns, log.names)
    fields = {"has_rewards": bool(formula) or "reward" in log.parts, **stated.fields}
    dataset = Dataset(
        observations=found.observations(layout, flatten, on_disk),
        actions=taken,
        rewards=cache.taken(paid, steps, np.float32, on_disk),
        lengths=found.lengths,
        terminated=found.terminated,
        returns=found.returns,
        observation_layout=layout,
        action_layout=action_layout,
        declares_observations=layout is stated.observation_layout,
        declares_actions=stated.action_layout is not None and not log.settings.action_type,
        notes=(*notes, *log.notes),
        reader_warnings=tuple(log.warnings),
        on_disk=on_disk,
        extras=extras,
        times=None if times is None else times[steps],
        reading=log.reading,
        unused_steps=min(float(n_actions - len(steps)) / len(found.lengths), 1.0),
        **fields,
    )
    return outcomes.added(dataset, log, steps)
