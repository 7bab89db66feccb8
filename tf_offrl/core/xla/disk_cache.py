"""XLA's compilations, kept on disk between processes.

XLA itself is given a folder in memory, because it would trust a damaged file and fail on a full
disk. Each compilation is copied between there and a zip file, whose checksums show any damage.
"""

import contextlib
import functools
import os
import platform
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf
from tensorflow.python import pywrap_tfe
from tensorflow.python.framework import config

from tf_offrl.base import files, scopes
from tf_offrl.base.errors import InputError

SIZE_VARIABLE = "TF_OFFRL_COMPILE_CACHE_MB"
_DEFAULT_MB = 1024
_IN_MEMORY = "ram://tf_offrl_xla"
_FLAG = "--tf_xla_persistent_cache_directory"
_DAMAGE = (OSError, EOFError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)
_one_at_a_time = threading.Lock()


def connect() -> None:
    """Points XLA at the folder. TensorFlow reads its flags once, so this must come early."""
    given = os.environ.get("TF_XLA_FLAGS", "")
    if _FLAG not in given:
        with scopes.environment("TF_XLA_FLAGS", f"{given} {_FLAG}={_IN_MEMORY}"):
            pywrap_tfe.TF_GetXlaConstantFoldingDisabled()  # Any question makes it read them all.


def circumstances() -> str:
    """All that machine code depends on, besides the function."""
    gpus = tf.config.list_physical_devices("GPU")
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    variables = ("XLA_FLAGS", "TF_XLA_FLAGS", "TF_NUM_INTRAOP_THREADS")
    return repr(
        (
            (tf.version.VERSION, tf.version.GIT_VERSION, tf.sysconfig.get_build_info()),
            [tf.config.experimental.get_device_details(gpu) for gpu in gpus],
            (_processor(), threads, *map(os.environ.get, variables)),
            tf.config.experimental.tensor_float_32_execution_enabled(),
            config.is_op_determinism_enabled(),
        )
    )


@contextlib.contextmanager
def serving(name: str) -> Iterator[None]:
    """Surrounds a function's first call: offers XLA what is kept, and keeps what it compiles."""
    limit = _size_limit()
    folder = _own_folder() if limit else None
    with _one_at_a_time:
        _take_from_memory()
        kept = _read(folder / f"{name}.zip") if folder else {}
        for member, content in kept.items():
            with tf.io.gfile.GFile(f"{_IN_MEMORY}/{member}", "wb") as file:
                file.write(content)
        try:
            yield
        except tf.errors.OpError:
            if folder and kept:
                with contextlib.suppress(OSError):
                    (folder / f"{name}.zip").unlink()
            raise
        made = {member: data for member, data in _take_from_memory().items() if member not in kept}
    if folder and made:
        with contextlib.suppress(OSError):  # The run loses nothing but time.
            _write(folder / f"{name}.zip", made)
            _trim(folder, limit)


def _size_limit() -> float:
    text = os.environ.get(SIZE_VARIABLE) or str(_DEFAULT_MB)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise InputError(f"{SIZE_VARIABLE} must be a number of megabytes, or 0, not {text!r}.")
    return float(text) * 2**20


def _own_folder() -> Path | None:
    """Entries are machine code, so a folder that someone else could have filled is not used."""
    folder = files.cache_folder() / "xla"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        if any((place / "run.json").exists() for place in (folder, *folder.resolve().parents)):
            return None  # Runs are passed from hand to hand.
    except OSError:
        return None
    is_private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


def _read(path: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as entry:
            members = {member: entry.read(member) for member in entry.namelist()}
    except _DAMAGE:
        return {}
    with contextlib.suppress(OSError):
        os.utime(path)  # The longest unused go first.
    return members


def _write(path: Path, members: dict[str, bytes]) -> None:
    with (
        files.replacing(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entry,
    ):
        for member, content in members.items():
            entry.writestr(member, content)


def _trim(folder: Path, limit: float) -> None:
    """What a killed process half wrote counts too, and in time is the oldest."""
    found = [(path.stat(), path) for path in folder.rglob("tf_offrl_*.zip")]
    for status, path in sorted(found, key=lambda pair: pair[0].st_mtime, reverse=True):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)


def _take_from_memory() -> dict[str, bytes]:
    found = {}
    for path in tf.io.gfile.glob(f"{_IN_MEMORY}/*.pb"):
        with tf.io.gfile.GFile(path, "rb") as file:
            found[path.rpartition("/")[2]] = file.read()
        tf.io.gfile.remove(path)
    return found


@functools.cache
def _processor() -> object:
    try:
        text = Path("/proc/cpuinfo").read_text()
    except OSError:
        return platform.uname(), os.cpu_count()  # With the host's name, for want of the features.
    features = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", text, re.MULTILINE)
    return sorted(set(features)), len(os.sched_getaffinity(0))
