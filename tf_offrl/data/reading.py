"""Choosing the reader for a path, or for data that is already in memory."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats import brac_checkpoint, hdf5, lerobot, minari_folder, rlds, trajectories
from tf_offrl.data.formats.tables import reader
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import opening

_PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".joblib")


def read_path(
    path: Path,
    settings: TableColumns,
    *,
    ignore_done: bool,
    streaming: bool | None,
    **options: Any,
) -> Dataset:
    options["ignore_done"] = ignore_done
    with _within_memory(str(path)):
        if folder := minari_folder.data_folder(path):
            return minari_folder.read(
                folder, settings, ignore_done=ignore_done, streaming=streaming
            )
        if path.suffix.lower() in opening.HDF5_SUFFIXES and not path.is_dir():
            return hdf5.read(path, settings, streaming=streaming, **options)
        if lerobot.holds(path):
            return lerobot.read(path, settings, **options)
        if folder := rlds.prepared_folder(path):
            return rlds.read_folder(folder, settings, **options)
        if files := opening.table_files(path):
            return reader.read_files(path, files, settings, **options)
        if prefix := brac_checkpoint.prefix_of(path):
            settings.allow_only((), str(path))
            return brac_checkpoint.read(prefix, ignore_done=ignore_done)
        if files := trajectories.record_files(path):
            settings.allow_only((), str(path))
            return trajectories.read_records(files, ignore_done=ignore_done)
    if path.suffix.lower() in _PICKLES:
        raise InputError(
            f"{path} is a pickle, which could run code and is never opened. If you trust it, load "
            "it yourself and save its arrays with numpy.savez."
        )
    raise InputError(
        f"{path} is not in a known format. Those are: a Minari, LeRobot or RLDS folder, .h5 or "
        ".hdf5, .csv, .tsv, .xlsx, .parquet, .jsonl, .npz, .tfrecord, a BRAC checkpoint, or a "
        "folder of tables."
    )


def read_object(source: Any, settings: TableColumns, **options: Any) -> Dataset:
    with _within_memory("The data"):
        if rlds.is_dataset(source):
            return rlds.read(source, settings, **options)
        return reader.read_frame(source, settings, **options)


@contextlib.contextmanager
def _within_memory(what: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise InputError(
            f"{what} does not fit in the memory that is free. Use less data."
        ) from None
