"""From table files to a dataset, saying what was used, ignored and assumed."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.episodes import Rows, to_dataset
from tf_offrl.data.formats.tables.cells import Cells, read_cells
from tf_offrl.data.formats.tables.columns import Roles, TableColumns, find_roles, listed, squash
from tf_offrl.data.formats.tables.formats import open_sheet
from tf_offrl.data.formats.tables.ordering import Ordering, order_rows

_MOST_GUESSED_CHOICES = 32


def read(
    place: Path,
    files: Sequence[Path],
    settings: TableColumns,
    *,
    ignore_done: bool,
    step_limit: int | None,
) -> Dataset:
    cells, roles, notes, locate = _read_shards(place, files, settings)
    ordering = order_rows(cells.arrays, cells.has_dates, locate)
    if cells.bad.any():
        _drop_bad_rows(ordering, cells, place)
    arrays = {
        role: cells.arrays[role][ordering.rows] for role in roles if role not in ("episode", "time")
    }
    notes += ordering.notes
    actions = _typed_actions(arrays["action"], settings, notes, place)
    is_marked = (
        bool({"timeout", "episode", "episode_start"} & set(roles)) or ordering.cuts.sum() > 1
    )
    timeouts = ordering.cuts | arrays.get("timeout", False) if is_marked else None
    rows = Rows(
        arrays["observation"],
        actions,
        arrays["reward"],
        arrays.get("terminal"),
        timeouts,
        arrays.get("next_observation"),
    )
    dataset = to_dataset(rows, str(place), ignore_done=ignore_done, step_limit=step_limit)
    warnings = ordering.warnings + _ending_warnings(roles, arrays, dataset, ignore_done)
    observations = dataset.observation_layout
    return dataclasses.replace(
        dataset,
        observation_layout=dataclasses.replace(
            observations, names=() if observations.is_image else cells.names["observation"]
        ),
        action_layout=dataclasses.replace(dataset.action_layout, names=cells.names["action"]),
        notes=(*notes, *dataset.notes),
        reader_warnings=(*warnings, *dataset.reader_warnings),
    )


def _read_shards(
    place: Path, files: Sequence[Path], settings: TableColumns
) -> tuple[Cells, Roles, list[str], Callable[[int], str]]:
    shards: list[Cells] = []
    paths: list[Path] = []
    notes: list[str] = []
    roles: Roles = {}
    for path in files:
        sheet = open_sheet(path, settings)
        found = find_roles(sheet.names, settings, str(path))
        if not len(sheet.column(found["reward"][0])):
            continue
        cells = read_cells(sheet, found, settings)
        if not shards:
            roles, notes = found, _describe(found, sheet.names)
            share = path.stat().st_size / sum(file.stat().st_size for file in files)
            n_bytes = sum(array.nbytes for array in cells.arrays.values())
            require_memory(3 * n_bytes / share, f"{place}: its {len(files):,} files")
        elif _outline(cells) != _outline(shards[0]):
            raise InputError(
                f"{path} has other columns, or columns of other kinds, than {paths[0]}."
            )
        shards.append(cells)
        paths.append(path)
        notes += sheet.notes
    if not shards:
        raise InputError(f"{place} has a header but no rows.")
    ends = np.cumsum([len(cells.bad) for cells in shards])

    def locate(row: int) -> str:
        index = int(np.searchsorted(ends, row, side="right"))
        first = int(ends[index]) - len(shards[index].bad)
        return f"{paths[index]}, {open_sheet(paths[index], settings).locate(row - first)}"

    joined = Cells(
        {role: np.concatenate([cells.arrays[role] for cells in shards]) for role in roles},
        np.concatenate([cells.bad for cells in shards]),
        shards[0].names,
        shards[0].has_dates,
        next((cells.first_problem for cells in shards if cells.first_problem), None),
    )
    return joined, roles, notes, locate


def _outline(cells: Cells) -> object:
    shapes = {
        role: (array.shape[1:], array.dtype == object) for role, array in cells.arrays.items()
    }
    return (
        shapes,
        {role: list(map(squash, names)) for role, names in cells.names.items()},
        cells.has_dates,
    )


def _describe(roles: Roles, names: Sequence[str]) -> list[str]:
    first = ("observation", "action", "reward")
    ordered = sorted(roles, key=lambda role: first.index(role) if role in first else len(first))
    notes = ["Columns: " + "; ".join(f"{role} = {listed(roles[role])}" for role in ordered) + "."]
    used = {name for columns in roles.values() for name in columns}
    ignored = [name for name in names if name not in used]
    return notes + [f"Ignored columns: {listed(ignored)}."] * bool(ignored)


def _drop_bad_rows(ordering: Ordering, cells: Cells, place: Path) -> None:
    bad = cells.bad[ordering.rows]
    if bad.all():
        raise InputError(f"Every row of {place} has a bad cell. The first: {cells.first_problem}.")
    ordering.cuts[:-1] |= bad[1:]  # No transition may span a gap.
    ordering.rows, ordering.cuts = ordering.rows[~bad], ordering.cuts[~bad]
    ordering.warnings.append(
        f"{bad.sum():,} rows with bad cells were dropped, and their episodes cut there. "
        f"The first: {cells.first_problem}."
    )


def _typed_actions(
    actions: np.ndarray, settings: TableColumns, notes: list[str], place: Path
) -> np.ndarray:
    """Decided by value and not by spelling, since spreadsheets save 1.0 as 1."""
    if actions.dtype == object:
        return actions
    whole = actions[0].size == 1 and bool((actions == np.round(actions)).all())
    if settings.action_type == "discrete" and not whole:
        if actions[0].size > 1:
            raise InputError(f"{place}: a discrete action must be one column.")
        return np.array([f"{value:g}" for value in actions.ravel()], object)
    discrete = settings.action_type == "discrete"
    if settings.action_type is None and whole:
        n_values = len(np.unique(actions))
        discrete = n_values <= _MOST_GUESSED_CHOICES
        taken, other = ("choices", "continuous") if discrete else ("amounts", "discrete")
        notes.append(
            f"The actions are {n_values:,} different whole numbers, read as {taken}. "
            "Otherwise, set "
            f"TableColumns.action_type={other!r}."
        )
    return (
        np.clip(actions, -(2.0**40), 2.0**40).astype(np.int64)
        if discrete
        else actions.astype(np.float32)
    )


def _ending_warnings(
    roles: Roles, arrays: dict[str, np.ndarray], dataset: Dataset, ignore_done: bool
) -> list[str]:
    flag = roles.get("terminal", [""])[0]
    if squash(flag) in ("done", "dones") and not ignore_done:
        if "timeout" not in roles:
            return [
                f'The column "{flag}" cannot tell a time limit from the end of the task. '
                "It was read "
                "as a termination. If it marks time limits, set Experiment.ignore_done=True."
            ]
        if n_both := int((arrays["terminal"] & arrays["timeout"]).sum()):
            return [
                f'{n_both:,} rows have both "{flag}" and "{roles["timeout"][0]}" set, '
                "and were read as "
                "terminations. If they are time limits, set Experiment.ignore_done=True."
            ]
    if dataset.n_episodes == 1 and not {"terminal", "timeout", "episode", "episode_start"} & set(
        roles
    ):
        return [
            "No column marks episodes, so all rows were read as one. "
            "Set TableColumns.episode if one does."
        ]
    return []
