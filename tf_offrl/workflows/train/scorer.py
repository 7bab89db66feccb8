"""Evaluating during a run, beside the updates where that is safe."""

import concurrent.futures
import time
from collections.abc import Callable
from typing import Any, Self

from tf_offrl.base import console
from tf_offrl.core.agent import Agent
from tf_offrl.core.updates.variables import named_variables
from tf_offrl.core.user_policy import evaluated_labels
from tf_offrl.evaluation.rollouts import Evaluator
from tf_offrl.runs.directory import Row
from tf_offrl.runs.logs import Logs
from tf_offrl.workflows.train.listeners import Listeners

_MOST_SECONDS_ASIDE = 10  # A signal has to wait for an evaluation in the background.


class Scorer:
    """If the evaluator plays a copy of `trained`, short evaluations get a thread of their own.

    The first never does: it compiles the policies, and shows how long one takes.
    """

    def __init__(
        self, evaluator: Evaluator, trained: Agent, logs: Logs, listeners: Listeners
    ) -> None:
        self._evaluator, self._trained, self._logs = evaluator, trained, logs
        self._listeners = listeners
        self._may_overlap = evaluator.agent is not trained
        self._seconds = float("inf")
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._pending: tuple[int, concurrent.futures.Future] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.shutdown()

    def start(self, step: int, check_interrupt: Callable[..., None]) -> None:
        self.finish()
        if self._evaluator.agent is not self._trained:
            trained = named_variables(self._trained, optimizers=False)
            for name, copy in named_variables(self._evaluator.agent, optimizers=False).items():
                copy.assign(trained[name].numpy())
        if self._may_overlap and self._seconds < _MOST_SECONDS_ASIDE:
            self._pending = step, self._thread.submit(self._evaluate, step)
        else:
            self._record(self._evaluate(step, check_interrupt))

    def finish(self, *, wait: bool = True) -> None:
        if self._pending is None or not (wait or self._pending[1].done()):
            return
        (step, future), self._pending = self._pending, None
        if future.exception() is None:
            self._record(future.result())
        else:  # Some environments work only in the main thread. A real fault will come again.
            self._may_overlap = False
            self._record(self._evaluate(step))

    def _evaluate(self, step: int, after_step: Any = None) -> list[Row]:
        began, evaluator = time.perf_counter(), self._evaluator
        labels = evaluated_labels(evaluator.agent)
        rows = [evaluator.evaluate(label, step, after_step) for label in labels]
        self._seconds = time.perf_counter() - began
        return rows

    def _record(self, rows: list[Row]) -> None:
        self._logs.add_evaluations(rows)
        scores = (
            f"{r['policy']} {console.plus_minus(r['return_mean'], r['return_std'])}"
            + (f", {r['success_rate']:.0%} successes" if "success_rate" in r else "")
            for r in rows
        )
        console.say(f"step {rows[0]['step']:>9,}  " + "   ".join(scores))
        self._listeners.tell("on_evaluation", rows[0]["step"], rows)
