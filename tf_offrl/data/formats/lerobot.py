"""LeRobot's folders: Parquet files under data/, with one row a frame."""

import dataclasses
from pathlib import Path

from tf_offrl.base.errors import listed
from tf_offrl.base.files import read_json_object
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import frames
from tf_offrl.data.table import Stated, Table, blaming

_FILES = (".bytes", ".path")


def holds(path: Path) -> bool:
    return (path / "meta" / "info.json").is_file() and (path / "data").is_dir()


def read(folder: Path, file: Path, request: Request) -> list[Table]:
    with blaming(file):
        (table,) = frames.read_parquet(file, request)
        described = read_json_object(folder / "meta" / "info.json").get("features", {}).items()
        pictures = [name for name, entry in described if entry["dtype"] in ("video", "image")]
    named = (n for n in table.names if n.startswith("observation") and not n.endswith(_FILES))
    observed = [name for name in named if not name.startswith(tuple(pictures))]
    roles = {"observation": observed, "reward": ["next.reward"], "done": ["next.done"]}
    # next.done is often set on an episode's last two frames.
    stated = Stated(roles | {"step": ["frame_index"], "time": []}, has_spare_flags=True)
    note = f"Read in LeRobot's layout, without its video and images: {listed(pictures) or 'none'}."
    return [dataclasses.replace(table, stated=stated, notes=(note,))]
