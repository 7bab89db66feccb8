"""One file's columns, before their values are interpreted."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pyarrow as pa

Column: TypeAlias = pa.Array | np.ndarray


@dataclasses.dataclass(frozen=True)
class Sheet:
    """`locate` names a row as a person would find it in the file, such as "line 12"."""

    path: Path
    names: list[str]
    column: Callable[[str], Column]
    locate: Callable[[int], str]
    separator: str | None = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of_table(
        cls, path: Path, table: pa.Table, locate: Callable[[int], str], **more: object
    ) -> "Sheet":
        while any(pa.types.is_struct(field.type) for field in table.schema):
            table = table.flatten()

        def column(name: str) -> pa.Array:
            values = table[name]
            if pa.types.is_dictionary(values.type):
                values = values.cast(values.type.value_type)
            if pa.types.is_string(values.type):  # Joined, a column may pass 2 GiB.
                values = values.cast(pa.large_string())
            return values.combine_chunks()

        return cls(path, table.column_names, column, locate, **more)  # type: ignore[arg-type]

    def place(self, row: int, name: str) -> str:
        return f'{self.path}, {self.locate(row)}, column "{name}"'
