"""Writing a report's files, in place of an earlier report's and of nothing else."""

from collections.abc import Mapping
from pathlib import Path

from tf_offrl.base import files, pictures
from tf_offrl.base.errors import InputError, cannot_write
from tf_offrl.workflows.report.table_formats import FORMATS, Table

_DIGESTS = ".tf_offrl-report.json"  # CSV has no place for a signature.


def write_tables(folder: Path, tables: Mapping[str, Table]) -> None:
    """An empty table has no file."""
    digests = files.json_object_or_empty(folder / _DIGESTS)
    earlier, texts = [], {}
    for name, table in tables.items():
        for render, suffix in FORMATS.values():
            path = folder / f"{name}{suffix}"
            if path.is_file() and _is_ours(path, table, digests):
                earlier.append(path)
            elif table.rows and path.exists():
                raise InputError(
                    f"{path} exists and is not an earlier report's, or has been changed since. "
                    "Move it, or choose another --output."
                )
            if table.rows:
                texts[path.name] = render(table)
    pictures.require_replaceable(folder / "curves.png")
    try:
        with files.staged(folder, last=_DIGESTS) as scratch:
            for name, text in texts.items():
                files.write_text(scratch / name, text)
            files.write_json(scratch / _DIGESTS, {n: files.digest(scratch / n) for n in texts})
    except OSError as error:
        raise cannot_write(f"the report to {folder}", error) from error
    for path in earlier:
        if path.name not in texts:
            path.unlink()


def _is_ours(path: Path, table: Table, digests: Mapping[str, str]) -> bool:
    if digests:
        return digests.get(path.name) == files.digest(path)
    # Release 1.0.0 kept no digests, so its files are known by how they begin.
    opening = table.caption[:40]
    beginnings = {
        ".md": opening,
        ".tex": f"\\begin{{table}}\n\\centering\n\\caption{{{opening}",
        ".csv": ",".join(table.header) + "\n",
    }
    return path.read_bytes().startswith(beginnings[path.suffix].encode())
