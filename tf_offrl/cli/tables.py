"""Aligned tables on standard output."""

from collections.abc import Collection, Mapping, Sequence


def print_table(columns: Mapping[str, Sequence[str]], text_columns: Collection[str] = ()) -> None:
    """Numbers are aligned to the right, and `text_columns` to the left."""
    aligned = []
    for name, cells in columns.items():
        width = max(map(len, [name, *cells]))
        pad = str.ljust if name in text_columns else str.rjust
        aligned.append([pad(cell, width) for cell in (name, *cells)])
    for row in zip(*aligned, strict=True):
        print("  ".join(row).rstrip())
