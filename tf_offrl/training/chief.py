"""Keeping several workers in step: the chief gives orders, and the others follow them."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np

from tf_offrl.base.errors import Interrupted, TrainingError
from tf_offrl.training.cluster import Cluster
from tf_offrl.training.learner import Learner

_RESTORE, _PREPARE, _ADVANCE, _END = b"r", b"p", b"a", b"e"
_PLEASE_STOP = b"s"


class Chief(Learner):
    """Sends its state before the first update, so only it needs to see the checkpoints."""

    def __init__(self, cluster: Cluster, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._cluster, self._has_sent_state, self._asked_to_stop = cluster, False, False

    def prepare_phase(self, check_interrupt: Callable[[], None] = lambda: None) -> None:
        if self._asked_to_stop:
            raise Interrupted("a signal to another worker")
        if not self._has_sent_state:
            packed = io.BytesIO()
            np.savez(packed, allow_pickle=False, **self.snapshot())
            self._order(_RESTORE + packed.getvalue())
            self._has_sent_state = True
        self._order(_PREPARE)
        super().prepare_phase(check_interrupt)

    def advance(self, stop: int) -> None:
        self._order(_ADVANCE + b"%d" % stop)
        super().advance(stop)

    def dismiss(self, reason: str = "") -> None:
        """With no reason, training has finished."""
        self._cluster.exchange(_END + reason.encode())

    def _order(self, order: bytes) -> None:
        self._asked_to_stop |= _PLEASE_STOP in self._cluster.exchange(order)[1:]


def follow(cluster: Cluster, learner: Learner, wants_to_stop: Callable[[], bool]) -> None:
    while True:
        order = cluster.exchange(_PLEASE_STOP * wants_to_stop())[0]
        kind, detail = order[:1], order[1:]
        if kind == _RESTORE:
            learner.restore(dict(np.load(io.BytesIO(detail))))
        elif kind == _PREPARE:
            learner.prepare_phase()
        elif kind == _ADVANCE:
            try:
                learner.advance(int(detail))
            except TrainingError:
                continue  # The chief saw the same metrics, and will give the reason.
        elif detail:
            raise TrainingError(f"The chief stopped: {detail.decode()}")
        else:
            return
