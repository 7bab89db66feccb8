"""From a text file's bytes to its text."""

import gzip
from pathlib import Path

from tf_offrl.base.errors import InputError
from tf_offrl.base.memory import available_bytes, require_memory
from tf_offrl.base.text import decode

LARGEST_FILE = 8 * 2**30
MEMORY_PER_BYTE = 6
REMEDY = "Split it into a folder of shards, or save it as Parquet."


def read_text(path: Path, encoding: str | None) -> str:
    """Without the NULs that fixed-width exports pad with."""
    raw = _read_bytes(path)
    try:
        text = raw.decode(encoding) if encoding else decode(raw)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{path} cannot be read with TableColumns.encoding={encoding!r}: {error}"
        ) from error
    return text.replace("\0", "").replace("\ufeff", "")


def _read_bytes(path: Path) -> bytes:
    size = path.stat().st_size
    if size > LARGEST_FILE:
        raise InputError(
            f"{path} is over the limit of {LARGEST_FILE >> 30} GiB for a text file. {REMEDY}"
        )
    require_memory(MEMORY_PER_BYTE * size, f"Reading {path}", REMEDY)
    if path.suffix.lower() != ".gz":
        return path.read_bytes()
    limit = min(LARGEST_FILE, available_bytes() // MEMORY_PER_BYTE)
    with gzip.open(path) as file:
        if file.seek(limit) == limit:  # Seeking unpacks without keeping anything.
            raise InputError(f"{path} unpacks to more than {limit / 2**30:.1f} GiB. {REMEDY}")
        file.rewind()
        return file.read()
