"""Which files may be someone else's, and so may not choose what code runs."""

import os
import sys
from pathlib import Path

from tf_offrl.base import files

REMEDY = "If you trust it, pass --trust_env_code."


def foreign_folder(path: Path, dataset: str | None = None) -> Path | None:
    """The run's or dataset's folder that holds `path`, if one does. Those get passed around."""
    named = files.user_path(dataset).resolve() if dataset else None
    for start in (Path(os.path.abspath(path)), path.resolve()):
        for folder in (start, *start.parents):
            if os.path.isdir(folder) and (folder == named or _is_run(folder) or _is_minari(folder)):
                return folder
    return None


def allow_imports_from(*folders: Path, trusted: bool) -> None:
    for folder in folders:
        if str(folder.resolve()) not in sys.path and (trusted or not foreign_folder(folder)):
            sys.path.append(str(folder.resolve()))


def _is_run(folder: Path) -> bool:
    found = [os.path.exists(folder / name) for name in ("run.json", "config.json", "config.gin")]
    return sum(found) > 1 and (found[0] or "Experiment" in _keys(folder / "config.json"))


def _is_minari(folder: Path) -> bool:
    return any(
        os.path.exists(data / "main_data.hdf5") or "total_episodes" in _keys(data / "metadata.json")
        for data in (folder / "data", folder)
    )


def _keys(path: Path) -> set[str]:
    return set(files.json_object_or_empty(path))
