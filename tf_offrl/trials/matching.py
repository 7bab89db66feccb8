"""Finding, for each step of the ledger, its row in the live log."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np

from tf_offrl.trials.ledger import Ledger
from tf_offrl.trials.plan import Plan

_LOOK_AHEAD = 5_000


@dataclasses.dataclass(frozen=True)
class LiveLog:
    """A row for each logged step, with NaN for whatever could not be read.

    `ids` holds the columns that might name the unit, and `place` each row's position in the file.
    `time` is None unless the log has a clock that runs on. With `needs_next`, a reward comes
    from the following row.
    """

    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    outcomes: Sequence[np.ndarray]
    episode: np.ndarray
    is_end: np.ndarray
    place: np.ndarray
    time: np.ndarray | None = None
    ids: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    needs_next: bool = False

    @functools.cached_property
    def reading_slack(self) -> np.ndarray:
        return _rounding(self.observation)

    @functools.cached_property
    def action_slack(self) -> np.ndarray:
        return _rounding(self.action)


@dataclasses.dataclass(frozen=True)
class Match:
    """`row` has each step's row and `unit` each row's unit, or -1. `by` says what paired them."""

    row: np.ndarray
    unit: np.ndarray
    by: str


def match(plan: Plan, ledger: Ledger, log: LiveLog) -> Match:
    """A row that the ledger lacks still counts for its block or its episode."""
    rows, unit = np.full(len(ledger.unit), -1), np.full(len(log.reward), -1)
    if plan.block and log.time is not None:
        rows, by = _by_time(ledger.time, log.time, plan.step / 2), "their times"
        blocks = {float(name): index for index, name in enumerate(ledger.names)}
        unit = np.array([blocks.get(block, -1) for block in np.floor(log.time / plan.block)], int)
    elif not plan.block and (found := _unit_column(ledger, log)):
        named, by = found[1], f'the column "{found[0]}"'
        logged, served = (_groups(each, len(ledger.names)) for each in (named, ledger.unit))
        for own, steps in zip(logged, served, strict=True):
            rows[steps] = own if len(own) == len(steps) else _aligned(own, steps, ledger, log)
    else:
        in_order = np.argsort(log.place, kind="stable")
        rows, by = _aligned(in_order, np.arange(len(rows)), ledger, log), "their order and readings"
    paired = rows[rows >= 0]
    if not plan.block:
        of_episode = np.full(log.episode.max() + 1, -1)
        of_episode[log.episode[paired]] = ledger.unit[rows >= 0]
        unit = of_episode[log.episode]
    unit[_is_repeat(log)] = -1
    unit[paired] = ledger.unit[rows >= 0]
    return Match(rows, unit, by)


def are_near(first: np.ndarray, second: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """For each row. What could not be read is near anything."""
    with np.errstate(invalid="ignore"):
        return ~(abs(first - second) > slack).any(axis=-1)


def _by_time(served: np.ndarray, logged: np.ndarray, slack: float) -> np.ndarray:
    order = np.argsort(logged, kind="stable")
    times = logged[order]
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, served)
    rows = np.where(abs(times[nearest] - served) <= slack, order[nearest], -1)
    rows[:-1][rows[:-1] == rows[1:]] = -1  # Of two calls for one moment, the later one counts.
    return rows


def _unit_column(ledger: Ledger, log: LiveLog) -> tuple[str, np.ndarray] | None:
    """The column that names most of the ledger's units, and each row's unit by it."""
    index = {name: position for position, name in enumerate(ledger.names)}
    best, most = None, 0
    for name, texts in log.ids.items():
        units = np.array([index.get(text, -1) for text in texts], int)
        if (count := len(np.unique(units[units >= 0]))) > most:
            best, most = (name, units), count
    # A column of small numbers may hold a few ids by chance.
    expected = len(index) * min(1, len(log.reward) / len(ledger.unit))
    return best if best and (most >= expected / 2 or most > len(index) ** 0.5 + 100) else None


def _groups(unit: np.ndarray, n_units: int) -> list[np.ndarray]:
    order = np.argsort(unit, kind="stable")
    return np.split(order, np.searchsorted(unit[order], np.arange(n_units)))[1:]


def _aligned(rows: np.ndarray, steps: np.ndarray, ledger: Ledger, log: LiveLog) -> np.ndarray:
    """Each step's row, going through both in order. Either may hold what the other lacks."""
    found, start = np.full(len(steps), -1), 0
    for row in rows:
        for reach in (1, _LOOK_AHEAD):
            ahead = steps[start : start + reach]
            reads = are_near(ledger.observation[ahead], log.observation[row], log.reading_slack)
            acts = reads & are_near(ledger.action[ahead], log.action[row], log.action_slack)
            if acts.any():
                break
        if reads.any():
            start += int((acts if acts.any() else reads).argmax())
            found[start] = row
            start += 1
    return found


def _is_repeat(log: LiveLog) -> np.ndarray:
    """A logger that tries again writes a row twice."""
    table = np.column_stack([log.observation, log.action, log.reward, log.episode])
    table = table if log.time is None else np.column_stack([table, log.time])
    return np.append(False, (table[1:] == table[:-1]).all(axis=1))


def _rounding(columns: np.ndarray) -> np.ndarray:
    """How far a logged number may lie from the true one, going by its column's decimal places."""
    sample = np.nan_to_num(columns[:: 1 + len(columns) // 2000].astype(float))
    slack = 1e-3 * np.ptp(sample, axis=0) + (least := 1e-5 * abs(sample).max(axis=0))
    for places in range(6, -1, -1):
        is_round = np.isclose(sample, sample.round(places), 2e-7, 0).all(axis=0)
        slack = np.where(is_round, np.maximum(slack, 0.51 * 10.0**-places), slack)
    return np.where(is_round, np.maximum(least, 0.51), slack)  # Whole numbers may be choices.
