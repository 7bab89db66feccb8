"""Finding gin files: beside the including file, as given, or among the packaged ones."""

from collections.abc import Collection
from pathlib import Path

from tf_offrl.base import files
from tf_offrl.base.errors import InputError, did_you_mean
from tf_offrl.base.text import decode

_PACKAGE = Path(__file__).parent.parent


def packaged_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    inside = _PACKAGE / "gin_configs"
    return inside if inside.is_dir() else _PACKAGE.parent / "gin_configs"


def find(name: str, beside: Path = Path(), including: Collection[Path] = ()) -> Path:
    """The files in `including` come last, so that `bc.gin` can build on the packaged `bc.gin`."""
    given, folder = files.user_path(name), packaged_folder()
    within = Path(*given.parts[1:]) if given.parts[:1] == ("gin_configs",) else given
    if found := [path for path in (beside / given, given, folder / within) if path.is_file()]:
        return min(found, key=lambda path: path.resolve() in including)
    known = [f"gin_configs/{path.relative_to(folder).as_posix()}" for path in folder.rglob("*.gin")]
    raise InputError(f"There is no gin file {name}. {did_you_mean(name, known)}".strip())


def read(path: Path) -> str:
    text = decode(path.read_bytes())
    if "\0" in text:
        raise InputError(f"The gin file {path} is not text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
