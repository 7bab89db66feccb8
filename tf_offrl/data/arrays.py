"""Large arrays: allocating them so that TensorFlow can share them, and walking them in blocks."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

_ALIGNMENT = 64
_BLOCK_ENTRIES = 2**19


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that a CPU tensor can use in place, with no second copy."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(n_bytes + _ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % _ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(shape)


def aligned(array: np.ndarray, dtype: Any) -> np.ndarray:
    if array.dtype == dtype and array.flags.c_contiguous and array.ctypes.data % _ALIGNMENT == 0:
        return array
    copy = aligned_zeros(array.shape, dtype)
    with np.errstate(over="ignore"):  # Overflow gives inf, which validation reports by row.
        copy[...] = array
    return copy


def blocks(n_rows: int, row_size: int) -> Iterator[slice]:
    """Slices small enough that temporary copies of one do not matter."""
    step = max(1, _BLOCK_ENTRIES // max(1, row_size))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges start..start+length, joined."""
    offsets = np.cumsum(lengths) - lengths
    return np.repeat(starts - offsets, lengths) + np.arange(lengths.sum())
