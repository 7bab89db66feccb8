"""LeRobot's folders: Parquet files under data/, with one row a frame."""

import dataclasses
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from tf_offrl.base.errors import InputError
from tf_offrl.base.files import read_json_object
from tf_offrl.data.dataset import Dataset
from tf_offrl.data.formats.tables import reader
from tf_offrl.data.formats.tables.columns import TableColumns
from tf_offrl.data.formats.tables.files import opening
from tf_offrl.data.formats.tables.roles import listed

_COLUMNS = {"reward": "next.reward", "terminal": "next.done", "time": "frame_index"}


def holds(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file() and (path / "data").is_dir()


def read(path: Path, settings: TableColumns, **options: Any) -> Dataset:
    info, files = read_json_object(path / "meta" / "info.json"), opening.table_files(path / "data")
    if not files:
        raise InputError(f"{path / 'data'} holds no Parquet files.")
    with opening.blaming(str(files[0])):
        schema = pyarrow.parquet.read_schema(files[0])
        described = info.get("features", {}).items()
        pictures = [name for name, entry in described if entry["dtype"] in ("video", "image")]
    pictures += [f.name for f in schema if pa.types.is_struct(f.type) and f.name not in pictures]
    observed = [n for n in schema.names if n.startswith("observation") and n not in pictures]
    usual: dict[str, Any] = {role: name for role, name in _COLUMNS.items() if name in schema.names}
    usual |= {"observation": observed or None, "join": True}
    if settings.reward_formula:
        usual.pop("reward", None)
    unset = {role: value for role, value in usual.items() if getattr(settings, role) is None}
    # next.done is often set on an episode's last two frames.
    settings = dataclasses.replace(settings, **unset)
    dataset = reader.read_files(path, files, settings, flags_cut=False, **options)
    notes = ["Read in LeRobot's layout."]
    notes += [f"Video and images were left out: {listed(pictures)}."] * bool(pictures)
    warnings, expected = list(dataset.reader_warnings), info.get("total_episodes")
    if isinstance(expected, int) and expected > dataset.n_episodes:
        warnings.append(f"meta/info.json counts {expected:,} episodes, but fewer are in {path}.")
    return dataclasses.replace(
        dataset, notes=(*notes, *dataset.notes), reader_warnings=tuple(warnings)
    )
