"""Writing a report's files, in place of an earlier report's and of nothing else."""

from collections.abc import Mapping
from pathlib import Path

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import cannot_write
from tf_offrl.workflows.report.table_formats import FORMATS, Table

_MANIFEST = ".tf_offrl-report.json"  # CSV has no place for a signature.


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """An empty table has no file."""
    texts = {
        f"{name}{suffix}": render(table) if table.rows else None
        for name, table in tables.items()
        for render, suffix in FORMATS.values()
    }
    manifest = files.Manifest(folder / _MANIFEST, texts, (), "report's")
    manifest.claim([name for name, text in texts.items() if text])
    pictures.require_replaceable(folder / "curves.png")
    try:
        with manifest.replacing({}) as scratch:
            for name, text in texts.items():
                if text:
                    files.write_text(scratch / name, text)
    except OSError as error:
        raise cannot_write(f"the report to {folder}", error) from error
