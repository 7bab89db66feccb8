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
from tf_offrl.workflows.improve.timetable import GRACE_SHARE
from tf_offrl.workflows.sweep import workers
from tf_offrl.workflows.sweep.plan import Job
from tf_offrl.workflows.train.offline import run_offline

_USUAL_CLONE_RATE = 1000  # Updates a second, until the clone has shown its own.
_LEAST_SECONDS = 45  # However late it is, something must be tried.
_LEAST_SHARE = 0.25


class _Deadline(Callback):
    def __init__(self, moment: float) -> None:
        self._moment = moment

    def on_summary(self, step: int, metrics: Any) -> bool:
        return time.monotonic() > self._moment


class Trainer:
    """Each rung has a run for each of `holdouts`. Without `in_workers`, they take turns here."""

    def __init__(
        self,
        shared: Experiment,
        holdouts: Sequence[float],
        folder: Folder,
        data: Dataset,
        *,
        in_workers: bool,
    ) -> None:
        self._shared, self._holdouts, self._folder = shared, holdouts, folder
        self._data, self._in_workers = data, in_workers

    def train(self, stage: str, rungs: Sequence[Rung], minutes: float, deadline: float) -> None:
        """A stage is planned once for these `minutes`, and what the deadline cut short stays so."""
        record = self._folder.record
        lengths, planned, ended = (record.get(key, {}) for key in ("lengths", "planned", "ended"))
        deadline = max(deadline, time.monotonic() + _LEAST_SECONDS)
        if minutes > planned.get(stage, 0):
            unplanned = [rung for rung in rungs if rung.name not in lengths]
            seconds = (deadline - time.monotonic()) / len(self._holdouts)
            n_workers = workers.count_workers() if self._in_workers else 1
            lengths |= ladder.lengths_within(unplanned, seconds, n_workers, self._clone_rate())
            self._folder.note(lengths=lengths, planned=planned | {stage: minutes}, result=None)
        if minutes > ended.get(stage, 0):
            # The longest go first, so that no worker is left alone at the end.
            chosen = [rung for rung in rungs if rung.name in lengths]
            chosen.sort(key=lambda rung: -rung.cost * lengths[rung.name])
            self._train(chosen, lengths, deadline + GRACE_SHARE * 60 * minutes)
            self._folder.note(ended=ended | {stage: minutes})

    def runs(self, rung: Rung) -> list[Run]:
        """There are none if one was cut short before it could learn. The rung is then untried."""
        paths = [self._folder.candidates / self._name(rung, share) for share in self._holdouts]
        if not all(RunDirectory(path).has_checkpoints for path in paths):
            return []
        runs = [Run(path, trust_env_code=self._shared.trust_env_code) for path in paths]
        return runs if rung.is_clone or all(map(_has_learned, runs)) else []

    def _clone_rate(self) -> float:
        paths = self._folder.candidates.glob("0_clone/*/metrics.jsonl")
        rates = [row["steps_per_second"] for path in paths for row in read_rows(path)]
        return statistics.median(rates or [_USUAL_CLONE_RATE])

    def _train(self, rungs: Sequence[Rung], lengths: dict[str, int], deadline: float) -> None:
        experiments = {
            self._job(name, experiment): (rung, experiment)
            for rung in rungs
            for name, experiment in self._experiments(rung, lengths[rung.name]).items()
        }
        workers.write_manifest(self._folder.candidates, list(experiments))
        missing = {job: pair for job, pair in experiments.items() if not _has_finished(job)}
        if not missing:
            return
        names = dict.fromkeys(rung.name for rung, _ in missing.values())
        console.say(f"Training {', '.join(f'{n} ({lengths[n]:,} updates)' for n in names)}")
        # Without the clone there would be no answer, so no deadline holds for it.
        if not self._in_workers:
            for rung, experiment in missing.values():
                self._here(experiment, None if rung.is_clone else deadline)
            return
        with snapshot.taken(self._data) as data:
            jobs = {
                dataclasses.replace(job, snapshot=data): rung for job, (rung, _) in missing.items()
            }
            self._on_workers(
                list(jobs), sum(lengths[rung.name] for rung in jobs.values()), deadline
            )
            if late := [
                job for job, rung in jobs.items() if rung.is_clone and not _has_finished(job)
            ]:
                self._on_workers(late, sum(lengths[jobs[job].name] for job in late), None)

    def _name(self, rung: Rung, share: float) -> str:
        part = "" if share == self._holdouts[-1] else f"_on_{1 - share:.0%}".rstrip("%")
        return f"{rung.name}{part}/seed{self._shared.seed}"

    def _experiments(self, rung: Rung, length: int) -> dict[str, Experiment]:
        return {
            (name := self._name(rung, share)): dataclasses.replace(
                self._shared,
                agent=rung.agent.with_total_steps(length),
                root_dir=str(self._folder.candidates / name),
                holdout=share,
                init_from=self._shared.init_from if rung.continues else None,
                summary_freq=min(self._shared.summary_freq, -(-length // 8)),
                checkpoints=Checkpoints(keep=1),
            )
            for share in self._holdouts
        }

    def _job(self, name: str, experiment: Experiment) -> Job:
        return Job(
            name, self._folder.candidates.absolute() / name, stored_config.to_gin(experiment)
        )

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
            if failure := failures.get(job, "it ran out of time"):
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


def _has_learned(run: Run) -> bool:
    agent = run.experiment.agent
    start = getattr(agent, "twin_steps", 0)
    return run.steps[-1] >= start + _LEAST_SHARE * (agent.train_steps - start)


def _has_finished(job: Job) -> bool:
    directory = RunDirectory(job.root_dir)
    return directory.has_checkpoints and directory.has_finished()


def _updates_done(jobs: Sequence[Job]) -> int:
    logs = [read_rows(job.root_dir / "metrics.jsonl") for job in jobs]
    return sum(rows[-1]["step"] for rows in logs if rows)
