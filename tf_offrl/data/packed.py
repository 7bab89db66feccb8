"""Flat observations that hold images beside other numbers, at one byte a pixel."""

from typing import Any

import numpy as np

from tf_offrl.core.layouts import ObservationLayout
from tf_offrl.data import arrays, cache


class PackedRows:
    """Reads and writes as float32 rows. `table` holds the numbers' bytes, then the pixels."""

    dtype, ndim = np.dtype(np.float32), 2

    def __init__(self, table: np.ndarray, pixels: np.ndarray) -> None:
        self.table, self.pixels = table, pixels
        self.shape, self.nbytes = (len(table), len(pixels)), table.nbytes
        self._first_pixel = 4 * int((~pixels).sum())

    def __len__(self) -> int:
        return len(self.table)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> np.ndarray:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if (stored := self.table[rows]).ndim == 1:
            return self._unpacked(stored)[columns]
        # In blocks, so that a few columns of all the rows take little memory.
        blocks = list(arrays.blocks(len(stored), stored[:1].size)) or [slice(0)]
        return np.concatenate([self._unpacked(stored[block])[..., columns] for block in blocks])

    def __setitem__(self, rows: Any, values: np.ndarray) -> None:
        self.table[rows, : self._first_pixel] = np.ascontiguousarray(
            values[..., ~self.pixels], np.float32
        ).view(np.uint8)
        self.table[rows, self._first_pixel :] = values[..., self.pixels]

    def _unpacked(self, stored: np.ndarray) -> np.ndarray:
        values = np.empty((*stored.shape[:-1], len(self.pixels)), np.float32)
        values[..., ~self.pixels] = stored[..., : self._first_pixel].copy().view(np.float32)
        values[..., self.pixels] = stored[..., self._first_pixel :]
        return values


def zeros(n_rows: int, layout: ObservationLayout, on_disk: bool = False) -> Any:
    """Room for that many observations."""
    if not layout.is_packed:
        return cache.zeros((n_rows, *layout.shape), layout.dtype, on_disk)
    return PackedRows(cache.zeros((n_rows, layout.row_bytes), np.uint8, on_disk), layout.pixels)


def stored(observations: Any, layout: ObservationLayout) -> np.ndarray:
    """The array that holds them. They may be packed already, or be plain rows."""
    if isinstance(observations, PackedRows):
        return observations.table
    if not layout.is_packed or observations.dtype == np.uint8:
        return observations
    rows = zeros(len(observations), layout)
    rows[:] = observations
    return rows.table


def readable(table: np.ndarray, layout: ObservationLayout) -> Any:
    """The inverse of `stored`."""
    return PackedRows(table, layout.pixels) if layout.is_packed else table
