"""Training the ladder's runs on the sweep's workers, within the time allowed."""

import concurrent.futures
import contextlib
import dataclasses
import statistics
import time
from collections.abc import Sequence
from typing import Any

from tf_offrl.base import console
from tf_offrl.base.errors import InputError, TrainingError
from tf_offrl.callbacks import Callback
from tf_offrl.config import stored_config
from tf_offrl.config.experiment import Checkpoints, Experiment
from tf_offrl.data import snapshot
from tf_offrl.data.dataset import Dataset
from tf_offrl.runs.directory import RunDirectory, read_rows
from tf_offrl.runs.run import Run
from tf_offrl.workflows.improve import ladder
from tf_offrl.workflows.improve.folder import Folder
from tf_offrl.workflows.improve.ladder import Rung
from tf_offrl.workflows.sweep import workers
from tf_offrl.workflows.sweep.plan import Job
from tf_offrl.workflows.train.offline import run_offline

_CLONE_UPDATES_A_MINUTE = 4000
_LEAST_SECONDS = 45  # However late it is, something must be tried.
_GRACE_SHARE = 0.1  # Of the whole time. The lengths are estimates, so runs may end a little late.


class _Deadline(Callback):
    def __init__(self, moment: float) -> None:
        self._moment = moment

    def on_summary(self, step: int, metrics: Any) -> bool:
        return time.monotonic() > self._moment


class Trainer:
    """Without `in_workers`, the runs take turns in this process."""

    def __init__(
        self, shared: Experiment, folder: Folder, data: Dataset, *, in_workers: bool
    ) -> None:
        self._shared, self._folder, self._data, self._in_workers = shared, folder, data, in_workers

    def train(
        self, rungs: Sequence[Rung], minutes: float, deadline: float
    ) -> dict[Rung, Run | None]:
        """The clones go first, and their speed here says how long the others may be."""
        clones = [rung for rung in rungs if rung.is_clone]
        record, most = self._folder.record, max(1, int(_CLONE_UPDATES_A_MINUTE * minutes))
        lengths = record.get("lengths") or {
            rung.name: rung.agent.train_steps
            if rung.is_fixed
            else min(rung.agent.train_steps, most)
            for rung in clones
        }
        self._folder.note(lengths=lengths)
        self._train(clones, lengths, None)
        if not (clone := next(filter(None, map(self._opened, clones)), None)):
            raise TrainingError("The clone could not be trained, so there is nothing to judge by.")
        if minutes > record.get("minutes", 0):
            unplanned = [rung for rung in rungs if rung.name not in lengths]
            rate = statistics.median(row["steps_per_second"] for row in clone.metrics)
            n_workers = workers.count_workers() if self._in_workers else 1
            lengths |= ladder.lengths_within(
                unplanned, deadline - time.monotonic(), n_workers, rate
            )
            self._folder.note(lengths=lengths, minutes=minutes, trained=False, result=None)
        if not self._folder.record.get("trained"):  # What the deadline cut short stays so.
            deadline = max(deadline, time.monotonic() + _LEAST_SECONDS)
            planned = [rung for rung in rungs if rung.name in lengths]
            self._train(planned, lengths, deadline + _GRACE_SHARE * 60 * minutes)
            self._folder.note(trained=True)
        return {rung: self._opened(rung) for rung in rungs}

    def _train(
        self, rungs: Sequence[Rung], lengths: dict[str, int], deadline: float | None
    ) -> None:
        jobs = {rung: self._job(rung, lengths[rung.name]) for rung in rungs}
        workers.write_manifest(self._folder.candidates, list(jobs.values()))
        if not (missing := [rung for rung in rungs if not self._has_finished(rung)]):
            return
        listed = ", ".join(f"{rung.name} ({lengths[rung.name]:,} updates)" for rung in missing)
        console.say(f"Training {listed}")
        if not self._in_workers:
            for rung in missing:
                self._here(self._experiment(rung, lengths[rung.name]), deadline)
            return
        with snapshot.taken(self._data) as data:
            waiting = [dataclasses.replace(jobs[rung], snapshot=data) for rung in missing]
            self._on_workers(waiting, sum(lengths[rung.name] for rung in missing), deadline)

    def _has_finished(self, rung: Rung) -> bool:
        directory = RunDirectory(self._folder.candidates / self._name(rung))
        return directory.has_checkpoints and directory.has_finished()

    def _opened(self, rung: Rung) -> Run | None:
        directory = RunDirectory(self._folder.candidates / self._name(rung))
        if not directory.has_checkpoints:
            return None
        return Run(directory.path, trust_env_code=self._shared.trust_env_code)

    def _name(self, rung: Rung) -> str:
        return f"{rung.name}/seed{self._shared.seed}"

    def _experiment(self, rung: Rung, length: int) -> Experiment:
        """Each is judged halfway too, since a bold agent may be at its best before the end."""
        return dataclasses.replace(
            self._shared,
            agent=rung.agent.with_total_steps(length),
            root_dir=str(self._folder.candidates / self._name(rung)),
            init_from=self._shared.init_from if rung.continues else None,
            save_freq=length if rung.is_clone else -(-length // 2),
            summary_freq=min(self._shared.summary_freq, -(-length // 8)),
            checkpoints=Checkpoints(keep=None),
        )

    def _job(self, rung: Rung, length: int) -> Job:
        name, config = self._name(rung), stored_config.to_gin(self._experiment(rung, length))
        return Job(name, self._folder.candidates.absolute() / name, config)

    def _on_workers(self, jobs: Sequence[Job], total: int, deadline: float | None) -> None:
        seconds = deadline and deadline - time.monotonic()
        with (
            concurrent.futures.ThreadPoolExecutor(1) as waiter,
            console.Progress("training", total, "updates", done := _updates_done(jobs)) as progress,
            contextlib.closing(workers.run_locally(jobs, None, seconds)) as outcomes,
        ):
            is_over = False

            def watch(shown: int) -> None:
                while not is_over:
                    time.sleep(1)
                    done = _updates_done(jobs)
                    progress.update(done - shown)
                    shown = done

            waiter.submit(watch, done)
            try:
                failures = dict(outcomes)
            finally:
                is_over = True
        for job in jobs:
            if failure := failures.get(job, "it ran out of time, and is judged as far as it came"):
                console.warn(f"{job.name}: {failure}")

    def _here(self, experiment: Experiment, deadline: float | None) -> None:
        if deadline and time.monotonic() > deadline:
            return console.warn(f"{experiment.root_dir}: there is no time left for it.")
        callbacks = (_Deadline(deadline),) if deadline else ()
        try:
            run_offline(dataclasses.replace(experiment, callbacks=callbacks), self._data)
        except (InputError, TrainingError) as error:
            console.warn(f"{experiment.root_dir}: {error}")
        return None


def _updates_done(jobs: Sequence[Job]) -> int:
    logs = [read_rows(job.root_dir / "metrics.jsonl") for job in jobs]
    return sum(rows[-1]["step"] for rows in logs if rows)
