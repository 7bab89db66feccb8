"""From a text file's bytes to its text."""

import contextlib
import gzip
import zlib
from pathlib import Path

import charset_normalizer

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import available_bytes, require_memory

LARGEST_FILE = 8 * 2**30
_MEMORY_PER_BYTE = 6
# Left free, the guess wanders among dozens of rare code pages on files that are mostly digits.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_REMEDY = "Split it into a folder of shards, or save it as Parquet."


def read_text(path: Path, encoding: str | None) -> str:
    raw = _read_bytes(path)
    if not encoding and b"\0" not in raw:
        with contextlib.suppress(UnicodeError):  # Valid UTF-8 is never an accident.
            raw.decode()
            encoding = "utf-8"
    try:
        guess = (
            raw.decode(encoding)
            if encoding
            else charset_normalizer.from_bytes(raw, cp_isolation=_ENCODINGS, threshold=10).best()
        )
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read with TableColumns.encoding={encoding!r}: {error}"
        ) from error
    if guess is None or "\0" in (text := str(guess)):
        raise InputError(
            f"{path} is not text in a usual encoding. If it is text, set TableColumns.encoding."
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if size > LARGEST_FILE:
        raise InputError(
            f"{path} is over the limit of {LARGEST_FILE >> 30} GiB for a text file. {_REMEDY}"
        )
    require_memory(_MEMORY_PER_BYTE * size, f"Reading {path}", _REMEDY)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    limit, pieces = min(LARGEST_FILE, available_bytes() // _MEMORY_PER_BYTE), []
    try:
        with gzip.open(path) as file:
            while piece := file.read(2**24):
                pieces.append(piece)
                if len(pieces) * 2**24 > limit:
                    raise InputError(
                        f"{path} unpacks to more than {limit / 2**30:.1f} GiB. {_REMEDY}"
                    )
    except (EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    return b"".join(pieces)
