"""JSON: a record for each step, or RLlib's batches, which hold a list for each column."""

import array
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import require_memory
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import text
from tf_offrl.data.formats.tables.files.sheet import (
    BYTES_A_CELL,
    Sheet,
    from_python,
    packed_by_rllib,
    require_few_columns,
)

_BETWEEN_RECORDS = re.compile(r"(?:[\s,]+|(?:#|//|```)[^\r\n]*)*")
_BYTES_A_VALUE = BYTES_A_CELL + 32  # Each is a Python object at first.


def read(path: Path, settings: TableColumns) -> list[Sheet]:
    content = text.read_text(path, settings.encoding)
    n_values = content.count(",") + content.count("{")
    require_memory(2 * len(content) + _BYTES_A_VALUE * n_values, f"Reading {path}", text.REMEDY)
    columns: dict[str, list[Any]] = {}
    lines = array.array("q")
    for line, record in _records(content, path):
        for step in _steps(record, f"{path}, line {line}"):
            for name, value in _flat(step):
                if (cells := columns.get(name)) is None:
                    require_few_columns(len(columns) + 1, str(path))
                    cells = columns[name] = []
                if len(cells) < len(lines):
                    cells += [None] * (len(lines) - len(cells))
                cells.append(value)
            lines.append(line)
    if not lines:
        raise InputError(f"{path} is empty.")

    def column(name: str) -> Any:
        return from_python(columns[name] + [None] * (len(lines) - len(columns[name])), str(path))

    def locate(row: int) -> str:
        shares_line = lines.count(lines[row]) > 1
        return f"line {lines[row]}" + f", step {row - lines.index(lines[row]) + 1}" * shares_line

    return [Sheet(str(path), list(columns), lambda wanted: list(map(column, wanted)), locate)]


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
        if type(value) is dict:
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
