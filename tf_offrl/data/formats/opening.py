"""Choosing the format of a path, or of data that is already in memory."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py

from tf_offrl.base.errors import InputError, listed
from tf_offrl.data import roles
from tf_offrl.data.columns import Request
from tf_offrl.data.formats import (
    arrays,
    brac_checkpoint,
    d3rlpy,
    delimited,
    frames,
    json_records,
    lerobot,
    minari_folder,
    rlds,
    robomimic,
    trajectories,
    workbooks,
)
from tf_offrl.data.table import Opener, Table, blaming

_HDF5 = (".h5", ".hdf5", ".hdf")
_READERS: dict[str, Callable[[Path, Request], list[Table]]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), delimited.read),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), json_records.read),
    **dict.fromkeys((".parquet", ".pq"), frames.read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm"), workbooks.read),
    **dict.fromkeys(_HDF5, lambda path, request: [_hdf5(h5py.File(path, locking=False), request)]),
    ".npz": arrays.read_npz,
}
# These often lie beside a folder's tables as notes.
_OFTEN_NOTES = (".xlsx", ".xlsm", *_HDF5, ".txt", ".json")
_ADVICE = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth", ".joblib"),
        "is a pickle, which could run code and is never opened. If you trust it, load it yourself "
        "and save its arrays with numpy.savez",
    ),
    **dict.fromkeys(
        (".zip", ".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"), "is an archive. Unzip it"
    ),
    **dict.fromkeys((".xls", ".xlsb", ".ods"), "is a spreadsheet. Save it as .xlsx or .csv"),
    **dict.fromkeys((".feather", ".arrow", ".orc", ".avro"), "is a table. Save it as .parquet"),
}


@contextlib.contextmanager
def opened(source: Any, request: Request) -> Iterator[tuple[str, list[Opener]]]:
    """What to call the data, and a function for each of its files that gives the tables in it."""
    title = source if isinstance(source, Path) else "The data"
    with contextlib.ExitStack() as stack, blaming(title):
        if rlds.is_dataset(source):
            table = rlds.of_dataset(source, request)
        elif not isinstance(source, Path):
            table = frames.of_frame(source, request)
        elif folder := minari_folder.data_folder(source):
            table = minari_folder.read(folder, request)
        elif _suffix(source) in _HDF5 and not source.is_dir():
            table = _hdf5(stack.enter_context(h5py.File(source, locking=False)), request)
        elif folder := rlds.prepared_folder(source):
            table = rlds.read_folder(folder, request)
        elif lerobot.holds(source):
            files = _table_files(source / "data", request)
            yield str(source), [functools.partial(lerobot.read, source, f, request) for f in files]
            return
        elif files := _table_files(source, request):
            yield str(source), [functools.partial(_tables_in, file, request) for file in files]
            return
        elif prefix := brac_checkpoint.prefix_of(source):
            table = brac_checkpoint.read(prefix)
        elif files := trajectories.record_files(source):
            table = trajectories.read_records(files)
        else:
            raise _unknown(source)
        yield table.title, [lambda: [table]]


def _hdf5(file: h5py.File, request: Request) -> Table:
    if any("pandas_type" in file[name].attrs for name in list(file)[:10]):
        raise InputError(
            f"{file.filename} is in the format of pandas' DataFrame.to_hdf. Read it with "
            "pandas.read_hdf, and pass the frame or save it as Parquet."
        )
    for layout in (d3rlpy, robomimic):
        if layout.holds(file):
            return layout.read(file, request)
    return arrays.of_hdf5(file, request)


def _tables_in(path: Path, request: Request) -> list[Table]:
    with blaming(path):
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        return _READERS[_suffix(path)](path, request)


def _table_files(path: Path, request: Request) -> list[Path]:
    """The file, or a folder's tables in order. None of a folder's steps may be passed over."""
    if not path.is_dir():
        return [path] if _suffix(path) in _READERS else []
    files = sorted(filter(Path.is_file, path.rglob("*")), key=lambda f: roles.natural_order(str(f)))
    visible = [f for f in files if not any(part[0] in "._~" for part in f.relative_to(path).parts)]
    known = [file for file in visible if _suffix(file) in _READERS]
    found = [f for f in known if _suffix(f) not in _OFTEN_NOTES]
    is_kept = bool(found) and request.earlier.is_final
    maybe = [file for file in known if _suffix(file) in _OFTEN_NOTES and not is_kept]
    is_one_kind = not found and len({_suffix(file) for file in maybe}) == 1
    found += [file for file in maybe if is_one_kind or _holds_steps(file, request)]
    kinds = {_READERS[_suffix(file)]: file.name for file in reversed(found)}
    if len(kinds) > 1:
        raise InputError(
            f"{path} holds tables of several formats: {listed(sorted(kinds.values()))}. Save them "
            "in one, or keep one in the folder."
        )
    unread = (f for f in visible if _suffix(f) in _ADVICE and "pickle" not in _ADVICE[_suffix(f)])
    if found and not is_kept and (file := next(unread, None)):
        raise InputError(f"{file} {_ADVICE[_suffix(file)]}, or move it out of the folder.")
    if found and not is_kept and _READERS[_suffix(found[0])] is delimited.read:
        others = sorted({f for f in files if "/." not in f"/{f.relative_to(path)}"} - {*found})
        if file := next((f for f in others if _first_line(f) == _first_line(found[0])), None):
            raise InputError(
                f"{file} begins as {found[0].name} does, but would not be read. Name it like that "
                "file, or move it out of the folder."
            )
    return found or maybe[:1]


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(1000)


def _holds_steps(path: Path, request: Request) -> bool:
    with contextlib.suppress(InputError):
        return all(roles.find(table, request) for table in _tables_in(path, request))
    return False


def _unknown(path: Path) -> InputError:
    advice = _ADVICE.get(_suffix(path)) or (
        "is not in a known format. Those are: a Minari, LeRobot or RLDS folder, .h5 or .hdf5, "
        ".csv, .tsv, .xlsx, .parquet, .jsonl, .npz, .tfrecord, a BRAC checkpoint, or a folder of "
        "tables. If it is a table of text, rename it to end in .csv"
    )
    return InputError(f"{path} {advice}.")


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix
