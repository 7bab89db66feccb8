"""Minari ids: where they lie on disk, and downloading those that do not."""

import contextlib
import difflib
import os
import re
import shutil
import sys
from pathlib import Path

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError

_ID = re.compile(r"(?:[\w-]+/)*[\w-]+-v\d+")


def root() -> Path:
    return files.user_path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets")


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def folder_of(dataset_id: str) -> Path:
    if not is_id(dataset_id):
        raise InputError(
            f"{dataset_id!r} is not a Minari id. Write NAME-vN or NAMESPACE/NAME-vN, such as "
            "plant/heater-v0."
        )
    return root() / dataset_id


def exists(dataset_id: str) -> bool:
    data = folder_of(dataset_id) / "data"
    # Minari 0.4 kept the metadata inside the HDF5 file.
    return (data / "metadata.json").is_file() or (data / "main_data.hdf5").is_file()


def near_matches(text: str) -> str:
    """A sentence that names local datasets like `text`, or nothing."""
    found = root().glob("**/data/metadata.json")
    local = [path.parent.parent.relative_to(root()).as_posix() for path in found]
    near = difflib.get_close_matches(text, local)
    return f" Local datasets with similar names: {', '.join(near)}." if near else ""


def download(dataset_id: str) -> None:
    import minari

    folder = folder_of(dataset_id)
    if folder.exists():
        raise InputError(
            f"{folder} has no data/metadata.json, so it is not a whole Minari dataset. "
            "Move it away to download the dataset again."
        )
    console.say(f"{dataset_id} is not in {root()}. Downloading it through Minari.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            minari.download_dataset(dataset_id)
    except BaseException as error:
        shutil.rmtree(folder, ignore_errors=True)  # Half a download would pass for a dataset.
        if not isinstance(error, Exception):  # The hub's clients raise types of their own.
            raise
        reason = (str(error).splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"{dataset_id} is not in {root()} and could not be downloaded ({reason}). "
            f"Check the id, and whether this machine is offline.{near_matches(dataset_id)}"
        ) from error
