"""Minari ids: where they lie on disk, and downloading those that do not."""

import contextlib
import difflib
import os
import re
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

import filelock

from tf_offrl.base import console, files
from tf_offrl.base.errors import InputError, first_line

_ID = re.compile(r"(?:[\w-]+/)*[\w-]+-v\d+")
_SMALL_FILES = ("data/metadata.json", "README.md")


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
    """A download that is under way, or was cut short, is no dataset."""
    data = folder_of(dataset_id) / "data"
    # Minari 0.4 kept the metadata inside the HDF5 file.
    is_there = (data / "metadata.json").is_file() or (data / "main_data.hdf5").is_file()
    return is_there and not _marker_of(dataset_id).exists() and not _lacks_episodes(data.parent)


def near_matches(text: str) -> str:
    """A sentence that names local datasets like `text`, or nothing."""
    found = root().glob("**/data/metadata.json")
    local = [path.parent.parent.relative_to(root()).as_posix() for path in found]
    near = difflib.get_close_matches(text, [name for name in local if name != text])
    return f" Local datasets with similar names: {', '.join(near)}." if near else ""


def download(dataset_id: str) -> None:
    """A sweep's workers may all ask at once, so one downloads while the others wait."""
    marker = _marker_of(dataset_id)
    try:
        root().mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(root() / ".tf_offrl-download.lock"):
            if not exists(dataset_id):
                with _emptied(folder_of(dataset_id), marker):
                    _fetch(dataset_id)
    except OSError as error:
        raise InputError(f"Cannot download {dataset_id} to {root()}: {error}") from error


@contextlib.contextmanager
def _emptied(folder: Path, marker: Path) -> Iterator[None]:
    """While `marker` exists, whatever is in `folder` is a download of ours that has not ended."""
    kept = {}
    if folder.exists() and not marker.exists():
        if not _lacks_episodes(folder):
            raise InputError(
                f"{folder} has no data/metadata.json, so it is not a whole Minari dataset. "
                "Move it away to download the dataset again."
            )
        kept = {name: (folder / name).read_bytes() for name in files.names_within(folder)}
    marker.touch()
    shutil.rmtree(folder, ignore_errors=True)  # Minari skips a download whose folder exists.
    try:
        yield
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        for name, content in kept.items():
            with files.replacing(folder / name) as scratch:
                scratch.write_bytes(content)
        marker.unlink()
        raise
    marker.unlink()


def _fetch(dataset_id: str) -> None:
    import minari

    console.say(f"{dataset_id} is not in {root()}. Downloading it through Minari.")
    try:
        with contextlib.redirect_stdout(sys.stderr):
            minari.download_dataset(dataset_id)
    except Exception as error:  # The hub's clients raise types of their own.
        raise InputError(
            f"{dataset_id} is not in {root()} and could not be downloaded ({first_line(error)}). "
            f"Check the id, and whether this machine is offline.{near_matches(dataset_id)}"
        ) from error


def _marker_of(dataset_id: str) -> Path:
    return root() / f".tf_offrl-downloading-{dataset_id.replace('/', '.')}"


def _lacks_episodes(folder: Path) -> bool:
    """As when any program's download stopped after the small files, which come first."""
    found = (path for path in folder.rglob("*") if not path.is_dir())
    return all(path.relative_to(folder).as_posix() in _SMALL_FILES for path in found)
