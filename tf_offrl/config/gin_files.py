"""Finding gin files: as given, beside the file that includes them, or among the packaged ones."""

from pathlib import Path

from tf_offrl.base.errors import InputError, suggestion

_PACKAGE = Path(__file__).parent.parent


def packaged_folder() -> Path:
    """Inside the package when installed from a wheel, and beside it in a checkout."""
    inside = _PACKAGE / "gin_configs"
    return inside if inside.is_dir() else _PACKAGE.parent / "gin_configs"


def find(name: str, beside: Path = Path()) -> Path:
    given = Path(name).expanduser()
    within = Path(*given.parts[1:]) if given.parts[:1] == ("gin_configs",) else given
    for path in (beside / given, packaged_folder() / within):
        if path.is_file():
            return path
    folder = packaged_folder()
    known = [f"gin_configs/{path.relative_to(folder).as_posix()}" for path in folder.rglob("*.gin")]
    hint = suggestion(name, known)
    raise InputError(
        f"There is no gin file {name}. {hint if hint.startswith('Did') else ''}".strip()
    )


def read(path: Path) -> str:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the gin file {path}: {error}") from error
    return text.replace("\r\n", "\n")
