"""A dataset as it was read, for worker processes, since its source may grow in the meantime."""

import contextlib
import itertools
import pickle
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tf_offrl.base import files
from tf_offrl.data.dataset import Dataset


@contextlib.contextmanager
def taken(dataset: Dataset) -> Iterator[Path]:
    """A folder that only this user can write, since `read` trusts what is in it."""
    with files.scratch_in(files.cache_folder() / "snapshots") as folder:  # Clears what a kill left.
        buffers: list[pickle.PickleBuffer] = []
        (folder / "dataset").write_bytes(pickle.dumps(dataset, 5, buffer_callback=buffers.append))
        for index, buffer in enumerate(buffers):
            np.save(folder / f"{index}.npy", np.asarray(buffer.raw()))
        yield folder


def read(folder: Path) -> Dataset:
    """The arrays are mapped, so that all the workers share one copy."""
    buffers = (np.load(folder / f"{index}.npy", mmap_mode="c") for index in itertools.count())
    return pickle.loads((folder / "dataset").read_bytes(), buffers=buffers)
