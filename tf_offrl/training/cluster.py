"""The processes of a multi-worker run, and how they talk outside of updates."""

import contextlib
import json
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tf_offrl.base.errors import InputError

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


class Place(NamedTuple):
    rank: int  # The chief's is 0.
    size: int
    port: int


def place_in_cluster() -> Place:
    """This process's, as TF_CONFIG gives it."""
    if not os.environ.get("TF_CONFIG"):
        raise InputError(f"Experiment.strategy='multi_worker' needs TF_CONFIG, such as {_EXAMPLE}")
    try:
        config = json.loads(os.environ["TF_CONFIG"])
        jobs, task = config["cluster"], config["task"]
        if others := set(jobs) - {"chief", "worker"}:
            raise ValueError(f"it has a job {min(others)!r}, and only chief and worker are used")
        if len(jobs.get("chief", [])) > 1:
            raise ValueError("it has more than one chief")
        ranks = [(job, n) for job in ("chief", "worker") for n in range(len(jobs.get(job, [])))]
        addresses = [jobs[job][n] for job, n in ranks]
        if wrong := [text for text in addresses if not text.rpartition(":")[2].isdigit()]:
            raise ValueError(f"the address {wrong[0]!r} has no port")
        if len(set(addresses)) < len(addresses):
            raise ValueError("two workers share an address")
        if (task["type"], int(task["index"])) not in ranks:
            raise ValueError(f"its cluster has no {task['type']} {task['index']}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot use TF_CONFIG: {reason}. It should be like {_EXAMPLE}") from None
    rank = ranks.index((task["type"], int(task["index"])))
    return Place(rank, len(ranks), int(addresses[rank].rpartition(":")[2]))


class Cluster:
    """Every worker must make the same calls, in the same order."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self._strategy = strategy
        self.rank, self.size, _ = place_in_cluster()

    def exchange(self, message: bytes = b"") -> list[bytes]:
        """Each worker's message, by rank."""
        lengths = self._add_up(len(message) * (np.arange(self.size) == self.rank))
        starts = np.cumsum(lengths) - lengths
        joined = np.zeros(8 * (lengths.sum() // 8 + 1), np.uint8)
        joined[starts[self.rank] :][: len(message)] = np.frombuffer(message, np.uint8)
        everything = self._add_up(joined.view(np.int64)).tobytes()
        return [everything[start:][:length] for start, length in zip(starts, lengths, strict=True)]

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Input that one worker refuses is refused by all, so that none is left waiting."""
        try:
            yield
        except InputError as error:
            self.exchange(str(error).encode())
            raise
        for rank, complaint in enumerate(self.exchange()):
            if complaint:
                raise InputError(f"Worker {rank} stopped: {complaint.decode()}")

    def _add_up(self, values: np.ndarray) -> np.ndarray:
        n_local = self._strategy.num_replicas_in_sync // self.size

        def once_a_worker(context: Any) -> tf.Tensor:
            return tf.constant(values * (context.replica_id_in_sync_group % n_local == 0), tf.int64)

        shares = self._strategy.experimental_distribute_values_from_function(once_a_worker)
        return self._strategy.reduce("SUM", shares, axis=None).numpy()
