"""RLDS: a tf.data.Dataset of episodes or of steps, or a folder from tensorflow-datasets."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tf_offrl.base.errors import InputError, first_line, missing_extra
from tf_offrl.base.files import read_json_object
from tf_offrl.base.memory import require_memory
from tf_offrl.data.columns import Request
from tf_offrl.data.formats.arrays import chosen_keys, of_roles
from tf_offrl.data.roles import natural_order
from tf_offrl.data.table import Table

_STEPS_A_BATCH = 256
_FLAGS = ("is_first", "is_last", "is_terminal")
_CLASS_KEYS = ("pythonClassName", "python_class_name", "type")
_LESS = "Choose fewer parts with TableColumns.observation, or pass dataset.take(N) in Python."


def prepared_folder(path: Path) -> Path | None:
    """The folder itself, or the newest version inside it."""
    found = [*path.glob("features.json"), *path.glob("*.*.*/features.json")]
    found = [file.parent for file in found if (file.parent / "dataset_info.json").is_file()]
    return max(found, key=lambda folder: natural_order(folder.name), default=None)


def is_dataset(source: Any) -> bool:
    return hasattr(source, "element_spec")


def read_folder(folder: Path, request: Request) -> Table:
    _require_own_classes(read_json_object(folder / "features.json"), folder / "features.json")
    try:
        import tensorflow_datasets as tfds
    except ImportError:
        raise missing_extra("Reading an RLDS folder", "rlds") from None
    try:
        builder = tfds.builder_from_directory(str(folder.absolute()))
        splits = list(builder.info.splits)
        split = "train" if "train" in splits else "all"
        in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
        episodes = builder.as_dataset(split=split, read_config=in_order)
    except Exception as error:  # It raises protobuf's, TensorFlow's and its own.
        raise InputError(f"{folder} is not a readable RLDS dataset: {first_line(error)}.") from None
    table = of_dataset(episodes, request, str(folder))
    if split == "train" and len(splits) > 1:
        table.notes += (f"Of the splits {', '.join(splits)}, only train was read.",)
    return table


def of_dataset(source: Any, request: Request, place: str = "The RLDS dataset") -> Table:
    import tensorflow as tf

    if source.cardinality() == tf.data.INFINITE_CARDINALITY:
        raise InputError(f"{place} repeats for ever. Pass it without repeat().")
    notes = ["Read as RLDS."]
    try:
        columns, cuts = _columns(source, request, place, notes)
    except tf.errors.OpError as error:
        raise InputError(f"{place} is damaged: {first_line(error)}.") from error
    first, last, terminal = (np.ravel(columns.get(name, 0 * cuts)) == 1 for name in _FLAGS)
    cuts |= last | np.roll(first, -1)
    final = cuts & (last | terminal)
    observed, taken = (_under(columns, role) for role in ("observation", "action"))
    arrays = {
        "observation": observed.get("", observed),
        "action": taken.get("", taken),
        "reward": columns.get("reward"),
        # Some writers set is_terminal on the step before the last as well, or only there.
        "terminal": cuts & (terminal | (np.roll(terminal & ~cuts, 1) & final)),
        "timeout": cuts,
        "episode_start": np.roll(cuts, 1),
        "episode_end": final,
    }
    return of_roles(place, arrays, *notes)


def _require_own_classes(entry: Any, path: Path) -> None:
    """tensorflow-datasets imports whatever classes its description names."""
    pairs = entry.items() if isinstance(entry, dict) else enumerate(entry)
    for key, value in pairs:
        if isinstance(value, dict | list):
            _require_own_classes(value, path)
        elif key in _CLASS_KEYS and not str(value).startswith("tensorflow_datasets."):
            raise InputError(f"{path} names code to import, {str(value)[:80]}, which is not run.")


def _columns(
    source: Any, request: Request, place: str, notes: list[str]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The used arrays over all steps, and where each episode of the source ends."""
    pieces: dict[str, list[np.ndarray]] = {}
    ends, n_rows, n_bytes = [], 0, 0
    for batch in _batches(source, place):
        if batch is None:
            ends += [n_rows - 1] if n_rows else []
            continue
        if not pieces:
            pieces = {name: [] for name in ("reward", *_FLAGS) if name in batch}
            for role in ("observation", "action"):
                if not (keys := _under(batch, role)):
                    raise InputError(f"{place}: its steps have no {role}, only {', '.join(batch)}.")
                chosen, said = chosen_keys(keys, role, request, place)
                notes += said
                pieces |= {f"{role}/{key}".rstrip("/"): [] for key in chosen}
        for name, arrays in pieces.items():
            arrays.append(batch[name])
            # Beside other parts, an image is kept as float32.
            n_bytes += batch[name].nbytes + 4 * batch[name].size
        n_rows += len(batch[name])
        if len(arrays) % 16 == 1:
            require_memory(n_bytes, f"{place}: its first {n_rows:,} steps", _LESS)
    if not n_rows:
        raise InputError(f"{place} holds no steps.")
    cuts = np.zeros(n_rows, bool)
    cuts[ends] = True
    return {name: np.concatenate(pieces.pop(name)) for name in list(pieces)}, cuts


def _batches(source: Any, place: str) -> Iterator[dict[str, np.ndarray] | None]:
    """Runs of steps, with None after each episode."""
    spec = source.element_spec
    if not isinstance(spec, Mapping) or not {"steps", "is_first", "is_last"} & set(spec):
        raise InputError(f"{place} must yield dicts with steps, or steps with is_first or is_last.")
    for episode in source if "steps" in spec else [{"steps": source}]:
        steps = episode["steps"]
        for batch in steps.batch(_STEPS_A_BATCH) if is_dataset(steps) else [steps]:
            yield dict(_leaves(batch, ""))
        yield None


def _leaves(nested: Any, path: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(nested, Mapping | tuple):
        for key, child in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from _leaves(child, f"{path}/{key}".lstrip("/"))
    else:
        yield path, np.asarray(nested.numpy())


def _under(columns: Mapping[str, np.ndarray], role: str) -> dict[str, np.ndarray]:
    split = ((name.partition("/"), array) for name, array in columns.items())
    return {key: array for (top, _, key), array in split if top == role}
