"""Aligned tables on standard output."""

from collections.abc import Collection, Mapping, Sequence

from tabulate import tabulate


def print_table(columns: Mapping[str, Sequence[str]], text_columns: Collection[str] = ()) -> None:
    """Numbers are aligned to the right, and `text_columns` to the left."""
    sides = ["left" if name in text_columns else "right" for name in columns]
    print(tabulate(columns, "keys", "plain", colalign=sides, disable_numparse=True))
