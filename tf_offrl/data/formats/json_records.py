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
from tf_offrl.data.table import BYTES_A_CELL, Table, flat, from_python, require_few_columns

_BETWEEN_RECORDS = re.compile(r"(?:[\s,]+|(?:#|//|```)[^\r\n]*)*")
# Without one of these, nothing could show that an episode goes on in the next batch.
_GOES_ON = re.compile(r"(?i)^(ep|traj|ne[wx]|is_first|t$|step|time(?!out))")
_BYTES_A_VALUE = BYTES_A_CELL + 32  # Each is a Python object at first.


def read(path: Path, request: Request) -> list[Table]:
    content = text.read_text(path, request.settings.encoding)
    n_values = content.count(",") + content.count("{")
    require_memory(2 * len(content) + _BYTES_A_VALUE * n_values, f"Reading {path}", text.REMEDY)
    # Each key keeps only the rows that have it, since some logs have new keys in every row.
    columns: dict[str, tuple[array.array, list[Any]]] = {}
    lines = array.array("q")
    for line, record in _records(content, path):
        for step in _steps(record, f"{path}, line {line}", request.earlier.allows("filler")):
            require_few_columns(len(entries := dict(flat(step))), str(path))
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
        return f"line {lines[row]}" + (
            f", step {row - lines.index(lines[row]) + 1}" if shares_line else ""
        )

    table = Table(str(path), [*columns], lambda names: [*map(column, names)], locate)
    table.is_small = is_small
    return [table]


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
            ) from None
        yield line, record


def _steps(record: Any, place: str, is_new: bool) -> Iterator[dict[str, Any]]:
    for entry in record if isinstance(record, list) else [record]:
        if not isinstance(entry, dict):
            raise InputError(f"{place}: each step must be a JSON object.")
        if all(type(column) is dict and {"0", "1"} <= column.keys() for column in entry.values()):
            entry = {name: list(column.values()) for name, column in entry.items()}  # From pandas.
        rewards = entry.get("rewards", entry.get("reward"))
        if entry.get("type") == "MultiAgentBatch":
            for batch in entry["policy_batches"].values():
                yield from _unbatched(batch, place)
        elif isinstance(rewards, list) and (len(rewards) > 1 or entry.get("type") == "SampleBatch"):
            yield from _unbatched(entry, place, is_new)
        else:
            yield entry


def _unbatched(
    batch: dict[str, Any], place: str, may_be_episode: bool = False
) -> Iterator[dict[str, Any]]:
    """Entries that are not lists belong to every step."""
    entries = {name: value for name, value in flat(batch) if name != "type"}
    lists = {name: value for name, value in entries.items() if isinstance(value, list) and value}
    if len(set(map(len, lists.values()))) != 1:
        counts = ", ".join(f"{name} {len(value):,}" for name, value in list(lists.items())[:20])
        raise InputError(f"{place}: a batch's lists need one entry a step, but have: {counts}.")
    if may_be_episode and not any(_GOES_ON.search(name) for name in entries):
        lists["is_first"] = [index == 0 for index in range(max(map(len, lists.values())))]
    for values in zip(*lists.values(), strict=True):
        yield entries | dict(zip(lists, values, strict=True))
