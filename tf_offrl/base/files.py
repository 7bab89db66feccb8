"""Files that are whole or absent whenever the process dies, and known later to be ours."""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock

from tf_offrl.base.errors import InputError

SCRATCH_PREFIX = ".tf_offrl-partial-"
SIGNATURE = "Made by tf_offrl"  # Kept in the metadata of each picture, video and page.
_UNFINISHED = "tf_offrl_was_stopped"
_DIGEST = re.compile(r"\b[0-9a-f]{64}\b")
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
    with scratch_in(folder) as scratch:
        yield scratch
        _flush_all(scratch)
        _move_into(folder, scratch, last)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """`staged`, for one file."""
    with staged(path.parent) as scratch:
        yield scratch / path.name


def is_signed(path: Path) -> bool:
    return path.is_file() and SIGNATURE.encode() in path.read_bytes()


def own_record(path: Path, *keys: str) -> dict[str, Any]:
    """The JSON object at `path` if it has the keys that we write there, and otherwise nothing."""
    stored = json_object_or_empty(path)
    return stored if stored.keys() >= set(keys) else {}


@dataclasses.dataclass(frozen=True)
class Manifest:
    """A JSON file that holds the digests of the files written with it, and so shows them ours.

    `names` are all the files that such an output may have, relative to the manifest's folder.
    `keys` tell the manifest itself from someone else's file, and `what` names the output.
    """

    path: Path
    names: Collection[str]
    keys: Collection[str]
    what: str

    @property
    def is_whole(self) -> bool:
        """Whether an earlier output is here, whose writing came to its end."""
        return bool(own_record(self.path, *self.keys)) and not own_record(self.path, _UNFINISHED)

    def own_files(self) -> list[Path]:
        """Those of its files that nobody has changed, and last the manifest: delete in order."""
        stored = own_record(self.path, _UNFINISHED) or own_record(self.path, *self.keys)
        if not stored:
            return []
        listed = set(_DIGEST.findall(json.dumps(stored)))
        paths = (self.path.parent / name for name in self.names)
        return [*(path for path in paths if path.is_file() and digest(path) in listed), self.path]

    def claim(self, needed: Collection[str] | None = None) -> list[Path]:
        """`own_files`. It raises if another file has a `needed` name, by default any of `names`."""
        ours = self.own_files()
        for name in (self.path.name, *(self.names if needed is None else needed)):
            if (path := self.path.parent / name).exists() and path not in ours:
                raise self.refusal(path)
        return ours

    def refusal(self, path: Path) -> InputError:
        return InputError(
            f"{path} exists and is not an earlier {self.what}, or has been changed since. "
            "Move it, or choose another --output."
        )

    @contextlib.contextmanager
    def replacing(self, content: dict[str, Any]) -> Iterator[Path]:
        """Yields an empty folder, whose files replace the earlier output if the block succeeds.

        The manifest then holds `content`, which gains their digests under `files`. A folder that
        did not exist appears whole, in one step.
        """
        folder = self.path.parent
        is_new = not folder.exists()
        with scratch_in(folder.parent if is_new else folder) as scratch:
            (new := scratch / "output").mkdir()
            yield new
            content["files"] = {name: digest(new / name) for name in names_within(new)}
            write_json(new / self.path.name, content)
            _flush_all(new)
            if folder.exists():
                self._take_over(new, content["files"])
            else:
                os.replace(new, folder)

    def _take_over(self, new: Path, digests: dict[str, str]) -> None:
        earlier = self.claim(digests)[:-1]
        # Until the last move, the manifest describes neither output, and vouches for both.
        write_json(self.path, {_UNFINISHED: [*digests.values(), *map(digest, earlier)]})
        if len(self.names) > 1:  # Or a kill could leave one model's graph with another's weights.
            for path in earlier:
                path.unlink()
        _move_into(self.path.parent, new, self.path.name)


@contextlib.contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """Its lock, which the operating system holds, tells other processes that it is in use."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_scratch(folder)
    holder = folder / Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=folder)).name
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, holder, ignore_errors=True)
        with contextlib.suppress(OSError, NotImplementedError):  # Some file systems have no locks.
            stack.enter_context(filelock.FileLock(holder / "lock"))
        (holder / "new").mkdir(parents=True)
        yield holder / "new"


def remove_scratch(folder: Path) -> None:
    """Clears what killed processes left."""
    for holder in folder.glob(f"{SCRATCH_PREFIX}*"):
        with (
            contextlib.suppress(OSError, NotImplementedError),  # A timeout is an OSError.
            filelock.FileLock(holder / "lock", timeout=0),
        ):
            shutil.rmtree(holder, ignore_errors=True)


def _move_into(folder: Path, source: Path, last: str) -> None:
    for entry in sorted(source.iterdir(), key=lambda entry: entry.name == last):
        if entry.is_dir() and (folder / entry.name).is_dir():
            _move_into(folder / entry.name, entry, last)
        else:
            os.replace(entry, folder / entry.name)


def _flush_all(folder: Path) -> None:
    for name in names_within(folder):
        flush_to_disk(folder / name)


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
