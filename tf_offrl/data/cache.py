"""Arrays in memory-mapped files, for data that is larger than memory."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_offrl.base import memory
from tf_offrl.base.errors import InputError
from tf_offrl.base.files import cache_folder as folder
from tf_offrl.data import arrays

_MOST_OF_MEMORY = 0.5  # The rest is for TensorFlow, the networks and other programs.


def needs_disk(n_bytes: float, what: str, streaming: bool | None = None) -> bool:
    """Whether to keep `what` in the cache; None decides by size. Raises if it will not fit."""
    available = memory.available_bytes()
    if streaming is False or (streaming is None and n_bytes <= _MOST_OF_MEMORY * available):
        memory.require_memory(n_bytes, what)
        return False
    existing = next(path for path in (folder(), *folder().absolute().parents) if path.exists())
    free = shutil.disk_usage(existing).free
    if n_bytes <= free:
        return True
    if streaming is None and n_bytes <= available:
        return False
    raise InputError(
        f"{what} would take {n_bytes / 2**30:,.1f} GiB, but {available / 2**30:,.1f} GiB of memory "
        f"and {free / 2**30:,.1f} GiB in {folder()} are free. Set TF_OFFRL_CACHE to a folder on a "
        "larger disk, or use less data."
    )


def zeros(shape: tuple[int, ...], dtype: Any, on_disk: bool) -> np.ndarray:
    """The file has no name, so it goes when the array does, even if the process is killed."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not on_disk or not n_bytes:
        return arrays.aligned_zeros(shape, dtype)
    try:
        folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder()) as file:
            file.truncate(n_bytes)
            if hasattr(os, "posix_fallocate"):  # A full disk would otherwise be a bus error later.
                os.posix_fallocate(file.fileno(), 0, n_bytes)
            mapped = mmap.mmap(file.fileno(), n_bytes)
    except OSError as error:
        raise InputError(
            f"Cannot keep {n_bytes / 2**20:,.0f} MiB in {folder()}: {error.strerror}. "
            "Set TF_OFFRL_CACHE to another folder."
        ) from error
    return np.ndarray(shape, dtype, mapped)


def joined(pieces: Sequence[Any], on_disk: bool) -> np.ndarray:
    """Arrays end to end. HDF5 datasets among them are read a block at a time."""
    row_shape = pieces[0].shape[1:]
    if any(piece.dtype.kind not in "biuf" or piece.shape[1:] != row_shape for piece in pieces):
        raise ValueError(f"{pieces[0].name} and its like are not numbers in rows of one shape")
    dtype = np.result_type(*{piece.dtype for piece in pieces})
    table, filled = zeros((sum(map(len, pieces)), *row_shape), dtype, on_disk), 0
    for piece in pieces:
        for block in arrays.blocks(len(piece), math.prod(row_shape)):
            table[filled:][block] = piece[block]
        filled += len(piece)
    return table


def taken(array: Any, rows: np.ndarray, dtype: Any = None, on_disk: bool | None = None) -> Any:
    """Those rows of an array, which is read in order and a block at a time."""
    shape, dtype = (len(rows), *array.shape[1:]), np.dtype(dtype or array.dtype)
    if on_disk is None and type(array) is np.ndarray and not isinstance(array.base, mmap.mmap):
        return array[rows]
    if on_disk is None:
        on_disk = needs_disk(math.prod(shape) * dtype.itemsize, f"{len(rows):,} rows")
    if (rows[1:] < rows[:-1]).any():
        return taken(array, np.sort(rows), dtype, on_disk)[np.argsort(np.argsort(rows))]
    table = zeros(shape, dtype, on_disk)
    for block in arrays.blocks(len(array), math.prod(shape[1:])):
        wanted = slice(*np.searchsorted(rows, np.array([block.start, block.stop], rows.dtype)))
        table[wanted] = np.asarray(array[block])[rows[wanted] - block.start]
    return table


def expect_random_reads(array: np.ndarray) -> None:
    """Stops the system from reading ahead of each row, if the array is in the cache."""
    base = array.base
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_RANDOM"):
        base.madvise(mmap.MADV_RANDOM)
