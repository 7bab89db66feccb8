"""Putting a dataset on the training devices, or streaming it when it does not fit there."""

import math
from collections.abc import Sequence

import tensorflow as tf

from tf_offrl.base import console
from tf_offrl.base.errors import InputError
from tf_offrl.core.agent import Phase
from tf_offrl.core.task import Task
from tf_offrl.data.dataset import Dataset
from tf_offrl.sampling.store import Store

_HEADROOM = 2**30  # For batches, gradients and XLA's scratch space.
_INDEX_BYTES_A_ROW = 12  # The tables of windows, episodes or priorities.


def place(
    dataset: Dataset,
    task: Task,
    phases: Sequence[Phase],
    strategy: tf.distribute.Strategy,
    streaming: bool | None = None,
) -> Store:
    """`streaming` is None to stream only if the data, and what the phases add, will not fit."""
    # Prioritised rows depend on the update before, so they cannot be fetched ahead.
    can_stream = not any(getattr(phase.request, "priorities", None) for phase in phases)
    if can_stream and (streaming or dataset.on_disk):
        return Store.of(dataset, task, streamed=True)
    try:
        with strategy.scope():
            return _with_room(Store.of(dataset, task), _HEADROOM + _bytes_to_come(dataset, phases))
    except (tf.errors.ResourceExhaustedError, tf.errors.InternalError) as error:
        # A copy to a full GPU fails as an internal error, which only its text tells from others.
        if isinstance(error, tf.errors.InternalError) and "Dst tensor" not in error.message:
            raise
    if streaming is False or not can_stream:
        raise InputError(
            "The data does not fit on the device. Use less with --n_train, or stream it, which "
            "needs prioritized_replay off and Experiment.streaming not False."
        )
    console.say("The data does not fit on the device, so it is streamed.")
    return Store.of(dataset, task, streamed=True)


def _bytes_to_come(dataset: Dataset, phases: Sequence[Phase]) -> int:
    columns = {getattr(phase.request, "derived", None) for phase in phases}
    derived = sum(4 * math.prod(column.shape) for column in columns if column)
    return len(dataset.observations) * (derived + _INDEX_BYTES_A_ROW)


def _with_room(store: Store, n_bytes: int) -> Store:
    """Takes that much of each GPU that holds the data, and lets it go. Raises if it cannot."""
    for table in getattr(store.observations, "values", [store.observations]):
        if "GPU" in table.device:
            with tf.device(table.device):
                tf.zeros([n_bytes // 2**20 + 1, 2**18])
    return store
