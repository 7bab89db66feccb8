"""Turning SIGINT and SIGTERM into a request to stop at the next safe moment."""

import contextlib
import contextvars
import signal
import threading
from collections.abc import Iterator
from typing import Any, Self

from tf_offrl.base import scopes
from tf_offrl.base.errors import Interrupted


class Interrupts:
    """A second signal takes its usual effect at once."""

    def __init__(self) -> None:
        self.received: str | None = None
        self._previous: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous[number] = signal.signal(number, self._note)
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextlib.contextmanager
    def shared(self) -> Iterator[None]:
        """Also stops the runs in threads that copy this context, which no signal can reach."""
        with scopes.holding(_shared, self), self:
            yield

    def check(self, *ignored: object) -> None:
        if received := self.received or (_shared.get() or self).received:
            raise Interrupted(received)

    def _note(self, number: int, frame: object) -> None:
        self.received = signal.Signals(number).name
        self.__exit__()


_shared: contextvars.ContextVar[Interrupts | None] = contextvars.ContextVar("shared", default=None)
