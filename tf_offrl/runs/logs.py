"""Writing a run's two logs, and TensorBoard's view of them."""

import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from tf_offrl.base import files
from tf_offrl.runs.directory import Row, RunDirectory, as_lines, read_rows

_HISTOGRAM_BINS = 20


class Logs:
    """Opening drops the rows past `step`, which a resumed run is about to write again."""

    def __init__(self, directory: RunDirectory, step: int) -> None:
        self._directory = directory
        self.metrics = [row for row in read_rows(directory.metrics) if row["step"] <= step]
        self.evaluations = [row for row in read_rows(directory.evaluations) if row["step"] <= step]
        files.write_text(directory.metrics, as_lines(self.metrics))
        files.write_text(directory.evaluations, as_lines(self.evaluations))
        board = directory.path / "tensorboard"
        shutil.rmtree(board, ignore_errors=True)
        board.mkdir()
        self._events = RecordWriter((board / f"events.out.tfevents.{int(time.time())}").open("wb"))
        header = event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2")
        self._events.write(header.SerializeToString())
        for row in (*self.metrics, *self.evaluations):
            self._show(row)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._events.close()

    def add_metrics(self, row: Row) -> None:
        self.metrics.append(row)
        self._append(self._directory.metrics, [row])

    def add_evaluations(self, rows: Sequence[Row]) -> None:
        self.evaluations.extend(rows)
        self._append(self._directory.evaluations, rows)

    def _append(self, path: Path, rows: Sequence[Row]) -> None:
        with path.open("a", encoding="utf-8") as log:
            log.write(as_lines(rows))
        for row in rows:
            self._show(row)
        self._events.flush()

    def _show(self, row: Row) -> None:
        group = f"eval/{row['policy']}" if "policy" in row else "train"
        summary = summary_pb2.Summary()
        for name, value in row.items():
            if isinstance(value, list):
                summary.value.add(tag=f"{group}/{name}", histo=_histogram(name, np.ravel(value)))
            elif isinstance(value, int | float) and name != "step":
                summary.value.add(tag=f"{group}/{name}", simple_value=value)
        event = event_pb2.Event(wall_time=time.time(), step=row["step"], summary=summary)
        self._events.write(event.SerializeToString())


def _histogram(name: str, values: np.ndarray) -> summary_pb2.HistogramProto:
    """A vector named `*_shares` is already a histogram, over its own indices."""
    if name.endswith("_shares"):
        counts, edges = values, np.arange(len(values) + 1) - 0.5
    else:
        counts, edges = np.histogram(values[np.isfinite(values)], _HISTOGRAM_BINS)
    return summary_pb2.HistogramProto(
        min=edges[0], max=edges[-1], num=counts.sum(), bucket_limit=edges[1:], bucket=counts
    )
