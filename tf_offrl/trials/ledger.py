"""The ledger, in which `serve.Trial` records each unit's arm and each step before it is taken."""

import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base import files
from tf_offrl.base.errors import InputError
from tf_offrl.trials import serve

_SCHEMA = """
PRAGMA journal_mode = WAL;
CREATE TABLE frozen (name TEXT PRIMARY KEY, sha256 TEXT);
CREATE TABLE units (number INTEGER PRIMARY KEY, unit TEXT UNIQUE, share REAL, arm INTEGER);
CREATE TABLE steps (
    number INTEGER PRIMARY KEY, unit TEXT, time REAL, written REAL, reason TEXT, propensity REAL,
    readings TEXT, incumbent TEXT, action TEXT, memory TEXT,
    observation BLOB, proposed_vector BLOB, incumbent_vector BLOB, action_vector BLOB
);
CREATE INDEX steps_by_unit ON steps (unit, number);
"""
_FROZEN = (serve.PLAN, serve.MODEL, f"{serve.MODEL}.json")


def create(folder: Path) -> None:
    """It freezes the plan and the policy, which must be in `folder` already."""
    with contextlib.closing(sqlite3.connect(folder / serve.LEDGER)) as ledger, ledger:
        ledger.executescript(_SCHEMA)
        digests = [(name, files.digest(folder / name)) for name in _FROZEN]
        ledger.executemany("INSERT INTO frozen VALUES (?, ?)", digests)


@dataclasses.dataclass(frozen=True)
class Ledger:
    """`names`, `shares` and `arms` have an entry for each unit, and the rest one for each step.

    `unit` is an index into the first three. An action is a vector, as in `serve.Actions`.
    `changed` names the frozen files that are no longer as they were planned.
    """

    folder: Path
    changed: list[str]
    names: list[str]
    shares: np.ndarray
    arms: np.ndarray
    number: np.ndarray
    unit: np.ndarray
    time: np.ndarray
    written: np.ndarray
    reason: np.ndarray
    propensity: np.ndarray
    observation: np.ndarray
    proposed: np.ndarray
    incumbent: np.ndarray
    action: np.ndarray

    @classmethod
    def read(cls, folder: Path) -> "Ledger":
        with _opened(folder) as ledger:
            frozen = ledger.execute("SELECT name, sha256 FROM frozen").fetchall()
            units = ledger.execute("SELECT unit, share, arm FROM units ORDER BY number").fetchall()
            steps = ledger.execute(
                "SELECT number, unit, time, written, coalesce(reason, ''), propensity, "
                "observation, proposed_vector, incumbent_vector, action_vector "
                "FROM steps ORDER BY number"
            ).fetchall()
        changed = [
            name
            for name, digest in frozen
            if not (folder / name).is_file() or files.digest(folder / name) != digest
        ]
        names, shares, arms = zip(*units, strict=True) if units else [()] * 3
        index = {name: position for position, name in enumerate(names)}
        if strays := [step[1] for step in steps if step[1] not in index]:
            raise InputError(f"{folder / serve.LEDGER} is damaged: it lost the unit {strays[0]}.")
        number, unit, time, written, reason, propensity, *vectors = (
            zip(*steps, strict=True) if steps else [()] * 10
        )
        return cls(
            folder,
            changed,
            list(names),
            np.array(shares, float),
            np.array(arms, int),
            np.array(number, int),
            np.array([index[name] for name in unit], int),
            np.array(time, float),
            np.array(written, float),
            np.array([text.partition(":")[0] for text in reason], str),
            np.array(propensity, float),
            *map(_stacked, vectors),
        )

    @property
    def acted(self) -> np.ndarray:
        """For each step, whether the action was the candidate's."""
        return (self.arms[self.unit] == 1) & (self.reason == "")

    def entries(self, steps: Sequence[int]) -> Iterator[tuple[dict[str, Any], str | None]]:
        """What `serve.Trial` was given at these steps, and the memory that it had."""
        with _opened(self.folder) as ledger:
            for step in steps:
                unit, number = self.unit[step], int(self.number[step])
                is_plant = not np.isnan(self.time[step])
                query = "SELECT readings, incumbent FROM steps WHERE number = ?"
                cells, incumbent = map(json.loads, ledger.execute(query, [number]).fetchone())
                own, names = ("", []) if is_plant else ("AND unit = ?", [self.names[unit]])
                query = f"SELECT memory FROM steps WHERE number < ? {own} ORDER BY number DESC"
                before = ledger.execute(query, [number, *names]).fetchone()
                entry = {
                    "number": number,
                    "unit": self.names[unit],
                    "time": float(self.time[step]) if is_plant else None,
                    "cells": cells,
                    "incumbent": incumbent,
                    "arm": bool(self.arms[unit]),
                    "share": float(self.shares[unit]),
                    "stopped": self.reason[step] == serve.STOPPED,
                }
                yield entry, before and before[0]


def _stacked(blobs: Sequence[bytes]) -> np.ndarray:
    numbers = np.frombuffer(b"".join(blobs), np.float32)
    return numbers.reshape(len(blobs), -1 if blobs else 0)


@contextlib.contextmanager
def _opened(folder: Path) -> Iterator[sqlite3.Connection]:
    """In one transaction, since the trial may be serving meanwhile."""
    path = (folder / serve.LEDGER).absolute()
    try:
        connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", 30, uri=True)
        with contextlib.closing(connection):
            connection.execute("BEGIN")
            yield connection
    except sqlite3.Error as error:
        raise InputError(f"The ledger {path} is missing or damaged: {error}.") from error
