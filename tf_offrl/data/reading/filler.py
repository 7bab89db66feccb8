"""Rows that are no steps: a buffer's unused slots, padding, and an environment's resets."""

import numpy as np

from tf_offrl.data.reading import moves
from tf_offrl.data.reading.log import Log

_VALUES = ("observation", "next_observation", "action", "reward")
_UNLIKELY = 1e-3


def drop_padding(log: Log) -> None:
    """Rows of zeros, or rows that a mask rules out, if they only ever trail the real rows."""
    if log.stated.is_complete or log.settings.one_step or not log.allows("filler"):
        return
    ends = np.append((np.diff(log.files) != 0) | ~log.same_id("episode", "stream"), True)
    flagged = log.flagged_ends()
    is_zero = ~flagged
    for series in (series for role in _VALUES for series in log.parts.get(role, ())):
        if is_zero.any():
            is_zero &= ~series.scan(lambda rows: (rows != 0) & (rows != ""))
    is_masked = log.column("discount") == 0 if "discount" in log.parts else is_zero
    for unused in (is_masked, is_zero):
        firsts = np.flatnonzero(unused & ~np.append(False, unused[:-1] & ~ends[:-1]))
        lasts = np.flatnonzero(unused & (ends | ~np.roll(unused, -1)))
        if not len(firsts) or unused[0]:
            continue
        follow_an_end, are_long = flagged[firsts - 1], lasts > firsts
        # A plant that is off logs zeros too, but then its clock runs on.
        clock = log.parts.get("time") or log.parts.get("step")
        are_untimed = not clock or not np.nan_to_num(clock[0].values[lasts, 0]).any()
        trail = ends[lasts] | (follow_an_end & are_long & are_untimed)
        if trail.all() and (follow_an_end | (are_long & are_untimed)).any():
            log.repaired(
                "filler",
                f"{unused.sum():,} rows are padding or unused slots, and were left out: "
                f"{log.places(np.flatnonzero(unused))}.",
            )
            log.drop(unused)
            break


def mark_resets(log: Log) -> None:
    """Gymnasium's vector environments spend the step after an end on resetting.

    That row has the last observation, a reward of 0, and an action that is never carried out.
    """
    goes_on = ~log.final[:-1] & ~log.final[1:] & log.same_id("stream")
    rows = np.flatnonzero(log.flagged_ends()[:-1] & goes_on) + 1
    if log.stated.is_complete or not log.allows("resets") or not len(rows):
        return
    is_unpaid = log.column("reward") == 0
    if not is_unpaid[rows].all() or log.flagged_ends()[rows].any():
        return
    table, inside = moves.head(log), ~log.last
    inside[rows] = False
    seen = rows[rows < len(table) - 1]
    if "next_observation" in log.parts:
        follows_on = bool(log.leads_on()[rows - 1].all())
    else:
        into, out_of = moves.between(table, seen - 1, seen), moves.between(table, seen, seen + 1)
        follows_on = len(seen) > 1 and np.median(out_of) > 2 * np.median(into)
    is_no_chance = len(rows) >= 5 and is_unpaid.mean() ** len(rows) < _UNLIKELY
    if not follows_on or not (is_no_chance or moves.are_jumps(table, rows, inside)):
        return
    log.repaired(
        "resets",
        f"In {len(rows):,} rows the environment only resets, so they are no steps: "
        f"{log.places(rows)}.",
    )
    log.make_final(rows)
