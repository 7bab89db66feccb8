"""From a table to a dataset, saying what was used, ignored and assumed."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.data import summary
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import to_dataset
from tf_offrl.data.formats.tables import (
    bad_cells,
    choices,
    clock,
    encoding,
    ordering,
    rewards,
    steps,
)
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import frames, opening
from tf_offrl.data.formats.tables.shards import Log, Opener, read_log
from tf_offrl.data.rows import Rows

_MARKS = {"timeout", "episode", "episode_start", "episode_end"}


def read_files(
    place: Path, files: Sequence[Path], settings: TableColumns, **options: Any
) -> Dataset:
    openers = [functools.partial(opening.open_sheets, file, settings) for file in files]
    return read(str(place), openers, settings, **options)


def read_frame(frame: Any, settings: TableColumns, **options: Any) -> Dataset:
    sheet = frames.sheet_of(frame, settings)
    return read(sheet.title, [lambda: [sheet]], settings, **options)


def read(
    place: str,
    openers: Sequence[Opener],
    settings: TableColumns,
    *,
    ignore_done: bool,
    flags_cut: bool = True,
    **options: Any,
) -> Dataset:
    """Without `flags_cut`, an end flag counts only on the last row of an episode's id."""
    log = read_log(place, openers, settings)
    order = ordering.put_in_order(log, settings)
    if order.keys_are_unique and not {"terminal", "next_observation"} & set(log.parts):
        log.notes.append("Every episode has one row, so each was read as a one-step decision.")
        settings = dataclasses.replace(settings, one_step=True)
    ends = steps.find_ends(log, order.cuts, settings, flags_cut=flags_cut)
    _warn_of_unused_marks(log, ends)
    n_read, n_ends = len(log), ends.last.sum()
    unread = steps.hold(log, ends) if settings.fill else np.zeros(len(log), bool)
    marks = {}
    if options.get("every_row"):
        marks = bad_cells.fill_and_mark(log, ends, settings)
    else:
        steps.drop_bad_rows(log, ends, unread, settings)
    is_marked = bool(_MARKS & set(log.parts)) or order.cuts.sum() > order.n_seams
    is_marked |= len(log) < n_read and ends.last.sum() > n_ends

    paid = rewards.find_rewards(log, ends, settings)
    actions = choices.read_actions(log, ends, settings, place)
    features, observations, following = encoding.encode(log, settings)
    rows = Rows(
        observations,
        actions.values,
        paid,
        ends.terminal,
        ends.last if is_marked else None,
        following,
        cuts=ends.last,
        final_rows=ends.final,
        times=clock.stamps(log),
        locate=log.place,
        **actions.extras,
    )
    dataset = to_dataset(
        rows,
        place,
        action_layout=actions.layout,
        ignore_done=ignore_done and not settings.one_step,
        drop_resets=not settings.as_in_1_0,
        **options,
    )
    flag = log.parts["terminal"][0].name if steps.is_done(log) and not ignore_done else None
    log.warnings += summary.ending_warnings(dataset, None if "timeout" in log.parts else flag)
    layout = dataset.observation_layout
    if not layout.is_image:
        layout = dataclasses.replace(layout, names=features.names, encoding=features)
    return dataclasses.replace(
        dataset,
        observation_layout=layout,
        action_layout=dataclasses.replace(dataset.action_layout, names=actions.names),
        extras={**dataset.extras, **{name: flags[~ends.final] for name, flags in marks.items()}},
        notes=(*log.notes, *dataset.notes),
        reader_warnings=(*log.warnings, *dataset.reader_warnings),
    )


def _warn_of_unused_marks(log: Log, ends: steps.Ends) -> None:
    """An ignored id or flag matters if it changes inside an episode, and is no mere counter."""
    inside = ~ends.last[:-1] & ~ends.first[:-1] & ~ends.last[1:]
    for series in log.parts.pop("unused", ()):
        changes = np.flatnonzero(inside & (series.values[:-1] != series.values[1:]))
        if len(changes) and len(set(series.values)) < len(log):
            log.warnings.append(
                f'The ignored column "{series.name}" looks like an id or an end flag, and changes '
                f"inside episodes: {log.places(changes + 1)}. If it marks them, name it in "
                "TableColumns.episode, terminal or timeout."
            )
