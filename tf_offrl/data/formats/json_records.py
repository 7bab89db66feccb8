"""JSON: a record for each step, or RLlib's batches, which hold a list for each column."""

import array
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import text
from tf_offrl.data.table import (
    BYTES_A_CELL,
    Table,
    from_python,
    packed_by_rllib,
    require_few_columns,
)

_BETWEEN_RECORDS = re.compile(r"(?:[\s,]+|(?:#|//|```)[^\r\n]*)*")
_BYTES_A_VALUE = BYTES_A_CELL + 32  # Each is a Python object at first.


def read(path: Path, request: Request) -> list[Table]:
    content = text.read_text(path, request.settings.encoding)
    n_values = content.count(",") + content.count("{")
    require_memory(2 * len(content) + _BYTES_A_VALUE * n_values, f"Reading {path}", text.REMEDY)
    # Each key keeps only the rows that have it, since some logs have new keys in every row.
    columns: dict[str, tuple[array.array, list[Any]]] = {}
    lines = array.array("q")
    for line, record in _records(content, path):
        for step in _steps(record, f"{path}, line {line}"):
            require_few_columns(len(entries := dict(_flat(step))), str(path))
            for name, value in entries.items():
                rows, cells = columns.get(name) or columns.setdefault(name, (array.array("q"), []))
                rows.append(len(lines))
                cells.append(value)
            lines.append(line)

    def column(name: str) -> Any:
        rows, cells = columns[name]
        if len(rows) < len(lines):
            cells = list(map(dict(zip(rows, cells, strict=True)).get, range(len(lines))))
        return from_python(cells, str(path))

    def is_small(name: str) -> bool:
        rows, cells = columns[name]
        return 2 * len(rows) > len(lines) and not isinstance(cells[0], list)

    if not lines:
        raise InputError(f"{path} is empty.")

    def locate(row: int) -> str:
        shares_line = lines.count(lines[row]) > 1
        return f"line {lines[row]}" + f", step {row - lines.index(lines[row]) + 1}" * shares_line

    return [
        Table(
            str(path),
            list(columns),
            lambda wanted: list(map(column, wanted)),
            locate,
            is_small=is_small,
        )
    ]


def _records(content: str, path: Path) -> Iterator[tuple[int, Any]]:
    decoder, line, counted, end = json.JSONDecoder(), 1, 0, 0
    while (start := _BETWEEN_RECORDS.match(content, end).end()) < len(content):  # type: ignore[union-attr]
        line, counted = line + content.count("\n", counted, start), start
        try:
            record, end = decoder.raw_decode(content, start)
        except json.JSONDecodeError as error:
            line = line if content[start] == "{" else error.lineno
            raise InputError(
                f"{path}, line {line}: this is not valid JSON ({error.msg})."
            ) from error
        yield line, record


def _steps(record: Any, place: str) -> Iterator[dict[str, Any]]:
    for entry in record if isinstance(record, list) else [record]:
        if not isinstance(entry, dict):
            raise InputError(f"{place}: each step must be a JSON object.")
        rewards = entry.get("rewards", entry.get("reward"))
        if entry.get("type") == "MultiAgentBatch":
            for batch in entry["policy_batches"].values():
                yield from _unbatched(batch, place)
        elif isinstance(rewards, list) and (len(rewards) > 1 or entry.get("type") == "SampleBatch"):
            yield from _unbatched(entry, place)
        else:
            yield entry


def _unbatched(batch: dict[str, Any], place: str) -> Iterator[dict[str, Any]]:
    """Entries that are not lists belong to every step."""
    entries = {name: value for name, value in _flat(batch) if name != "type"}
    for name in ("obs", "new_obs"):
        if isinstance(entries.get(name), str):
            raise packed_by_rllib(place, name)
    lists = {name: value for name, value in entries.items() if isinstance(value, list) and value}
    if len(set(map(len, lists.values()))) != 1:
        counts = ", ".join(f"{name} {len(value):,}" for name, value in list(lists.items())[:20])
        raise InputError(f"{place}: a batch's lists need one entry a step, but have: {counts}.")
    for values in zip(*lists.values(), strict=True):
        yield entries | dict(zip(lists, values, strict=True))


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if type(value) is list and len(value) == 1 and type(value[0]) is dict:
            value = value[0]
        if type(value) is dict:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
