"""The outer loop: updates, with summaries, checkpoints and evaluations as they fall due."""

import time

from tf_offrl.base import console, pictures
from tf_offrl.base.errors import Interrupted, TrainingError
from tf_offrl.config.experiment import Experiment
from tf_offrl.runs import checkpoints
from tf_offrl.runs.directory import RunDirectory, meets_target
from tf_offrl.runs.logs import Logs
from tf_offrl.runs.record import TrainingWarning
from tf_offrl.training.learner import Learner
from tf_offrl.workflows.train.interrupts import Interrupts
from tf_offrl.workflows.train.listeners import Listeners
from tf_offrl.workflows.train.scorer import Scorer

_SECONDS_A_CALL = 0.5  # Long enough to hide a call's cost, short enough to answer a signal.
_SECONDS_BETWEEN_PICTURES = 120


class Driver:
    def __init__(
        self,
        experiment: Experiment,
        directory: RunDirectory,
        learner: Learner,
        scorer: Scorer | None,
        logs: Logs,
        listeners: Listeners,
        data_return: float | None,
    ) -> None:
        self._experiment, self._directory, self._learner = experiment, directory, learner
        self._scorer, self._logs, self._data_return = scorer, logs, data_return
        self._listeners, self._interrupts = listeners, Interrupts()
        self._saved_step = self._summary_step = learner.step
        self._phase = learner.phase.name
        self._call_length, self._seconds_updating = 1, 0.0
        self._last_picture = time.monotonic()
        self._warnings = directory.read_info().warnings

    def run(self) -> None:
        learner = self._learner
        progress = console.Progress(self._phase, learner.total_steps, "updates", learner.step)
        try:
            with self._interrupts, progress:
                self._evaluate_if_due()  # The process may have died between saving and evaluating.
                while not self._finished():
                    self._interrupts.check()
                    self._advance(progress)
                self._save()
                self._listeners.raise_any_failure()
                self._close_if_stopped()
        except Interrupted as signal:
            self._save()
            self._draw()
            raise Interrupted(
                f"Stopped by {signal} at step {learner.step:,}, which is saved. "
                "Run the same command to resume."
            ) from None
        except TrainingError as error:
            kept = f"step {self._saved_step:,}" if self._saved_step else "none: it came too early"
            raise TrainingError(f"{error} The last good checkpoint is {kept}.") from error
        self._draw()
        self._logs.catch_up()
        self._listeners.raise_any_failure()

    def _close_if_stopped(self) -> None:
        step, name = self._learner.step, self._listeners.stopped_by
        if name and step < self._learner.total_steps:
            console.say(f"{name} stopped the run at step {step:,}. Run it again to go on.")
            self._evaluate_if_due(is_last=True)
            self._directory.update_info(stopped_at=step)

    def _advance(self, progress: console.Progress) -> None:
        learner, experiment = self._learner, self._experiment
        if learner.phase.name != self._phase:
            self._phase = progress.desc = learner.phase.name
            self._call_length = 1
        learner.prepare_phase(self._interrupts.check)
        start, phase_end = learner.step, learner.phase_end
        periods = (experiment.summary_freq, experiment.save_freq, experiment.eval_freq)
        due = [(start // period + 1) * period for period in periods]
        stop = min(start + self._call_length, phase_end, *due)
        began = time.perf_counter()
        learner.advance(stop)
        seconds = time.perf_counter() - began
        self._seconds_updating += seconds
        self._call_length = max(1, int((stop - start) * _SECONDS_A_CALL / seconds))
        progress.update(stop - start)
        self._collect_scores(wait=False)
        if stop == phase_end or stop % experiment.summary_freq == 0:
            self._summarize()
        if stop == learner.total_steps or stop % experiment.save_freq == 0:
            self._save()
        self._evaluate_if_due()
        if (
            stop == self._saved_step
            and time.monotonic() - self._last_picture > _SECONDS_BETWEEN_PICTURES
        ):
            self._draw()

    def _finished(self) -> bool:
        online = self._experiment.online
        if online and meets_target(self._logs.evaluations, online.eval_target):
            console.say(f"Two evaluations in a row reached {online.eval_target:g}.")
            return True
        # A run that ends has a checkpoint, and so at least one update.
        if self._learner.step and (self._listeners.stopped_by or self._listeners.has_failed):
            return True
        return self._learner.step >= self._learner.total_steps

    def _summarize(self) -> None:
        step = self._learner.step
        if step == self._summary_step:
            return
        metrics = self._learner.take_metrics()
        rate = (step - self._summary_step) / max(self._seconds_updating, 1e-9)
        row = {"step": step, "phase": self._phase, "steps_per_second": rate, **metrics}
        self._logs.add_metrics(row)
        self._summary_step, self._seconds_updating = step, 0.0
        for text in self._learner.agent.warnings(metrics):
            if all(text != known.text for known in self._warnings):
                console.warn(f"At step {step:,}: {text}")
                self._warnings += (TrainingWarning(step, text),)
                with console.forgiving("That warning is not kept in run.json"):
                    self._directory.update_info(warnings=self._warnings)
        self._listeners.tell("on_summary", step, row)

    def _save(self) -> None:
        self._collect_scores()  # A run that resumes here cannot go back for them.
        step = self._learner.step
        if step != self._saved_step:
            self._summarize()  # So that no metric is still pending when a run resumes here.
            keep = self._experiment.checkpoints.keep
            checkpoints.save(self._directory.checkpoints, step, self._learner.snapshot(), keep)
            self._saved_step = step
            self._listeners.tell("on_checkpoint", step)

    def _evaluate_if_due(self, *, is_last: bool = False) -> None:
        step, done = self._learner.step, self._logs.evaluations
        due = is_last or step == self._learner.total_steps or step % self._experiment.eval_freq == 0
        if self._scorer is None or step == 0 or not due or (done and done[-1]["step"] == step):
            return
        self._scorer.start(step, self._interrupts.check)

    def _collect_scores(self, *, wait: bool = True) -> None:
        if self._scorer:
            self._scorer.finish(wait=wait)

    def _draw(self) -> None:
        with console.forgiving("The curves were not drawn"):
            from tf_offrl.plots.curves import draw_curves  # Matplotlib is slow to import.

            path = pictures.free_path(self._directory.path / "curves.png")
            draw_curves(path, self._logs.metrics, self._logs.evaluations, self._data_return)
        self._last_picture = time.monotonic()
