"""Running a sweep's jobs, in processes of their own, here or on a Ray cluster."""

import concurrent.futures
import contextlib
import itertools
import json
import logging
import os
import queue
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path

import filelock

from tf_offrl.base import files
from tf_offrl.base.errors import INTERRUPTED_STATUS, InputError, first_line, missing_extra
from tf_offrl.config import gin_reader
from tf_offrl.runs import resume
from tf_offrl.runs.directory import FAILURE_FILE, SWEEP_MANIFEST, RunDirectory, read_manifest
from tf_offrl.workflows.sweep.plan import Job

_THREAD_VARIABLES = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS")
_SECONDS_FOR_A_DYING_WORKER = 30
# A worker imports from where the sweep does, in the same order. The current folder may be a
# dataset's, so -P keeps it from coming first, and PYTHONPATH would run its sitecustomize.py.
_START = "import sys; sys.path[:] = sys.argv[3:]; import tf_offrl.cli.sweep_worker as w; w.run()"
CONFIG_FILE, LOG_FILE = "sweep.gin", "train.log"
SNAPSHOT = "TF_OFFRL_SNAPSHOT"  # Tells a worker where its job's snapshot is.
Outcome = tuple[Job, str | None]  # None if the run finished, and otherwise why not.


def is_finished(job: Job) -> bool:
    """Whether the run has ended with these very settings. Its checkpoints may be gone."""
    directory = RunDirectory(job.root_dir)
    try:
        wanted = resume.resolve_resumed(gin_reader.parse(base=job.config), directory)
        stored = directory.read_experiment()
        # Training compares the data's contents, so other columns are for it to judge.
        is_same = (wanted.agent, wanted.columns) == (stored.agent, stored.columns)
        return is_same and directory.has_finished()
    except InputError:
        return False


def count_workers(asked: int | None = None) -> int:
    """By default a worker for each GPU, or without GPUs, for each core."""
    return asked or len(_visible_gpus()) or _count_cores()


def _count_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_teams(jobs: Sequence[Job], size: int) -> list[list[Job]]:
    """Up to `size` jobs that differ in nothing but the seed, which is their folder's own name."""
    alike = [list(seeds) for _, seeds in itertools.groupby(jobs, lambda job: job.root_dir.parent)]
    return [seeds[start : start + size] for seeds in alike for start in range(0, len(seeds), size)]


def run_locally(
    jobs: Sequence[Job], n_workers: int | None, seconds: float | None = None, together: int = 1
) -> Generator[Outcome, None, None]:
    """After `seconds`, the runs that are under way are saved, and the rest are not started."""
    cores, gpus, teams = _count_cores(), _visible_gpus(), in_teams(jobs, together)
    n_workers = max(1, min(count_workers(n_workers), len(teams)))
    slots: queue.Queue[str | None] = queue.Queue()
    for index in range(n_workers):
        slots.put(gpus[index % len(gpus)] if gpus else None)

    def work(team: Sequence[Job]) -> list[Outcome]:
        gpu = slots.get()
        try:
            return run_team(team, max(1, cores // n_workers), gpu)
        finally:
            slots.put(gpu)

    pool = concurrent.futures.ThreadPoolExecutor(n_workers)
    futures = [pool.submit(work, team) for team in teams]
    try:
        with contextlib.suppress(TimeoutError):
            for future in concurrent.futures.as_completed(futures, seconds):
                yield from future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in list(_running):
            worker.terminate()  # It saves a checkpoint first.
    pool.shutdown()


def run_on_ray(
    jobs: Sequence[Job], address: str, together: int = 1
) -> Generator[Outcome, None, None]:
    """Each process takes one CPU, and one GPU if the cluster has any. Storage must be shared."""
    try:
        import ray
    except ImportError:
        raise missing_extra("--ray_address", "ray") from None
    with contextlib.ExitStack() as stack:
        # Ray's workers import from the current folder first, and that may be a dataset's.
        with contextlib.chdir(stack.enter_context(tempfile.TemporaryDirectory())):
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"Cannot reach Ray at {address}: {first_line(error)}") from error
        stack.callback(ray.shutdown)
        n_gpus = int(bool(ray.cluster_resources().get("GPU")))
        remote = ray.remote(num_cpus=1, num_gpus=n_gpus)(run_team)
        pending = {
            remote.remote(team, 1, paths=sys.path): team for team in in_teams(jobs, together)
        }
        while pending:
            (done,), _ = ray.wait(list(pending))
            team = pending.pop(done)
            try:
                yield from ray.get(done)
            except ray.exceptions.RayError as error:
                reason = str(error).strip().splitlines()[-1]
                yield from ((job, _record_failure(job, reason)) for job in team)


_running: set[subprocess.Popen] = set()


def run_team(
    team: Sequence[Job], n_threads: int, gpu: str | None = None, paths: Sequence[str] = ()
) -> list[Outcome]:
    """Trains the jobs in one process. `paths` are the sweep's own, if it runs on another node."""
    for job in team:
        _prepare(job)
    environment = {**os.environ, **dict.fromkeys(_THREAD_VARIABLES, str(n_threads))}
    paths = [
        path for path in dict.fromkeys([*sys.path, *paths]) if path
    ]  # For agents of one's own.
    if gpu is not None:
        environment["CUDA_VISIBLE_DEVICES"] = gpu
    folders = [str(job.root_dir) for job in team]
    with tempfile.TemporaryDirectory() as scratch, (team[0].root_dir / LOG_FILE).open("ab") as log:
        (noted := Path(scratch, "statuses")).touch()
        command = [sys.executable, "-P", "-c", _START, str(noted), json.dumps(folders), *paths]
        environment[SNAPSHOT] = str(team[0].snapshot or "")
        # The worker ends when this pipe closes, so a killed sweep leaves nothing running.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, env=environment
        ) as worker:
            _running.add(worker)
            status = worker.wait()
            _running.discard(worker)
        statuses = dict(map(json.loads, noted.read_text().splitlines()))
    return [(job, _failure(job, statuses.get(str(job.root_dir), status))) for job in team]


def _prepare(job: Job) -> None:
    job.root_dir.mkdir(parents=True, exist_ok=True)
    # The worker of a sweep that was just killed may take a moment to go.
    with (
        contextlib.suppress(filelock.Timeout),
        filelock.FileLock(job.root_dir / ".lock", _SECONDS_FOR_A_DYING_WORKER),
    ):
        (job.root_dir / FAILURE_FILE).unlink(missing_ok=True)
    files.write_text(job.root_dir / CONFIG_FILE, job.config)
    (job.root_dir / LOG_FILE).touch()


def _failure(job: Job, status: int) -> str | None:
    if status == 0:
        return None
    lines = (job.root_dir / LOG_FILE).read_text(errors="replace").strip().splitlines()
    reason = (
        f"killed by signal {-status}"
        if status < 0 or not lines
        else lines[-1].removeprefix("Error: ")
    )
    return reason if status == INTERRUPTED_STATUS else _record_failure(job, reason)


def _record_failure(job: Job, reason: str) -> str:
    files.write_text(job.root_dir / FAILURE_FILE, reason + "\n")
    return reason


def _visible_gpus() -> list[str]:
    import tensorflow as tf

    n_gpus = len(tf.config.list_physical_devices("GPU"))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:n_gpus] if named else [str(index) for index in range(n_gpus)]


def write_manifest(root_dir: Path, jobs: Sequence[Job]) -> None:
    """Lets a report notice the runs that never started, and shows whose the workers' files are."""
    earlier = read_manifest(root_dir)
    needed = [] if earlier is not None else [root_dir / SWEEP_MANIFEST]
    for job in jobs:
        if job.name not in (earlier or ()) and not (job.root_dir / "run.json").exists():
            needed += [job.root_dir / name for name in (CONFIG_FILE, LOG_FILE, FAILURE_FILE)]
    if taken := [path for path in needed if path.exists()]:
        raise InputError(f"{taken[0]} exists and is not this sweep's. Use another --root_dir.")
    names = {*(earlier or ()), *(job.name for job in jobs)}
    files.write_json(root_dir / SWEEP_MANIFEST, {"runs": sorted(names)})
