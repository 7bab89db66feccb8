"""Files that are either whole or absent, whenever the process dies, at any legal path."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tf_offrl.base.errors import InputError

SCRATCH_PREFIX = ".tf_offrl-partial-"
_AWKWARD_FOR_TENSORFLOW = re.compile("[][*?\\\\\ud800-\udfff]")


def user_path(text: str | os.PathLike[str]) -> Path:
    """Expands `~`. Unlike `Path.expanduser`, it lets a name such as `~old` stand."""
    return Path(os.path.expanduser(text))


def cache_folder() -> Path:
    # Not the temporary folder, which is often held in memory.
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tf_offrl")
    return user_path(os.environ.get("TF_OFFRL_CACHE") or default)


@contextlib.contextmanager
def staged(folder: Path, last: str = "") -> Iterator[Path]:
    """Yields an empty scratch folder, whose contents move into `folder` if the block succeeds.

    They replace files of the same names, and nothing else. The file named `last`, which marks the
    rest as whole, moves last.
    """
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=folder)).name
    try:
        yield scratch
        for name in names_within(scratch):
            flush_to_disk(scratch / name)
        _move_into(folder, scratch, last)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`staged`, for one file."""
    with staged(path.parent) as scratch:
        yield scratch / path.name


def _move_into(folder: Path, source: Path, last: str) -> None:
    for entry in sorted(source.iterdir(), key=lambda entry: entry.name == last):
        if entry.is_dir() and (folder / entry.name).is_dir():
            _move_into(folder / entry.name, entry, last)
        else:
            os.replace(entry, folder / entry.name)


def remove_scratch(folder: Path) -> None:
    """Clears what a killed process left. No other process may be writing in `folder`."""
    for scratch in folder.glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(scratch, ignore_errors=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextlib.contextmanager
def plain_alias(folder: Path) -> Iterator[Path]:
    """A name for `folder` to give TensorFlow, which reads brackets and backslashes as patterns."""
    if os.name == "nt" or not _AWKWARD_FOR_TENSORFLOW.search(str(folder.absolute())):
        yield folder.absolute()
        return
    parent = "/tmp" if _AWKWARD_FOR_TENSORFLOW.search(tempfile.gettempdir()) else None
    with tempfile.TemporaryDirectory(dir=parent) as holder:
        alias = Path(holder, "alias")
        alias.symlink_to(folder.absolute())
        yield alias


def names_within(folder: Path) -> list[str]:
    """The relative names of all the files under `folder`."""
    found = (path for path in folder.rglob("*") if not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in found)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1) + "\n")


def read_json_object(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from error
    if not isinstance(value, dict):
        raise InputError(f"{path} is damaged: it should hold a JSON object.")
    return value


def json_object_or_empty(path: Path) -> dict[str, Any]:
    """For a file that may be missing, or someone else's."""
    try:
        return read_json_object(path)
    except InputError:
        return {}
