"""The table of logged and chosen actions, as a file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.data.dataset import Dataset
from tf_offrl.workflows.report.table_formats import inert

_MOST_INPUTS = 200  # Beyond that, they would bury the actions.

Columns = Iterator[tuple[str, Any]]


def build(dataset: Dataset, observations: np.ndarray, found: Mapping[str, np.ndarray]) -> pa.Table:
    """`observations` has the numbers that were acted on, and `found` the policy's outputs."""
    episodes, layout = (
        np.repeat(np.arange(dataset.n_episodes), dataset.lengths),
        dataset.action_layout,
    )
    columns = {"episode": episodes, "step": np.arange(len(episodes)) - dataset.starts[episodes]}
    if dataset.times is not None:
        columns["time"] = _without_zeros(dataset.times)
    sides = (_actions(layout, rows) for rows in (layout.as_given(dataset.actions), found["action"]))
    for (name, logged), (_, chosen) in zip(*sides, strict=True):
        columns |= {f"logged_{name}": logged, f"policy_{name}": chosen}
    columns |= {"valid": found["valid"], "in_range": found["in_range"]}
    inputs = list(_inputs(dataset.observation_layout, observations))
    for name, values in inputs * (len(inputs) <= _MOST_INPUTS):
        columns[f"input_{name}" if name in columns else name] = values
    return pa.table(columns)


def write(table: pa.Table, path: Path) -> None:
    with path.open("wb") as file:
        if path.suffix.lower() == ".parquet":
            pyarrow.parquet.write_table(table, file)
            return
        columns = [_inert(c.combine_chunks()) for c in table.columns]
        pyarrow.csv.write_csv(pa.table(columns, list(map(inert, table.column_names))), file)


def input_names(layout: ObservationLayout) -> list[str]:
    """For each number of the observation but the pixels."""
    parts = [part for part in layout.parts if not part.image]
    own = (f"{part.name or 'observation'}[{i}]" for part in parts for i in range(part.size))
    return list(layout.names or own)


def _actions(layout: ActionLayout, rows: np.ndarray) -> Columns:
    if layout.labels:
        yield " + ".join(layout.names) or "action", _labelled(rows, layout.labels)
        return
    columns = rows.reshape(len(rows), -1).T
    numbered = [f"action[{i}]" for i in range(len(columns))] if len(columns) > 1 else ["action"]
    yield from zip(layout.names or numbered, map(np.ascontiguousarray, columns), strict=True)


def _inputs(layout: ObservationLayout, observations: np.ndarray) -> Columns:
    names, table = input_names(layout), layout.encoding
    for index, feature in enumerate(table.features if table else ()):
        if table and feature.categories:
            flags = observations[:, table.owners == index]
            yield feature.name, _labelled(flags.argmax(axis=1), feature.categories)
    for position, name in enumerate(names):
        if table is None or table.is_number[position]:
            yield name, observations[:, position]


def _labelled(indices: np.ndarray, labels: tuple[str, ...]) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), list(labels))


def _inert(column: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(column.type):
        return column
    return pa.array(map(inert, column.dictionary.to_pylist())).take(column.indices)


def _without_zeros(times: np.ndarray) -> np.ndarray:
    """Whole seconds are written with no fraction."""
    if times.dtype.kind == "M" and (times == times.astype("datetime64[s]")).all():
        return times.astype("datetime64[s]")
    return times
