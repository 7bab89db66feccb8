"""Where a picture, a video or a page may be written: never over someone else's."""

import itertools
from pathlib import Path

from tf_offrl.base import files
from tf_offrl.base.errors import InputError


def require_replaceable(path: Path) -> None:
    if not _is_free(path):
        raise InputError(
            f"{path} exists, and tf_offrl cannot show that it drew it. Move it, or choose another "
            "name."
        )


def free_path(path: Path) -> Path:
    """`path`, or a numbered name beside it if someone else's file is there."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(filter(_is_free, itertools.chain([path], numbered)))


def _is_free(path: Path) -> bool:
    return not path.exists() or files.is_signed(path)
