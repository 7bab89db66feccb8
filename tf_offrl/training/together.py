"""Several seeds of one experiment, whose updates share one compiled loop.

Each run has a thread, so that it goes through the same code as it would alone. Only one thread runs
at a time: it keeps its turn until it asks for updates. Once all have asked, the updates are made.
"""

import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tf_offrl.core import devices
from tf_offrl.core.xla.program import Program
from tf_offrl.training.loop import Step, run_loop


@dataclasses.dataclass
class Request:
    """Updates that a run waits for. `step` and `sums` move on as they are made."""

    cycle: Sequence[Step]
    inputs: Sequence[tf.Tensor]
    sums: list[tf.Tensor]
    step: int
    stop: int
    error: Exception | None = None

    @property
    def is_answered(self) -> bool:
        is_finite = all(np.isfinite(sums.numpy()).all() for sums in self.sums)
        return self.step == self.stop or self.error is not None or not is_finite


class Member:
    """One run. `before_turn` can give it back its own log."""

    def __init__(self, work: Callable[[], None], before_turn: Callable[[], None]) -> None:
        self.request: Request | None = None
        self._work, self._before_turn = work, before_turn
        self._has_turn, self._gave_turn = threading.Semaphore(0), threading.Semaphore(0)

    def start(self) -> None:
        in_context = functools.partial(contextvars.copy_context().run, self._live)
        threading.Thread(target=in_context, daemon=True).start()
        self.take_turn()

    def take_turn(self) -> None:
        """Returns once the run has a new request, or has ended and has none."""
        self.request = None
        self._before_turn()
        self._has_turn.release()
        self._gave_turn.acquire()

    def wait_for(self, request: Request) -> None:
        self.request = request
        self._gave_turn.release()
        self._has_turn.acquire()
        if request.error is not None:
            raise request.error

    def _live(self) -> None:
        self._has_turn.acquire()
        member.set(self)
        try:
            self._work()
        finally:
            self._gave_turn.release()


member: contextvars.ContextVar[Member | None] = contextvars.ContextVar("member", default=None)


def run_together(members: Sequence[Member]) -> None:
    """Runs that resume from different steps join up: those behind go first."""
    programs: dict[tuple[Step, ...], Program] = {}
    for one in members:
        one.start()
    while waiting := [one.request for one in members if one.request]:
        start = min(request.step for request in waiting)
        stop = min(request.stop if request.step == start else request.step for request in waiting)
        level = [request for request in waiting if request.step == start]
        try:
            _advance(level, stop, programs)
        except Exception as error:  # Each run reports it, as it would alone.
            for request in level:
                request.error = error
        for one in members:
            if one.request and one.request.is_answered:
                one.take_turn()


def _advance(requests: list[Request], stop: int, programs: dict[tuple[Step, ...], Program]) -> None:
    span = tf.constant([requests[0].step, stop], tf.int32)
    sums = [request.sums for request in requests]
    arguments = (span, sums, [list(request.inputs) for request in requests])
    if (name := tuple(request.cycle[0] for request in requests)) not in programs:
        loop = functools.partial(_run_joined, [request.cycle for request in requests])
        specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, arguments)
        programs[name] = Program(devices.compiled(loop).get_concrete_function(*specs))
    reached, *flat = programs[name](tf.nest.flatten(arguments))
    for request, own in zip(requests, tf.nest.pack_sequence_as(sums, flat), strict=True):
        request.step, request.sums = int(reached), own


def _run_joined(
    cycles: Sequence[Sequence[Step]], span: tf.Tensor, sums: list[Any], inputs: list[Any]
) -> Any:
    """One update of the loop is that update of every run, with their metrics side by side."""

    def joined(steps: Sequence[Step], step: tf.Tensor) -> tf.Tensor:
        return tf.stack([update(step, *own) for update, own in zip(steps, inputs, strict=True)])

    cycle = [functools.partial(joined, steps) for steps in zip(*cycles, strict=True)]
    reached, stacked = run_loop(cycle, span, [*map(tf.stack, zip(*sums, strict=True))], ())
    return reached, [*zip(*map(tf.unstack, stacked), strict=True)]
