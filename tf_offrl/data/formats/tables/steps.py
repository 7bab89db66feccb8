"""Which of the ordered rows are steps: last rows, missing readings and bad cells."""

import dataclasses

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.data.formats.tables.cells import FLAGS, Series
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.ordering import flagged_ends
from tf_offrl.data.formats.tables.roles import listed, squash
from tf_offrl.data.formats.tables.shards import Log

_HELD = ("observation", "action", "formula")
_CHECKED = (*_HELD, "reward", *FLAGS, "next_observation")


@dataclasses.dataclass
class Ends:
    """For each row: whether it is its episode's last, whether the task then ended, and whether it
    holds only the final observation."""

    last: np.ndarray
    terminal: np.ndarray
    final: np.ndarray

    @property
    def first(self) -> np.ndarray:
        return np.roll(self.last, 1)


def find_ends(log: Log, cuts: np.ndarray, settings: TableColumns, *, flags_cut: bool) -> Ends:
    """Without `flags_cut`, an end flag counts only on the last row of an episode's id."""
    terminal, flagged = log.flag("terminal") | settings.one_step, flagged_ends(log)
    if is_done(log) and not settings.as_in_1_0 and (both := terminal & log.flag("timeout")).any():
        terminal &= ~both
        log.notes.append(
            f"Where done and a time limit are both set ({both.sum():,} rows), the episode was "
            "truncated."
        )
    if not flags_cut:
        terminal, flagged = terminal & cuts, flagged & cuts
    ends = Ends(cuts | flagged, terminal, np.zeros(len(log), bool))
    if not settings.as_in_1_0 and not settings.one_step:
        _find_final_rows(log, ends, cuts, settings)
    return ends


def is_done(log: Log) -> bool:
    return "terminal" in log.parts and squash(log.parts["terminal"][0].name) in ("done", "dones")


def rewards_of(log: Log) -> np.ndarray:
    return log.parts["reward"][0].rows[:, 0] if "reward" in log.parts else np.zeros(len(log))


def _find_final_rows(log: Log, ends: Ends, cuts: np.ndarray, settings: TableColumns) -> None:
    rewards, follows = rewards_of(log), ~np.roll(cuts, 1)
    no_action = np.all([s.absent() & ~s.garbled for s in log.parts["action"]], axis=0)
    # The end flag may be on the last step, and the final observation on a row after it.
    blank = no_action & follows & (ends.last | ends.first)
    if not {"episode", "episode_start", "terminal", "timeout"} & set(log.parts):
        blank |= no_action & follows & np.isnan(rewards) & (settings.fill is None)
    blank &= ~np.roll(no_action, 1)
    if 2 * blank.sum() <= (ends.last & ~np.roll(blank, -1)).sum():  # Rare, so maybe a lost cell.
        blank &= np.isnan(rewards) | (ends.last & ("reward" not in log.parts))
    ends.final = blank | (_marked_final(log, ends, rewards, settings) & ~ends.first)
    if not ends.final.any():
        return
    rows = np.flatnonzero(ends.final)
    ends.terminal[rows] |= ends.terminal[rows - 1]
    ends.terminal[rows - 1], ends.last[rows - 1], ends.last[rows] = False, False, True
    log.notes.append(
        f"{len(rows):,} rows hold only an episode's last observation: {log.places(rows)}."
    )
    if "reward" in log.parts:
        _settle_last_rewards(log, ends, blank)


def _marked_final(log: Log, ends: Ends, rewards: np.ndarray, settings: TableColumns) -> np.ndarray:
    """In RLDS, the row with is_last set has an observation, and filler in its other columns."""
    marked = log.flag("episode_end")
    if settings.last_row:
        return ends.last & (settings.last_row == "observation")
    if not marked.any() or "next_observation" in log.parts:
        return np.zeros_like(marked)
    paid = np.nan_to_num(rewards) != 0
    if "episode_start" not in log.parts:  # Alone, such a flag more often marks a last step.
        acted = (s.is_text or np.nan_to_num(s.rows[marked]).any() for s in log.parts["action"])
        return marked & (not paid[marked].any() and not any(acted))
    if paid.any() and not paid[~marked].any():
        log.warnings.append(
            "Every reward is on a row with is_last set, so those rows were read as steps. If they "
            "hold only filler, as RLDS says, set TableColumns.last_row='observation'."
        )
        return np.zeros_like(marked)
    return marked


def _settle_last_rewards(log: Log, ends: Ends, blank: np.ndarray) -> None:
    (series,) = log.parts["reward"]
    rewards = rewards_of(log).astype(np.float64)
    paid = np.flatnonzero(ends.final & (np.nan_to_num(rewards) != 0))
    if (ends.final == ends.last).all() and np.isnan(rewards[ends.first]).all():
        rewards, series.garbled = np.roll(rewards, -1), np.roll(series.garbled, -1)
        log.notes.append("No episode's first row has a reward, so each belongs to the row before.")
    elif len(paid) and blank[paid].all():
        rewards[paid - 1] += rewards[paid]
        log.warnings.append(
            f"{len(paid):,} rows have a reward but no action, and it was added to the step before: "
            f"{log.places(paid)}."
        )
    elif len(paid):
        log.warnings.append(
            f"{len(paid):,} rows that hold only a last observation have a reward, which was left "
            f"out: {log.places(paid)}. If they are steps, set TableColumns.last_row='step'."
        )
    series.values = np.where(ends.final, 0, rewards)


def hold(log: Log, ends: Ends) -> np.ndarray:
    """Repeats readings within each episode. Returns the rows that had none to repeat."""
    rows, first = np.arange(len(log)), ends.first
    held, unread, longest = np.zeros_like(first), np.zeros_like(first), 0
    names: list[str] = []
    for role in _HELD:
        for series in log.parts.get(role, ()):
            absent = series.absent() & ~series.garbled & ~(ends.final & (role == "action"))
            if not absent.any():
                continue
            known = series.rows != "" if series.is_text else ~np.isnan(series.rows)
            known |= (first | series.garbled)[:, None]
            sources = np.maximum.accumulate(np.where(known, rows[:, None], 0), axis=0)
            values = np.take_along_axis(series.rows, sources, axis=0)
            series.values = values.reshape(series.values.shape)
            filled = absent & ~series.absent()
            held, unread = held | filled, unread | (absent & ~filled)
            longest = max(longest, (rows - sources.min(axis=1))[filled].max(initial=0))
            names += [series.name] * bool(filled.any())
    _fill_next_observations(log, ends)
    if held.any():
        log.notes.append(
            f"The last reading was held in {held.sum():,} rows, for at most {longest:,} in a row, "
            f"in the columns {listed(list(dict.fromkeys(names)))}."
        )
    return unread


def _fill_next_observations(log: Log, ends: Ends) -> None:
    pairs = zip(log.parts["observation"], log.parts.get("next_observation", ()), strict=False)
    for now, later in pairs:
        if later.values.shape == now.values.shape and later.absent().any():
            absent = later.rows == "" if later.is_text else np.isnan(later.rows)
            filled = np.where(absent & ~later.garbled[:, None], now.rows, later.rows)
            later.values = filled.reshape(later.values.shape)


def drop_bad_rows(log: Log, ends: Ends, unread: np.ndarray, settings: TableColumns) -> None:
    """Refuses a bad cell unless it may be dropped. `unread` rows are dropped in any case."""
    bad, first = np.zeros(len(log), bool), None
    for role in _CHECKED:
        for index, series in enumerate(log.parts.get(role, ())):
            rows = np.flatnonzero(_bad_cells(role, series, ends) & (series.garbled | ~unread))
            if len(rows):
                bad[rows], row = True, int(rows[log.origins[rows].argmin()])
                if first is None or log.origins[row] < log.origins[first[0]]:
                    first = row, role, index
    if first is not None:
        problem, remedy = _explain(log, *first, settings)
        if settings.on_bad_rows == "error":
            raise InputError(f"{problem}. {remedy}")
        if bad.all():
            raise InputError(f"Every row has a bad cell. The first: {problem}.")
        n_lost = np.count_nonzero(np.nan_to_num(rewards_of(log)[bad]))
        log.warnings.append(
            f"{bad.sum():,} rows with bad cells were dropped, and their episodes cut there"
            + f"; {n_lost:,} of them had a reward" * bool(n_lost)
            + f". The first: {problem}."
        )
    if len(rows := np.flatnonzero(unread & ~bad)):
        groups = (log.parts.get(role, ()) for role in _HELD)
        names = {s.name: 0 for group in groups for s in group if s.absent()[rows].any()}
        if (bad | unread).all():
            raise InputError(f"No row has a reading in every column. See {listed(list(names))}.")
        log.warnings.append(
            f"{len(rows):,} rows were dropped because their episode had no reading yet to hold in "
            f"{listed(list(names))}: {log.places(rows)}."
        )
    if (bad := bad | unread).any():
        ends.last[:-1] |= bad[1:]  # No transition may span a gap.
        ends.last, ends.terminal, ends.final = (a[~bad] for a in dataclasses.astuple(ends))
        log.take(np.flatnonzero(~bad))


def _bad_cells(role: str, series: Series, ends: Ends) -> np.ndarray:
    if role == "observation":
        return series.absent()
    if role == "next_observation":
        return series.absent() & ~ends.terminal & ~ends.final  # Nothing follows a termination.
    return series.absent() & ~ends.final


def _explain(log: Log, row: int, role: str, index: int, settings: TableColumns) -> tuple[str, str]:
    series = log.parts[role][index]
    width, is_blank = series.rows.shape[1], not series.garbled[row]
    kind = "a number" if width == 1 else f"a list of {width} numbers"
    kind = "true or false" if role in FLAGS else "a label" if series.is_text else kind
    kind += ", but a missing reading" * bool(is_blank and settings.missing)
    n_bad = series.absent().sum()
    remedy = "Fix the cell"
    if role in _HELD and is_blank and not settings.one_step:
        remedy += ", set TableColumns.fill='hold' to repeat the last reading"
    elif role == "observation" and width == 1 and not is_blank:
        remedy += (
            ", list its text in TableColumns.missing or its column in TableColumns.categorical"
        )
    if 2 * n_bad > len(log):  # Dropping them would lose most of the log.
        remedy += ", or choose another column: most of this one's cells are like it."
    else:
        remedy += f", or set TableColumns.on_bad_rows='drop' to lose such rows ({n_bad:,} here)."
    return log.problem(row, role, index, kind), remedy
