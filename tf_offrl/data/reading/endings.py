"""Where episodes end, whether the task was then over, and which last rows are steps."""

import numpy as np

from tf_offrl.base.errors import InputError
from tf_offrl.core.features import loose
from tf_offrl.data.reading import moves
from tf_offrl.data.reading.log import Log
from tf_offrl.data.reading.series import Series

_FIRST, _LAST = 0, 2  # The step types of TF-Agents and dm_env.
_SHORT = 50  # A task of a few steps often truly ends at a fixed one.


def read_flags(log: Log) -> np.ndarray:
    """It gives the last rows that were known by having no action."""
    cuts, follows = log.last, ~log.first
    log.last = cuts | log.flagged_ends()
    if log.settings.one_step:
        log.terminal[:] = True
        return ~log.terminal
    log.terminal = _terminations(log)
    if log.stated.has_spare_flags:
        log.last, log.terminal = cuts, log.terminal & cuts
    finals = log.flag("final") | (_is_last_by_type(log) & ~log.first)
    _read_discount(log)
    if log.settings.last_row and "final" not in log.parts:
        finals = log.last & ~log.first & (log.settings.last_row == "observation")
    else:
        finals |= _marked_as_in_rlds(log) & follows
    blank = _without_an_action(log, follows)
    if len(rows := np.flatnonzero(finals | blank)):
        log.make_final(rows)
        if "final" not in log.parts:
            log.notes.append(
                f"{len(rows):,} rows hold only an episode's last observation: {log.places(rows)}."
            )
    return blank


def _terminations(log: Log) -> np.ndarray:
    """`done` is set at time limits too, but some libraries mean the time limit by `terminal`."""
    terminal, done, timeout = map(log.flag, ("terminal", "done", "timeout"))
    if "terminal" not in log.parts:
        return done & ~timeout
    if loose(log.parts["terminal"][0].name) in ("done", "dones"):  # The user has named it.
        return terminal & ~timeout if log.allows("done") else terminal
    # A flag that is set at every time limit is `done` under another name.
    is_vague = "terminated" not in loose(log.parts["terminal"][0].name) and _may_find_limits(log)
    if is_vague and timeout.sum() >= 3 and terminal[timeout].all():
        log.repaired("time_limit", "Rows with both end flags were read as time limits.")
        return terminal & ~timeout
    if "done" not in log.parts or "timeout" in log.parts:
        return terminal
    steps = np.zeros(len(log), int)
    steps[log.last] = log.lengths()
    if terminal.any() and (steps[terminal] == steps.max()).all():
        log.notes.append(
            f'"{log.parts["terminal"][0].name}" is set only after {steps.max():,} steps, so it was '
            "read as the time limit. Otherwise, name it in TableColumns.terminal."
        )
        return done & ~terminal
    if log.may_refuse and (terminal & ~done).any() and (done & ~terminal).any():
        raise InputError(
            f"{log.title} has two end flags, and each ends episodes that the other does not. Name "
            "the one for the end of the task in TableColumns.terminal, and the other in timeout."
        )
    return terminal


def _is_last_by_type(log: Log) -> np.ndarray:
    if "step_type" not in log.parts:
        return np.zeros(len(log), bool)
    kind = log.column("step_type")
    if not np.isin(kind, (_FIRST, 1, _LAST)).all() or np.mean(kind == _FIRST) > 0.5 + 1 / len(log):
        log.forget("step_type")
        return np.zeros(len(log), bool)
    log.last |= (kind == _LAST) | np.roll(kind == _FIRST, -1)
    if "next_step_type" in log.parts:
        log.last |= log.column("next_step_type") != np.roll(kind, -1)
    return kind == _LAST


def _read_discount(log: Log) -> None:
    """A discount of 0 ends the task. A shop's column of that name has other values."""
    if "discount" not in log.parts:
        return
    discount = log.column("discount").astype(float)
    stops, is_cut = discount == 0, log.last[:-1].any()
    at_ends = log.last | np.roll(log.last, -1) if is_cut else ~np.roll(stops, 1)
    is_flag = np.ptp(discount[~stops]) == 0 and 0.9 <= discount.max() <= 1 if (~stops).any() else 0
    # Beside `done`, it says which of those ends are terminations.
    refines_done = stops.any() and log.terminal[stops].all() and log.allows("discount")
    is_used = "terminal" in log.parts or ("done" in log.parts and not refines_done)
    if is_used or not is_flag or log.parts["discount"][0].width > 1 or not at_ends[stops].all():
        log.forget("discount")
    else:
        log.terminal = stops
        log.last |= stops


def _marked_as_in_rlds(log: Log) -> np.ndarray:
    """There the row with is_last set has an observation, and filler in its other columns."""
    marked, paid = log.flag("episode_end"), np.nan_to_num(log.column("reward")) != 0
    if not marked.any() or "next_observation" in log.parts or "action" not in log.parts:
        return np.zeros_like(marked)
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


def _without_an_action(log: Log, follows: np.ndarray) -> np.ndarray:
    if "action" not in log.parts or log.stated.is_complete:
        return np.zeros(len(log), bool)
    no_action = np.all([s.absent & ~s.garbled for s in log.parts["action"]], axis=0)
    no_reward = np.isnan(log.column("reward"))
    # The end flag may be on the last step, and the final observation on a row after it.
    blank = no_action & follows & (log.last | log.first)
    if not {"episode", "episode_start", "terminal", "done", "timeout"} & set(log.parts):
        blank |= no_action & follows & no_reward & (log.settings.fill is None)
    blank &= ~np.roll(no_action, 1)
    if 2 * blank.sum() <= (log.last & ~np.roll(blank, -1)).sum():  # Rare, so maybe a lost cell.
        blank &= no_reward | (log.last & ("reward" not in log.parts))
    # If the log also begins so, these rows begin episodes, and each action is a row late.
    return blank & ~(no_action[0] & log.first)


def settle_last_rewards(log: Log, blank: np.ndarray) -> None:
    """A row that holds only a last observation earns nothing, unless the format says so."""
    if "reward" not in log.parts or "final" in log.parts or not log.final.any():
        return
    (series,), rewards = log.parts["reward"], log.column("reward").astype(np.float64)
    paid, garbled = np.flatnonzero(log.final & (np.nan_to_num(rewards) != 0)), series.garbled
    if (log.final == log.last).all() and np.isnan(rewards[log.first]).all():
        rewards, garbled = np.roll(rewards, -1), np.roll(garbled, -1)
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
    log.parts["reward"] = [Series.of(series.name, np.where(log.final, 0, rewards), garbled)]


def cut_at_jumps(log: Log) -> np.ndarray:
    """Ends an episode where the next observation is not the following row's.

    It gives the rows whose next observation is not known.
    """
    if "next_observation" not in log.parts:
        return np.ones(len(log), bool)
    leads_on, lacks_next = log.leads_on(), np.zeros(len(log), bool)
    truncated = np.flatnonzero((log.last & ~log.terminal & ~log.final)[:-1])
    if len(jumps := np.flatnonzero(~leads_on & ~log.last)):
        log.last[jumps] = True
        log.warnings.append(
            f"In {len(jumps):,} rows with no end flag, the next observation differs from the "
            f"following row's observation, so the episode was cut: {log.places(jumps)}."
        )
    # Environments that reset at once return the new first observation as the next one.
    rows = truncated[leads_on[truncated]]
    if 2 * len(rows) > len(truncated) and log.allows("reset_observations"):
        if moves.are_jumps(moves.head(log), rows, ~log.last):
            lacks_next[rows] = True
            log.repaired("reset_observations")
            log.warnings.append(
                f"In {len(rows):,} truncated rows, the next observation is the next episode's "
                f"first. That is a reset, so they are not trained on: {log.places(rows)}."
            )
    return lacks_next


def cut_at_limit(log: Log, limit: int) -> None:
    before, start = log.last.copy(), 0
    for last in np.flatnonzero(before):
        log.last[start + limit - 1 : last : limit] = True
        start = int(last) + 1
    if len(cuts := np.flatnonzero(log.last & ~before)):
        log.notes.append(
            f"Time limits are not marked, so {len(cuts):,} episodes were cut at the environment's "
            f"limit of {limit:,} steps: {log.places(cuts)}."
        )


def _may_find_limits(log: Log) -> bool:
    is_told = log.settings.terminal or log.settings.one_step or log.request.ignore_done
    return not (is_told or log.stated.is_complete) and log.allows("time_limit")


def find_time_limits(log: Log) -> None:
    """With one flag for every kind of end, those that all come at one length are time limits."""
    if "timeout" in log.parts or not _may_find_limits(log) or not log.terminal.any():
        return
    lasts = np.flatnonzero(log.last)
    steps, limit = log.lengths() - log.final[lasts], log.reading.time_limit
    counts = np.bincount(steps[log.terminal[lasts]], minlength=steps.max() + 1)
    is_peak = counts[-1] >= 3 + 2 * counts[len(counts) * 3 // 4 : -1].max(initial=0)
    is_limit = steps.max() == log.request.step_limit or (is_peak and steps.max() > _SHORT)
    if limit is None and is_limit:
        limit = int(steps.max())
    # A piece that begins after a hole is of unknown length, so it goes with the whole episodes.
    is_flagged = log.terminal[lasts]
    is_whole = is_flagged & np.append(True, is_flagged[:-1])
    are_all = is_whole.any() and (steps[is_whole] == limit).all()
    if len(rows := lasts[is_flagged & ((steps == limit) | are_all)]):
        log.terminal[rows] = False
        log.decide(time_limit=limit)
        log.repaired(
            "time_limit",
            f"{len(rows):,} episodes end after exactly {limit:,} steps, which was read as a time "
            "limit. If the task is truly over then, name its flag in TableColumns.terminal.",
        )
    elif "terminal" not in log.parts and "done" in log.parts and counts[-1] == counts.sum():
        log.warnings.append(
            f'"{log.parts["done"][0].name}" is set only after {steps.max():,} steps. So short '
            "a task may truly end then, and was read so. If it is a time limit, set "
            "Experiment.ignore_done=True."
        )
