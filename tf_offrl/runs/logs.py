"""Writing a run's two logs, and TensorBoard's view of them. Trouble here never stops training."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tf_offrl.base import console, files
from tf_offrl.base.errors import cannot_write, first_line
from tf_offrl.runs.directory import EVENTS_SUFFIX, Row, RunDirectory, as_lines, read_rows

_HISTOGRAM_BINS = 20


class Logs:
    """Opening drops the rows past `step`, which a resumed run is about to write again."""

    def __init__(self, directory: RunDirectory, step: int) -> None:
        self._directory = directory
        self.metrics = [row for row in read_rows(directory.metrics) if row["step"] <= step]
        self.evaluations = [row for row in read_rows(directory.evaluations) if row["step"] <= step]
        self._behind = {directory.metrics: self.metrics, directory.evaluations: self.evaluations}
        self.catch_up()
        self._board = _Board(directory)
        self._board.show([*self.metrics, *self.evaluations])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._board.close()

    def add_metrics(self, row: Row) -> None:
        self._append(self._directory.metrics, self.metrics, [row])

    def add_evaluations(self, rows: Sequence[Row]) -> None:
        self._append(self._directory.evaluations, self.evaluations, rows)

    def catch_up(self) -> None:
        """Writes again each log that lacks rows, or raises OSError."""
        for path, rows in list(self._behind.items()):
            try:
                files.write_text(path, as_lines(rows))
            except OSError as error:
                raise cannot_write(str(path), error) from error
            del self._behind[path]

    def _append(self, path: Path, kept: list[Row], rows: Sequence[Row]) -> None:
        kept.extend(rows)
        if path in self._behind:
            with contextlib.suppress(OSError):
                self.catch_up()
        else:
            try:
                with path.open("a", encoding="utf-8") as log:
                    log.write(as_lines(rows))
            except OSError as error:
                self._behind[path] = kept
                console.warn(f"Cannot write {path}, so its rows will wait: {first_line(error)}.")
        self._board.show(rows)


class _Board:
    """One event file, written afresh at each start. It gives up after its first failure."""

    def __init__(self, directory: RunDirectory) -> None:
        self._open = contextlib.ExitStack()
        self._writer: Any = None
        with console.forgiving("There will be no TensorBoard log"):
            for path in directory.event_files():
                path.unlink()
            directory.tensorboard.mkdir(exist_ok=True)
            folder = self._open.enter_context(files.plain_alias(directory.tensorboard))
            self._writer = tf.summary.create_file_writer(
                str(folder), max_queue=1000, filename_suffix=EVENTS_SUFFIX
            )
            self._open.callback(self._writer.close)

    def show(self, rows: Sequence[Row]) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            with console.forgiving("The TensorBoard log ends here"):
                with tf.device("CPU"), writer.as_default(), tf.summary.record_if(True):
                    for row in rows:
                        _write_row(row)
                writer.flush()
                self._writer = writer

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # `show` has already said why.
            self._open.close()


def _write_row(row: Row) -> None:
    """Scalars go as one summary a row: a resumed run writes its whole history again."""
    summary = tf.compat.v1.Summary()
    for tag, value in _tagged(row):
        if not isinstance(value, list):
            summary.value.add(tag=tag, simple_value=value)
        elif tag.endswith("_shares"):  # Already a histogram, over its own indices.
            shares = np.ravel(value)
            edges = np.arange(len(shares) + 1) - 0.5
            histogram = {"min": edges[0], "max": edges[-1], "num": shares.sum()}
            summary.value.add(
                tag=tag, histo=histogram | {"bucket_limit": edges[1:], "bucket": shares}
            )
        else:
            values = np.ravel(value).astype(float)
            tf.summary.histogram(tag, values[np.isfinite(values)], row["step"], _HISTOGRAM_BINS)
    tf.summary.experimental.write_raw_pb(summary.SerializeToString(), row["step"])


def _tagged(row: Row) -> Iterator[tuple[str, Any]]:
    group = f"eval/{row['policy']}" if "policy" in row else "train"
    for name, value in row.items():
        if isinstance(value, list | int | float) and name != "step":
            yield f"{group}/{name}", value
