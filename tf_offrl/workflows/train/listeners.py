"""Telling a run's callbacks what happens."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from tf_offrl.base import console
from tf_offrl.callbacks import Callback
from tf_offrl.runs.run import Run


class Listeners:
    """A callback's exception waits until the run has been saved."""

    def __init__(self, callbacks: Sequence[Callback]) -> None:
        self._callbacks = callbacks
        self._failure: Exception | None = None
        self.stopped_by: str | None = None

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def start(self, run: Run) -> None:
        for callback in self._callbacks:
            callback.stop_training = False  # It may have stopped an earlier run.
            self._note(callback, callback.on_start(run))

    def tell(self, hook: str, *arguments: Any) -> None:
        for callback in self._callbacks:
            try:
                self._note(callback, getattr(callback, hook)(*copy.deepcopy(arguments)))
            except Exception as error:
                self._failure = self._failure or error

    def raise_any_failure(self) -> None:
        if self._failure is not None:
            raise self._failure

    def end(self, run: Run) -> None:
        for callback in self._callbacks:
            callback.on_end(run)

    def fail(self, error: BaseException) -> None:
        for callback in self._callbacks:
            with console.forgiving(f"{type(callback).__name__}.on_error failed too"):
                callback.on_error(error)

    def _note(self, callback: Callback, answer: Any) -> None:
        if callback.stop_training or (isinstance(answer, bool | np.bool_) and answer):
            self.stopped_by = self.stopped_by or type(callback).__name__
