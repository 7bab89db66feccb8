"""Keeping the rows with bad cells, in a log that a policy acts on and nothing learns from."""

import numpy as np

from tf_offrl.data.formats.tables import formula
from tf_offrl.data.formats.tables.cells import FLAGS, Series
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.shards import Log
from tf_offrl.data.formats.tables.steps import Ends

# Entries of `Dataset.extras`. The first has a flag for each observation column, the others one.
UNREAD_INPUTS, UNREAD_ACTION, UNREAD_REWARD = "unread_inputs", "unread_action", "unread_reward"


def fill_and_mark(log: Log, ends: Ends, settings: TableColumns) -> dict[str, np.ndarray]:
    """Puts a filler in each cell that has no value, and says for each row which those were."""
    log.parts.pop("propensity", None)
    for series in (series for role in FLAGS for series in log.parts.get(role, ())):
        if len(rows := np.flatnonzero(series.absent())):
            log.warnings.append(f'"{series.name}" was taken as not set at {log.places(rows)}.')
            series.values = np.nan_to_num(series.values)
    inputs = np.stack(list(map(_fill, log.parts["observation"])), axis=1)
    pairs = zip(log.parts["observation"], log.parts.get("next_observation", ()), strict=False)
    for (now, later), unread in zip(pairs, inputs.T, strict=False):
        if (later.values.shape, later.is_text) == (now.values.shape, now.is_text):
            # Or a filler would look like a jump, and end the episode.
            rows = np.flatnonzero(later.absent() | np.roll(unread, -1))
            later.values = later.values.astype(np.result_type(later.values, now.values))
            later.values[rows] = now.values[(rows + 1) % len(log)]
    _fill_all(log, "next_observation")
    action, terms = _fill_all(log, "action"), _fill_all(log, "formula")
    reward = _fill_all(log, "reward")
    if settings.reward_formula:
        for offset in {offset for _, offset in formula.references(settings.reward_formula)}:
            moves = offset * ~(ends.last if offset > 0 else ends.first)
            reward |= terms[np.arange(len(log)) + moves]
    return {UNREAD_INPUTS: inputs, UNREAD_ACTION: action, UNREAD_REWARD: reward}


def _fill_all(log: Log, role: str) -> np.ndarray:
    return np.any([np.zeros(len(log), bool), *map(_fill, log.parts.get(role, ()))], axis=0)


def _fill(series: Series) -> np.ndarray:
    """The filler is one of the column's own values, so that it changes no guess about its type."""
    absent = series.absent().copy()
    if absent.all():
        series.values = np.zeros(series.values.shape)
    elif absent.any():
        series.values = series.values[np.where(absent, absent.argmin(), np.arange(len(absent)))]
    series.garbled = np.zeros_like(absent)
    return absent
