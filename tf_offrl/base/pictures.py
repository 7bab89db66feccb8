"""Telling the pictures and videos that we made from other people's."""

import itertools
from pathlib import Path

from tf_offrl.base.errors import InputError

SIGNATURE = "Made by tf_offrl"  # Kept in each file's metadata.
# Release 1.0.0 signed nothing. Its pictures are Matplotlib's, at 110 dots an inch.
_MARKS_OF_1_0 = (b"Matplotlib version", b"pHYs\x00\x00\x10\xeb")


def is_ours(path: Path) -> bool:
    content = path.read_bytes() if path.is_file() else b""
    has_our_name = path.name in ("curves.png", "selection.png") or path.parent.name == "evaluation"
    return SIGNATURE.encode() in content or (
        has_our_name and all(mark in content for mark in _MARKS_OF_1_0)
    )


def require_replaceable(path: Path) -> None:
    if path.exists() and not is_ours(path):
        raise InputError(
            f"{path} exists, and tf_offrl cannot show that it drew it. Move it, or choose another "
            "name."
        )


def free_path(path: Path) -> Path:
    """`path`, or a numbered name beside it if someone else's file is there."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not p.exists() or is_ours(p))
