"""One column's values, which may stay on disk until they are gathered."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tf_offrl.base.memory import require_memory
from tf_offrl.data import arrays, cache

_LARGEST = np.finfo(np.float32).max


@dataclasses.dataclass
class Series:
    """Numbers, or texts. `absent` marks rows with no value. The `garbled` ones are not blank."""

    name: str
    values: Any
    absent: np.ndarray
    garbled: np.ndarray

    @classmethod
    def of(cls, name: str, values: Any, garbled: np.ndarray | None = None) -> "Series":
        none = np.broadcast_to(False, len(values))
        series = cls(name, values, none, none if garbled is None else garbled)
        if series.is_text:
            series.absent = values == ""
        elif values.dtype.kind == "f":
            series.absent = series.scan(lambda rows: ~(np.abs(rows) <= _LARGEST))
            if series.absent.any():
                series.garbled = series.garbled | series.scan(lambda rows: np.abs(rows) > _LARGEST)
        series.absent = series.absent | series.garbled
        return series

    @property
    def is_text(self) -> bool:
        return self.values.dtype == object

    @property
    def width(self) -> int:
        return math.prod(self.values.shape[1:])

    @property
    def rows(self) -> np.ndarray:
        """In memory, as [rows, width]."""
        if not isinstance(self.values, np.ndarray):
            require_memory(3 * self.values.nbytes, f'The array "{self.name}"')
            self.values = self.values[()]
        return self.values.reshape(len(self.values), -1)

    def block(self, rows: slice) -> np.ndarray:
        return np.asarray(self.values[rows]).reshape(-1, self.width)

    def scan(self, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """For each row, whether any of its entries passes."""
        found = np.zeros(len(self.values), bool)
        for block in arrays.blocks(len(found), self.width):
            if (passed := test(self.block(block))).any():
                found[block] = passed.any(axis=1)
        return found

    def taken(self, rows: np.ndarray) -> "Series":
        values = cache.taken(self.values, rows)
        return Series(self.name, values, self.absent[rows], self.garbled[rows])


def distinct(texts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The different texts, and each row's index among them."""
    encoded = pa.array(texts, pa.large_string()).dictionary_encode()
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)
