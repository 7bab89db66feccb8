"""The table of logged and chosen actions, as a file."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tf_offrl.core.layouts import ActionLayout, ObservationLayout
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.reading.blanks import UNREAD_ACTION
from tf_offrl.export.guards import FLAGS
from tf_offrl.workflows.predict.log import Log, step_rows
from tf_offrl.workflows.report.table_formats import inert

_MOST_INPUTS = 200  # Beyond that, they would bury the actions.

Columns = Iterator[tuple[str, Any]]


def build(log: Log, found: Mapping[str, np.ndarray]) -> pa.Table:
    """`found` has the policy's outputs. The rest is as it was logged, and blank where unread."""
    dataset, given = log.fitted, log.given
    episodes = np.repeat(np.arange(dataset.n_episodes), dataset.lengths)
    columns = {"episode": episodes, "step": np.arange(len(episodes)) - dataset.starts[episodes]}
    if dataset.times is not None:
        columns["time"] = _without_zeros(dataset.times)
    own = dataclasses.replace(given.action_layout, names=dataset.action_layout.names)
    read_rows = pa.array(np.arange(len(episodes)), mask=given.extras.get(UNREAD_ACTION))
    logged = _actions(own, own.as_given(given.actions))
    for (_, before), (name, after) in zip(
        logged, _actions(dataset.action_layout, found["action"]), strict=True
    ):
        columns[f"logged_{name}"] = pa.array(before).take(read_rows)
        columns[f"policy_{name}"] = after
    columns |= {name: found[name] for name in FLAGS if name in found}
    inputs = list(_inputs(given, dataset.observation_layout))
    if len(inputs) <= _MOST_INPUTS:
        for name, values in inputs:
            columns[f"input_{name}" if name in columns else name] = values
    return pa.table(columns)


def numbers_of(dataset: Dataset) -> np.ndarray:
    """For each step, every number of its observation but the pixels."""
    layout, rows = dataset.observation_layout, step_rows(dataset)
    if layout.is_image:
        return np.zeros((len(rows), 0), np.float32)
    return dataset.observations[:, ~layout.pixels][rows]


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
    for index, (name, column) in enumerate(zip(layout.names or numbered, columns, strict=True)):
        labels = layout.texts[index] if len(layout.texts) == len(columns) else ()
        yield name, _labelled(column, labels) if labels else np.ascontiguousarray(column)


def _inputs(given: Dataset, stored: ObservationLayout) -> Columns:
    """Under the run's names. An unseen category keeps its text, which shows what went wrong."""
    numbers, table = numbers_of(given), given.observation_layout.encoding
    if table is None or stored.table is None:
        yield from zip(input_names(stored), numbers.T, strict=False)
        return
    table = table.spelled_as(stored.table)
    for index, feature in enumerate(table.features):
        if feature.categories:
            flags = numbers[:, table.owners == index]
            unread = np.isnan(flags).any(axis=1)
            yield feature.name, _labelled(flags.argmax(axis=1), feature.categories, unread)
    for position, name in enumerate(table.names):
        if table.is_number[position]:
            yield name, pa.array(numbers[:, position], from_pandas=True)  # NaN becomes a blank.


def _labelled(
    indices: np.ndarray, labels: tuple[str, ...], blank: np.ndarray | None = None
) -> pa.Array:
    return pa.DictionaryArray.from_arrays(indices.astype(np.int32), list(labels), mask=blank)


def _inert(column: pa.Array) -> pa.Array:
    if not pa.types.is_dictionary(column.type):
        return column
    return pa.array(map(inert, column.dictionary.to_pylist())).take(column.indices)


def _without_zeros(times: np.ndarray) -> np.ndarray:
    """Whole seconds are written with no fraction."""
    if times.dtype.kind == "M" and (times == times.astype("datetime64[s]")).all():
        return times.astype("datetime64[s]")
    return times
